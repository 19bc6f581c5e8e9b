"""Colour that does not line up with depth. The oracle is the renderer, given the colour camera's true pose and lens."""

import math
import shutil

import numpy as np
import pytest

import mvseg_cli
from benchmarks.accuracy import grey_errors
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.stages.verify import verify
from tests.helpers import cli, data_files, layer_images, repair, writable_copy
from tests.sources import layouts

OFFSET = np.array([[1, 0, 0, -0.05], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    """The built-in flat from a path whose speed varies, with some lens, offset and lag."""
    folder = tmp_path_factory.mktemp("rendered")
    middle = mvseg_cli.render(folder, "demo", name="grid", size="32x24", grid=1.5)[0].cameras.positions[0]

    def render(name, hfov=70, size="128x96", offset=None, lag=0):
        times = np.arange(40) - lag
        places = middle + 0.15 * np.stack([np.cos(times / 3), 0 * times, np.sin(times / 2)], 1)
        poses = np.array([level_pose(p, 9 * t + 12 * np.sin(t / 2)) for p, t in zip(places, times, strict=True)])
        poses = poses if offset is None else poses @ np.linalg.inv(offset)
        np.savetxt(folder / f"{name}.txt", poses.reshape(-1, 16))
        return mvseg_cli.render(folder, "demo", name=name, size=size, hfov=hfov, poses=folder / f"{name}.txt")[0]

    return render


def write_scan(folder, depth_scene, color_scene):
    frames = [
        (color_scene.views.color(v), *rest) for v, (_, *rest) in enumerate(layouts.frames_of(depth_scene, range(40)))
    ]
    layouts.plain(folder, frames, depth_scene.cameras.intrinsics[0])
    return folder


def right_depth(scene, truth):
    """The share of the pixels with depth that have the colour camera's own."""
    found, expected = (np.array([own.views.depth(v) for v in range(len(scene))], float) for own in (scene, truth))
    assert (found > 0).mean() > 0.5
    return (np.abs(found - expected) < 0.03 * expected)[found > 0].mean()


@pytest.mark.parametrize(
    ("name", "fault", "named"),
    [
        ("wider", {"hfov": 78, "offset": OFFSET}, "focal length of 79"),
        ("narrower", {"hfov": 52}, "focal length of 131"),
        ("late", {"lag": 1}, "lags behind depth by 1 frame"),
        ("early", {"lag": -4}, "runs ahead of depth by 4 frames"),
        ("between", {"lag": 0.3}, "lags behind depth by 0.3"),
    ],
)
def test_a_fault_is_named_and_depth_becomes_the_colour_cameras(rendered, tmp_path, name, fault, named):
    truth = rendered(name, **fault)
    scan = write_scan(tmp_path / "scan", rendered("depth"), truth)
    assert named in cli("import", scan, "-w", tmp_path).output
    scene = mvseg_cli.Workspace(tmp_path).scene("scan")
    assert right_depth(scene, truth) > 0.95
    assert np.nanmax(np.abs(scene.cameras.positions - truth.cameras.positions)) < 0.03
    assert "already has" in cli("import", scan, "-w", tmp_path).output


def test_a_given_camera_of_another_shape_is_used_and_a_wrong_one_is_refused(rendered, tmp_path):
    truth = rendered("wide", hfov=60, size="160x96", offset=OFFSET)
    scan = write_scan(tmp_path / "scan", rendered("depth"), truth)
    assert "--color-intrinsics" in cli("import", scan, "-w", tmp_path, fails=True).output
    np.savetxt(tmp_path / "offset.txt", OFFSET)
    focal, given = 80 / math.tan(math.radians(30)), {"color_from_depth": tmp_path / "offset.txt"}
    (scene,) = mvseg_cli.import_data(tmp_path, scan, color_intrinsics=(focal, focal, 79.5, 47.5), **given)
    np.testing.assert_allclose(scene.cameras.intrinsics, truth.cameras.intrinsics)
    np.testing.assert_allclose(scene.cameras.world_from_camera, truth.cameras.world_from_camera, atol=1e-9)
    assert right_depth(scene, truth) > 0.97
    with pytest.raises(MvsegError, match="Leave out --color-intrinsics"):
        mvseg_cli.import_data(tmp_path / "w", scan, color_intrinsics=(1.3 * focal, 1.3 * focal, 79.5, 47.5), **given)
    np.savetxt(tmp_path / "offset.txt", OFFSET * [1, 1, 1, 1000] / [[1], [1], [1], [1000]])
    with pytest.raises(MvsegError, match="in metres"):
        mvseg_cli.import_data(tmp_path / "w", scan, color_intrinsics=(focal, focal, 79.5, 47.5), **given)


def test_a_lag_is_found_before_frames_are_dropped_and_past_frames_that_lack_depth(rendered, tmp_path):
    truth = rendered("two-late", lag=2)
    scan = write_scan(tmp_path / "scan", rendered("depth"), truth)
    for frame in (0, 7):
        (scan / f"depth/{frame}.png").unlink()
    (scene,) = mvseg_cli.import_data(tmp_path, scan, every=3)
    assert np.flatnonzero(~scene.cameras.usable).tolist() == [0, 3]
    np.testing.assert_allclose(scene.cameras.positions[1:], truth.cameras.positions[3::3], atol=0.01)
    assert np.isclose(scene.views.depth(5), truth.views.depth(15), rtol=0.03).mean() > 0.95


def test_colour_that_goes_with_no_depth_is_refused(rendered, tmp_path):
    sound = rendered("depth")
    frames = layouts.frames_of(sound, range(40))
    shuffled = [
        (frames[i][0], *frame[1:]) for i, frame in zip(np.random.default_rng(0).permutation(40), frames, strict=True)
    ]
    layouts.plain(tmp_path / "scan", shuffled, sound.cameras.intrinsics[0])
    assert "fails the colour check" in cli("import", tmp_path / "scan", "-w", tmp_path, fails=True).output


@pytest.mark.parametrize("scan", ["../cases/sound/scan", "hololens-scan"])
def test_a_sound_scan_is_left_as_it_is(shared, tmp_path, scan):
    for check in (True, False):
        mvseg_cli.import_data(tmp_path / str(check), shared / scan, check=check, every=8)
    assert data_files(tmp_path / "True") == data_files(tmp_path / "False") != {}


@pytest.mark.parametrize("case", ["unregistered-colour", "colour-lags"])
def test_the_known_cases_propagate_as_a_sound_scan_does(shared, tmp_path, case):
    cases = shared.parent / "cases"
    (scene,) = mvseg_cli.import_data(tmp_path, cases / case / "scan", holdout=0)
    assert grey_errors(mvseg_cli.pairs(tmp_path, iou=(0.1, 1))[0])[0] < 6
    if case == "unregistered-colour":
        add_labels(tmp_path, cases / case / "masks")
        scene = mvseg_cli.propagate(tmp_path, features=False)[0]
        # In this scene a pixel's hue gives its class away.
        hues = np.array([scene.views.color(v) / scene.views.color(v).sum(2, keepdims=True) for v in range(16)])
        given = np.array([scene.layer("semantic").require(v) for v in scene.masks()]).ravel()
        known = hues[list(scene.masks())].reshape(-1, 3)
        ids = np.unique(given[given > 0])
        centres = np.array([np.median(known[given == i], 0) for i in ids])
        expected = ids[np.linalg.norm(hues[..., None, :] - centres, axis=-1).argmin(-1)]
        found = np.array(layer_images(scene, "propagated"))
        assert (found == expected)[found > 0].mean() > 0.97


def test_verify_tells_of_a_scan_that_was_imported_unregistered_and_its_repair_keeps_the_masks(shared, tmp_path):
    case = writable_copy(shared.parent / "cases/unregistered-colour", tmp_path / "case")
    mvseg_cli.import_data(tmp_path / "w", case / "scan", check=False)
    before = add_labels(tmp_path / "w", case / "masks")[0].scene
    masks, split = layer_images(before, "semantic"), before.held_out()
    shutil.rmtree(case / "masks")
    assert "focal length of 128, not 80" in verify(tmp_path / "w")[0].what
    repair(tmp_path / "w")
    scene = mvseg_cli.Workspace(tmp_path / "w").scene("scan")
    assert (layer_images(scene, "semantic"), scene.held_out()) == (masks, split)
    assert scene.cameras.intrinsics[0, 0, 0] == pytest.approx(128, abs=1)


def test_the_kitchen_gets_its_kinects_colour_camera_and_keeps_its_photos(kitchen, shared):
    assert kitchen.cameras.intrinsics[0, 0, 0] == pytest.approx(525, abs=5)
    assert kitchen.views.picture_file(0) == (shared / "kitchen-scan/frame-000000.color.jpg").read_bytes()
