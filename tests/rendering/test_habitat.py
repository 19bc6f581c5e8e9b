"""What mvseg asks of habitat-sim, with a stand-in that notes it."""

import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import trimesh

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import level_pose
from tests.helpers import writable_copy


@pytest.fixture
def render(tmp_path, monkeypatch):
    """Draws one view from (1, 1.5, 0.5), and gives what the simulator was told."""
    library, state = mock.MagicMock(__spec__=ModuleSpec("habitat_sim", None)), SimpleNamespace()

    def observe():
        state.thread, state.log = threading.current_thread(), os.environ["HABITAT_SIM_LOG"]
        state.backend = library.SimulatorConfiguration()
        return {"color": np.zeros((24, 32, 4), np.uint8), "depth": np.ones((24, 32)), "instance": np.ones((24, 32))}

    library.Simulator().get_agent().get_state.return_value = state
    library.Simulator().get_sensor_observations = observe
    monkeypatch.setitem(sys.modules, "habitat_sim", library)
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "HABITAT" not in k})
    np.savetxt(tmp_path / "poses.txt", level_pose(np.array([1, 1.5, 0.5]), 0))

    def run(path, **options):
        mvseg_cli.render(
            tmp_path / "w", path, renderer="habitat", size="32x24", poses=tmp_path / "poses.txt", **options
        )
        return state

    return run


@pytest.mark.parametrize(("name", "position"), [("a.obj", [1, 1.5, 0.5]), ("a.glb", [1, 0.5, -1.5])])
def test_cameras_turn_only_with_the_files_that_habitat_turns(render, room_file, tmp_path, name, position):
    trimesh.load_mesh(room_file).export(tmp_path / name)
    state = render(tmp_path / name, up="y")
    assert state.position.tolist() == position
    assert (state.thread, state.log) == (threading.main_thread(), "quiet")


def test_a_plain_ply_and_a_bad_device_are_refused(render, room_file, tmp_path):
    trimesh.load_mesh(room_file).export(tmp_path / "mesh.ply")
    with pytest.raises(MvsegError, match="any PLY but Replica's"):
        render(tmp_path / "mesh.ply")
    os.environ["MVSEG_HABITAT_GPU"] = "abc"
    with pytest.raises(MvsegError, match="or to -1"):
        render(room_file)
    os.environ["MVSEG_HABITAT_GPU"] = "-1"
    assert render(room_file).backend.gpu_device_id == -1


def test_a_config_without_the_labels_mesh_is_never_chosen(render, shared, tmp_path):
    folder = writable_copy(shared / "habitat/scenes/hm3d", tmp_path / "hm3d")
    (config,) = folder.glob("*.json")
    (folder / "00000-SYNTHROOM00/annotated.scene_dataset_config.json").write_text('{"stages": {}}')
    assert render(folder).backend.scene_dataset_config_file == str(config)
    config.unlink()
    with pytest.raises(MvsegError, match="semantic_asset"):
        render(folder, name="other")
