import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import mvseg_cli
from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.settings.shared import FOUNDATION
from tests.helpers import cli, write_room

# Only the tests that take `online` download, or see what was downloaded. Several tests run at once.
# xdist's workers inherit the changed variables, so the user's own travel in another.
_HUB_VARIABLES = "HF_HUB_OFFLINE", "HF_HUB_CACHE"
_own = {name: os.environ[name] for name in _HUB_VARIABLES if name in os.environ}
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _HUB_VARIABLES}
_ENVIRONMENT |= json.loads(os.environ.setdefault("MVSEG_TEST_HUB", json.dumps(_own)))
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(Path(__file__).parent / "no-weights"))
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
for variable in ("MVSEG_WORKSPACE", "MVSEG_DATA"):
    os.environ.pop(variable, None)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("MVSEG_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the test data is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def cases(shared):
    return shared.parent / "cases"


@pytest.fixture(scope="session")
def online():
    """The environment for a command that needs DINOv2's real weights."""
    fetch = f"import timm; timm.create_model({FOUNDATION!r}, pretrained=True)"
    if subprocess.run([sys.executable, "-c", fetch], env=_ENVIRONMENT, capture_output=True).returncode:
        pytest.skip(f"cannot download {FOUNDATION}")
    return _ENVIRONMENT | {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="session")
def small_vit(tmp_path_factory):
    """Options for a short run of the guided decoder, on a tiny frozen transformer."""
    import timm
    import torch
    from safetensors.torch import save_file

    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), path)
    return {"encoder": "test_vit", "init": str(path), "channels": 32, "pictures": 24, "steps": 6}


@pytest.fixture(scope="session")
def room_file(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("mesh") / "room.obj")


@pytest.fixture(scope="session")
def built_room(tmp_path_factory, room_file):
    """A small room, rendered to shards. Tests that change it take `workspace`."""
    workspace = mvseg_cli.Workspace(tmp_path_factory.mktemp("built"))
    mvseg_cli.render(workspace, room_file, size="64x48", grid=1.0)
    return mvseg_cli.precompute(workspace)[0]


@pytest.fixture
def workspace(tmp_path, built_room):
    return mvseg_cli.Workspace(shutil.copytree(built_room.folder.parents[1], tmp_path / "workspace"))


@pytest.fixture(scope="session")
def kitchen(tmp_path_factory, shared):
    """The real scan, with all its frames paired."""
    workspace = mvseg_cli.Workspace(tmp_path_factory.mktemp("kitchen"))
    mvseg_cli.import_data(workspace, shared / "kitchen-scan")
    return mvseg_cli.pairs(workspace, all_frames=True)[0]


@pytest.fixture(scope="session")
def walk(tmp_path_factory, room_file):
    """Ten seconds at 30 Hz, around the room."""
    folder = tmp_path_factory.mktemp("walk")
    poses = [level_pose(np.array([0.4 + 0.7 * np.cos(t), 1.4, 0.8 * np.sin(t)]), 40 * t) for t in np.arange(300) / 50]
    np.savetxt(folder / "poses.txt", np.reshape(poses, (-1, 16)))
    return mvseg_cli.render(folder, room_file, size="96x72", poses=folder / "poses.txt")[0]


@pytest.fixture
def unlabelled(workspace, tmp_path):
    """The room as a scan with no labels; the rendered one still holds the truth."""
    cli("export", tmp_path / "out", "-w", workspace.root)
    for layer in ("semantic", "instance", "material", "regions"):
        (tmp_path / "out/room" / layer).rename(tmp_path / layer)
    return mvseg_cli.import_data(tmp_path / "scan", tmp_path / "out/room")[0]
