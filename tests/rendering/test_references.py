"""Against what habitat-sim rendered and computed."""

import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mvseg_cli
from mvseg_cli.geometry.camera import FLIP_YZ
from mvseg_cli.rendering.habitat import agent_state, frame_from_observations
from mvseg_cli.rendering.navmesh import read_navmesh
from tests.helpers import cli, read_image

REPLICA = "replica_dataset/synth_room"
SETS = {
    "replica": (REPLICA, {}),
    "replica_pitch": (REPLICA, {}),
    "hm3d": ("hm3d/00000-SYNTHROOM00", {}),
    "simple_room": ("simple_room/simple_room.glb", {"up": "z", "cull_backfaces": True}),
}


def recorded(shared, name):
    folders = sorted(path for path in (shared / "habitat/ref" / name).iterdir() if path.is_dir())
    return folders, [json.loads((folder / "pose.json").read_text()) for folder in folders]


def opencv_pose(record):
    return np.linalg.inv(record["world_to_camera_gl"]) @ FLIP_YZ


def render_at(tmp_path, path, poses, **options):
    np.savetxt(tmp_path / "poses.txt", np.reshape(poses, (-1, 16)))
    options |= {"size": "320x240", "poses": tmp_path / "poses.txt", "smooth": False}
    return mvseg_cli.render(tmp_path / "workspace", path, **options)[0]


@pytest.mark.parametrize("renderer", ["builtin", "habitat"])
@pytest.mark.parametrize("name", SETS)
def test_renders_match(shared, tmp_path, name, renderer):
    if renderer == "habitat":
        pytest.importorskip("habitat_sim")
    folders, records = recorded(shared, name)
    path, options = SETS[name]
    scene = render_at(
        tmp_path, shared / "habitat/scenes" / path, list(map(opencv_pose, records)), renderer=renderer, **options
    )
    views = range(len(scene))
    millimetres, share = (1, 0.999) if "replica" in name else (2, 0.998)
    depth = [next(iter(np.load(folder / "depth.npz").values())) * 1000 for folder in folders]
    assert np.mean(np.abs(np.array([scene.views.depth(v) for v in views]) - depth) <= millimetres) >= share
    if name != "simple_room":
        ids = np.array([scene.layer("instance").image(v) for v in views])
        assert np.mean(ids == [read_image(folder / "semantic.png") for folder in folders]) >= share
    if "replica" in name:
        color = np.array([scene.views.color(v) for v in views], int)
        assert (
            np.mean(np.abs(color - [read_image(folder / "rgb.png")[..., :3] for folder in folders]).max(-1) <= 2)
            >= 0.99
        )
        classes = np.array([scene.layer("semantic").image(v) for v in views])
        assert set(classes[ids == 1]) == {40}
        assert not classes[ids == 23].any()
    if name == "hm3d":
        assert "poster, framed" in scene.space("semantic").classes.values()


@pytest.mark.parametrize("home", ["2BedroomApartment", "3BedroomHouseWithAttic"])
def test_homes_match_in_depth(shared, tmp_path, home):
    reference = np.load(shared / f"habitat/ref/homes/{home}.npz")
    scene = render_at(tmp_path, shared / f"homes/{home}.glb", reference["world_from_camera"])
    assert (
        np.mean(np.abs(np.array([scene.views.depth(v) for v in range(8)], int) - reference["depth_mm"]) <= 2) >= 0.998
    )


@pytest.mark.parametrize("name", ["replica", "hm3d", "simple_room"])
@pytest.mark.parametrize("version", [1, 2])
def test_navmesh_agrees_with_habitat(shared, tmp_path, name, version):
    grid = json.loads((shared / f"habitat/ref/{name}/navgrid.json").read_text())
    data = (shared / "habitat" / grid["navmesh"]).read_bytes()
    (tmp_path / "n").write_bytes(data if version == 2 else data[:4] + struct.pack("<i", 1) + data[8:40] + data[96:])
    navmesh = read_navmesh(tmp_path / "n")
    assert navmesh.is_navigable(np.array([p["xyz"] for p in grid["points"]])).tolist() == [
        p["navigable"] for p in grid["points"]
    ]
    random = np.load(shared / f"habitat/ref/{name}/navrandom.npz")
    assert np.mean(navmesh.is_navigable(random["xyz"]) == random["navigable"]) >= 0.9999


@pytest.mark.parametrize("name", SETS)
def test_habitat_gets_the_recorded_sensor_poses(shared, name):
    for record in recorded(shared, name)[1]:
        position, rotation = agent_state(opencv_pose(record))
        np.testing.assert_allclose(position, record["sensor_position"], atol=1e-5)
        assert (
            Rotation.from_quat(rotation).inv() * Rotation.from_quat(np.roll(record["sensor_rotation_wxyz"], -1))
        ).magnitude() < 1e-5


def test_habitat_observations_take_our_units():
    observations = {
        "color": np.full((1, 3, 4), 9, np.uint8),
        "depth": np.float32([[0, 1.2346, 99]]),
        "instance": np.uint32([[0, 0, 1]]),
    }
    frame = frame_from_observations(observations, np.uint16([7, 8]))
    assert (frame.depth.tolist(), frame.labels["semantic"].tolist(), frame.color.shape) == (
        [[0, 1235, 0]],
        [[0, 7, 0]],
        (1, 3, 3),
    )


def test_without_habitat_the_error_says_how_to_get_it(tmp_path, room_file, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert (
        "conda install habitat-sim"
        in cli("render", "--scene", room_file, "--renderer", "habitat", "-w", tmp_path, fails=True).output
    )
