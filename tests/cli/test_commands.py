import json
import os
import subprocess
import sys

import click
import pytest

from mvseg_cli.cli import mvseg
from tests.helpers import COMMAND, cli


def imported_by(*commands):
    script = "import sys; from mvseg_cli.cli import mvseg\n"
    script += "".join(f"mvseg({list(map(str, words))!r}, standalone_mode=False)\n" for words in commands)
    result = subprocess.run(
        [sys.executable, "-c", script + "print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    assert not {"numpy", "numba", "torch", "h5py", "pydantic", "PIL"} & imported_by(["--help"], ["pretrain", "--help"])


def test_data_commands_never_import_torch(tmp_path, room_file):
    commands = [
        ["render", "--scene", room_file, "--size", "32x24", "--grid", 1],
        ["pairs"],
        ["precompute"],
        ["remap"],
        ["suggest", 2, "--no-features"],
    ]
    commands += [
        ["surface", "--no-features"],
        ["propagate", "--no-features"],
        ["export", tmp_path / "out"],
        ["import", tmp_path / "out", "--name", "b"],
        ["status"],
        ["verify"],
        ["report"],
    ]
    assert "torch" not in imported_by(*([*words, "-w", tmp_path / "w"] for words in commands))


def test_every_command_has_an_example_and_the_shared_options():
    paths = [[name] for name, own in mvseg.commands.items() if not isinstance(own, click.Group)]
    for words in [*paths, ["finetune", "dms46"], ["finetune", "semantic"]]:
        text = cli(*words, "--help").output
        assert all(part in text for part in (f"mvseg {' '.join(words)}", "Example:", "--workspace", "--workers"))


def test_version_and_shell_completion():
    assert cli("--version").output.startswith("mvseg, version ")
    variables = {"_MVSEG_COMPLETE": "bash_complete", "COMP_WORDS": "mvseg pre", "COMP_CWORD": "1"}
    assert click.testing.CliRunner().invoke(mvseg, env=variables).output.split() == [
        "plain,precompute",
        "plain,pretrain",
        "plain,predict",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pretrain --gpus 999", "more GPUs than"),
        ("finetune dms46 --gpus 999", "more GPUs than"),
        ("pretrain --cpus 4 --batch-size 2", "--batch-size"),
        ("pretrain --config typo.toml", "Unknown setting 'hieght'"),
        ("pretrain --crop 100", "multiple of 16"),
        ("pairs --iou 0.7 0.3", "--iou 0.3 0.7"),
        ("pairs", "has no scenes"),
        ("evaluate", "no fine-tuned run"),
        ("render --scene replica", "looked for <scene>/habitat/mesh_semantic.ply"),
        ("render --scene typo.toml", "Did you mean 'height'?"),
        ("render --scene demo --size 99999x9", "for size"),
        ("render --scene demo --size big", "WIDTHxHEIGHT"),
        ("render --scene demo --grid nan", "for grid"),
        ("render --scene empty.glb", "empty.glb cannot be read"),
        ("render --scene empty.obj", "has no faces"),
        ("render --scene wall.obj --up y", "no navigable point"),
        ("render --scene demo --poses typo.toml", "holds no numbers"),
        ("import .", "not in a layout"),
        ("import gone", "does not exist"),
    ],
)
def test_a_mistake_gets_one_short_message(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.toml").write_text('hieght = "tall"')
    (tmp_path / "wall.obj").write_text("v 0 0 0\nv 3 0 0\nv 3 3 0\nf 1 2 3")
    (tmp_path / "empty.glb").touch()
    (tmp_path / "empty.obj").touch()
    output = cli(*words.split(), fails=True).output
    assert message in output
    assert len(output.splitlines()) == 1
    assert not list(tmp_path.glob("workspace/scenes/*"))


def test_a_config_is_read_beside_its_file_and_options_win(tmp_path, room_file, monkeypatch):
    (room_file.parent / "mine.toml").write_text(
        'source = "room.obj"\nname = "den"\nsize = "32x24"\ngrid = 0.1\ncull-backfaces = true'
    )
    monkeypatch.setenv("MVSEG_WORKSPACE", str(tmp_path))
    assert cli("render", "--scene", room_file.parent / "mine.toml", "--grid", 1).stdout == ""
    (scene,) = json.loads(cli("status", "--json").stdout)["scenes"]
    settings = scene["contents"]["views"]["settings"]
    assert (scene["name"], scene["size"], settings["grid"], settings["cull_backfaces"]) == ("den", [32, 24], 1, True)


def test_torchs_threads_do_not_spin_while_they_wait(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    words = *COMMAND, "pretrain", "-w", tmp_path
    process = subprocess.run(words, env=variables | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True, text=True)
    assert "GOMP_SPINCOUNT = '0'" in process.stderr
