import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_demo_from_an_empty_folder(tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "__pycache__", "*workspace", "accuracy", "data", "build", "*.egg-info"),
    )
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    expected = {str(path.relative_to(source)) for path in (source / "mvseg_cli").rglob("*.*")}
    assert expected | {"mvseg_cli/scene_configs/replica.toml"} <= set(zipfile.ZipFile(wheel).namelist())

    # The new environment borrows the dependencies. A path in a .pth file does not bring the editable install along.
    venv, empty = tmp_path / "venv", tmp_path / "empty"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--quiet", "--no-deps", wheel],
        check=True,
    )
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    empty.mkdir()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        [venv / "bin/mvseg", "demo", "--steps", "2"], cwd=empty, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert Path(result.stdout.splitlines()[-1]) == empty / "demo-workspace/report.html"
    assert len(list(empty.glob("demo-workspace/predictions/*/*_overlay.jpg"))) == 12
    assert list(venv.glob("lib/*/site-packages/mvseg_cli/rendering/__pycache__/*.nbi"))
