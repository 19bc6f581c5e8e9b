"""Poses, depth and cameras that were written by other conventions than ours."""

import re
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.sources.matrices import as_rigid
from mvseg_cli.sources.scans import tum
from tests.helpers import cli, writable_copy
from tests.sources import layouts


@pytest.fixture(scope="module", params=["kitchen", "walk"])
def source(request):
    """Frames, and their intrinsics."""
    scene, step = request.getfixturevalue(request.param), 4 if request.param == "kitchen" else 1
    views = range(0, len(scene), 2 if request.param == "kitchen" else 6)
    frames = [(c[::step, ::step], d[::step, ::step], pose) for c, d, pose in layouts.frames_of(scene, views)]
    return frames, np.diag([1 / step, 1 / step, 1]) @ scene.cameras.intrinsics[0]


def quaternions(poses):
    return Rotation.from_matrix(poses[:, :3, :3]).as_quat()


def follow_the_advice(folder, workspace):
    message = cli("import", folder, "-w", workspace, fails=True).output
    options = re.search("Import it with (.*): then", message)[1]
    cli("import", folder, "-w", workspace, *options.split())
    return options, mvseg_cli.Workspace(workspace).scene(folder.name)


def scaled(poses, rotation, translation):
    return poses * np.array([[rotation] * 3 + [translation]] * 3 + [[1] * 4])


FORMS = {
    "quaternion first": lambda p, n: np.column_stack([quaternions(p), p[:, :3, 3]]),
    "number last": lambda p, n: np.column_stack([p[:, :3, 3], quaternions(p), n]),
    "lines counted from 1": lambda p, n: np.column_stack([n + 1, p[:, :3, 3], quaternions(p)]),
    "time and number": lambda p, n: np.column_stack([5 + n / 7, n, p[:, :3, 3], quaternions(p)])[::-1],
    "time and id": lambda p, n: np.column_stack([1.7e9 + n, p[:, :3, 3], quaternions(p), n])[::-1],
    "by column": lambda p, n: p.mT.reshape(-1, 16),
    "twelve by column": lambda p, n: p[:, :3].mT.reshape(-1, 12),
    "numbered matrices": lambda p, n: np.column_stack([n, p.reshape(-1, 16)]),
    "similarities": lambda p, n: scaled(p, 0.37, 0.37).reshape(-1, 16),
}


@pytest.mark.parametrize("form", FORMS)
def test_poses_in_other_columns_are_read(walk, tmp_path, form):
    poses = walk.cameras.world_from_camera[::20]
    layouts.plain(tmp_path / "scan", layouts.frames_of(walk, range(0, 300, 20)), walk.cameras.intrinsics[0].T)
    np.savetxt(tmp_path / "scan/poses.txt", FORMS[form](poses, np.arange(15)))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", tmp_path / "scan")
    np.testing.assert_allclose(scene.cameras.world_from_camera, poses, atol=1e-9)
    np.testing.assert_array_equal(scene.cameras.intrinsics[0], walk.cameras.intrinsics[0])


@pytest.mark.parametrize("scale", [1, 0.37])
def test_one_pose_at_another_scale_is_lost(walk, scale):
    poses = walk.cameras.world_from_camera[::60].copy()
    written = scaled(poses, scale, scale)
    written[2], poses[2] = scaled(written[2], 3, 3), np.nan
    np.testing.assert_allclose(as_rigid(written), poses, atol=1e-9)


def test_a_file_for_each_frame_may_hold_a_quaternion(cases, tmp_path):
    folder = writable_copy(cases / "quaternion-wxyz/scan", tmp_path / "scan")
    for number, row in enumerate(np.loadtxt(folder / "poses.txt")):
        layouts.save_text(folder / f"pose/{number:06d}.txt", [row[1:]])
    assert follow_the_advice(folder, tmp_path / "w")[0] == "--quaternion wxyz"


@pytest.mark.parametrize("scale", [0.013, 0.8, 7.3])
def test_the_scale_of_poses_is_fitted(source, tmp_path, scale):
    frames, intrinsics = source
    layouts.plain(tmp_path / "scan", [(c, d, scaled(pose, 1, scale)) for c, d, pose in frames], intrinsics)
    option, value = follow_the_advice(tmp_path / "scan", tmp_path / "w")[0].split()
    assert (option, float(value)) == ("--pose-scale", pytest.approx(1 / scale, rel=0.03))


@pytest.mark.parametrize("zoom", [0.6, 1.2])
def test_the_focal_length_is_fitted(source, tmp_path, zoom):
    frames, intrinsics = source
    layouts.plain(tmp_path / "scan", frames, intrinsics @ np.diag([zoom, zoom, 1]))
    options, scene = follow_the_advice(tmp_path / "scan", tmp_path / "w")
    assert options.count("--") == 1
    np.testing.assert_allclose(scene.cameras.intrinsics[0], intrinsics, rtol=0.03)


@pytest.mark.parametrize("source", ["kitchen"], indirect=True)
def test_several_mistakes_at_once_are_found(source, tmp_path):
    frames, intrinsics = source
    layouts.plain(tmp_path / "scan", frames, intrinsics)
    poses = np.array([pose for *_, pose in frames])
    written = np.linalg.inv(scaled(poses, 1, 0.3))
    np.savetxt(tmp_path / "scan/poses.txt", np.column_stack([np.roll(quaternions(written), 1, 1), written[:, :3, 3]]))
    options, scene = follow_the_advice(tmp_path / "scan", tmp_path / "w")
    assert re.fullmatch(r"--invert-poses --pose-scale 3\.\d+ --quaternion wxyz", options)
    np.testing.assert_allclose(scene.cameras.world_from_camera, poses, atol=0.04)


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("wrong-focal", "--intrinsics 80.0 80.0 47.5 35.5"),
        ("quaternion-wxyz", "--quaternion wxyz"),
        ("ray-distance", "--ray-depth"),
        ("negative-fy", "--intrinsics 80.0 -80.0 47.5 35.5"),
    ],
)
def test_the_advice_gives_the_sound_scan(cases, tmp_path, case, advice):
    folder = writable_copy(cases / case / "scan", tmp_path / "scan")
    if case == "negative-fy":
        shutil.copy(cases / "sound/scan/intrinsics.txt", folder)
    (sound,) = mvseg_cli.import_data(tmp_path / "sound", cases / "sound/scan")
    options, scene = follow_the_advice(folder, tmp_path / "w")
    assert options == advice
    np.testing.assert_allclose(scene.cameras.world_from_camera, sound.cameras.world_from_camera, atol=1e-6)
    assert np.abs(scene.views.depth(4).astype(int) - sound.views.depth(4)).max() <= 1


def test_a_reading_that_makes_a_room_nine_metres_deep_does_not_pass(cases, tmp_path):
    with pytest.raises(MvsegError, match="focal length fits at 80"):
        mvseg_cli.import_data(tmp_path, cases / "wrong-focal/scan", depth_scale=256, invert_poses=True)


def test_rough_poses_neither_pass_nor_get_a_false_cure(walk, tmp_path):
    frames, generator = layouts.frames_of(walk, range(0, 300, 6)), np.random.default_rng(0)
    shaken = [(c, d, pose + np.outer([*generator.normal(0, 0.075, 3), 0], [0, 0, 0, 1])) for c, d, pose in frames]
    layouts.plain(tmp_path / "scan", shaken, walk.cameras.intrinsics[0])
    with pytest.raises(MvsegError, match=r"check: [456]\d% .*no usual mistake"):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "scan")


def test_tums_header_names_its_camera(shared):
    assert tum.read(shared / "tum-index").intrinsics[0].tolist() == [517.3, 0, 318.6]
