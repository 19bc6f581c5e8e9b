"""Captures from phones and other tools, and the archives that they come in."""

import json
import shutil
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import pinhole, resize_intrinsics
from mvseg_cli.geometry.depth import enlarged
from mvseg_cli.stages.labels import add_labels
from tests.helpers import cli, data_files, save_image
from tests.sources import bags, captures, layouts
from tests.stages.test_few_labels import labelme


def write(layout, folder, scene, views=range(0, 300, 10)):
    return layout(folder, layouts.frames_of(scene, views), scene.cameras.intrinsics[0])


@pytest.mark.parametrize("layout", captures.CAPTURES + bags.BAGS)
def test_the_real_scan_gives_the_same_pairs_in_every_layout(kitchen, tmp_path, layout):
    path = write(layout, tmp_path / "mý scan", kitchen, range(0, 100, 8))
    mvseg_cli.import_data(tmp_path / "w", path)
    (scene,) = mvseg_cli.pairs(tmp_path / "w", all_frames=True)
    found, expected = scene.pairs(), kitchen.pairs()
    kept = (expected.a % 8 == 0) & (expected.b % 8 == 0)
    np.testing.assert_array_equal([found.a * 8, found.b * 8], [expected.a[kept], expected.b[kept]])
    np.testing.assert_allclose(found.iou, expected.iou[kept], atol=0.002)
    np.testing.assert_allclose(scene.cameras.intrinsics, kitchen.cameras.intrinsics[::8], atol=1e-6)
    np.testing.assert_allclose(scene.cameras.world_from_camera, kitchen.cameras.world_from_camera[::8], atol=1e-4)
    assert np.abs(scene.views.depth(5).astype(int) - kitchen.views.depth(40)).max() <= 1
    assert np.abs(scene.views.color(5).astype(int) - kitchen.views.color(40)).mean() < 4
    assert (scene.name, scene.manifest.source, scene.layers()) == ("mý scan", str(path), [])
    assert not list(tmp_path.glob("w/.unpacked/*/"))


@pytest.mark.parametrize("case", ["layout-nerfstudio", "poses-7-columns", "rtabmap-format-11", "negative-fy"])
def test_a_case_is_the_sound_scan(cases, tmp_path, case):
    sound, found = (mvseg_cli.import_data(tmp_path / name, cases / name / "scan")[0] for name in ("sound", case))
    np.testing.assert_allclose(found.cameras.world_from_camera, sound.cameras.world_from_camera, atol=1e-6)
    np.testing.assert_array_equal(found.cameras.intrinsics, sound.cameras.intrinsics)
    np.testing.assert_array_equal(found.views.depth(7), sound.views.depth(7))


def test_the_scanner_apps_frames_without_photos_are_left_out(cases, tmp_path):
    (sound,) = mvseg_cli.import_data(tmp_path / "a", cases / "sound/scan")
    (found,) = mvseg_cli.import_data(tmp_path / "b", cases / "layout-3d-scanner-app/scan")
    np.testing.assert_allclose(found.cameras.world_from_camera, sound.cameras.world_from_camera[::3], atol=1e-6)


@pytest.mark.parametrize("layout", [captures.record3d, captures.stray])
def test_a_phones_photos_are_labelled_at_their_own_size(walk, tmp_path, layout):
    frames = [
        (np.asarray(Image.fromarray(color).resize((960, 720))), depth, pose)
        for color, depth, pose in layouts.frames_of(walk, range(0, 300, 30))
    ]
    path = layout(tmp_path / "scan", frames, resize_intrinsics(walk.cameras.intrinsics[0], (96, 72), (960, 720)))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", path)
    assert scene.size == (640, 480)
    assert not mvseg_cli.import_data(tmp_path / "w", path)[0].built
    shutil.move(path, tmp_path / "gone")
    cli("suggest", 1, "--no-features", "-w", tmp_path / "w")
    (photo,) = tmp_path.glob("w/to-label/*.jpg")
    view = int(photo.stem[-6:])
    assert np.abs(np.asarray(Image.open(photo), int) - frames[view][0]).mean() < 3
    labelme(photo.with_suffix(".json"), ("lamp", "rectangle", [[0, 0], [480, 360]]))
    content = json.loads(photo.with_suffix(".json").read_text()) | {"imageWidth": 960, "imageHeight": 720}
    photo.with_suffix(".json").write_text(json.dumps(content))
    ids = add_labels(tmp_path / "w", photo.parent)[0].scene.layer("semantic").image(view)
    assert ids[:240, :320].all()
    assert np.count_nonzero(ids) == 240 * 320


@pytest.mark.parametrize("turn", [90, 270])
def test_an_upright_phones_frames_and_masks_are_turned_the_right_way_up(walk, tmp_path, turn):
    roll = np.eye(4)
    roll[:3, :3] = Rotation.from_euler("z", turn, degrees=True).as_matrix()
    frames = layouts.frames_of(walk, range(0, 300, 10))
    sideways = [(np.rot90(c, turn // 90), np.rot90(d, turn // 90), pose @ roll) for c, d, pose in frames]
    folder = captures.scanner_app(tmp_path / "scan", sideways, pinhole(48, 48, 35.5, 47.5))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
    np.testing.assert_allclose(scene.cameras.world_from_camera, walk.cameras.world_from_camera[::10], atol=1e-9)
    np.testing.assert_array_equal(scene.cameras.intrinsics[0], walk.cameras.intrinsics[0])
    np.testing.assert_array_equal(scene.views.depth(3), walk.views.depth(30))
    truth = walk.layer("semantic").image(30)
    save_image(tmp_path / "masks/frame_00006.png", np.rot90(truth, turn // 90))
    (tmp_path / "masks/classes.csv").write_text(
        "".join(f"{i},{n}\n" for i, n in walk.space("semantic").classes.items())
    )
    np.testing.assert_array_equal(
        add_labels(tmp_path / "w", tmp_path / "masks")[0].scene.layer("semantic").image(3), truth
    )
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder, turn=0, overwrite=True)
    np.testing.assert_array_equal(scene.layer("semantic").image(3), np.rot90(truth, turn // 90))


def test_enlarged_depth_follows_a_slanted_plane_and_bridges_no_jump_or_hole():
    def plane(width):
        return np.tile(1e6 / (300 + 400 * (np.arange(width) + 0.5) / width), (width, 1))

    np.testing.assert_allclose(enlarged(plane(40), (100, 100))[:, 2:-2], plane(100)[:, 2:-2], atol=0.01)
    steps = np.repeat([1000, 3000, 0, 2000], 5)[None].repeat(4, 0)
    assert set(enlarged(steps, (50, 10)).round().ravel()) == {0, 1000, 2000, 3000}


def test_a_video_that_dropped_a_frame_stays_in_step(walk, tmp_path):
    folder = write(captures.stray, tmp_path / "scan", walk)
    numbers = [n for n in range(30) if n != 11]
    captures.write_video(folder / "rgb.mp4", [walk.views.color(10 * n) for n in range(30)], numbers)
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder, every=4)
    assert scene.views.sources() == [f"{n:06d}.png" for n in numbers[::4]]
    for view, number in enumerate(numbers[::4]):
        assert np.abs(scene.views.color(view).astype(int) - walk.views.color(10 * number)).mean() < 4
        np.testing.assert_array_equal(scene.views.depth(view), walk.views.depth(10 * number))


def test_newer_stray_recordings_have_a_camera_for_each_frame(walk, tmp_path):
    path = write(captures.stray, tmp_path / "scan", walk, range(3)) / "odometry.csv"
    header, *lines = path.read_text().splitlines()
    lines = [f"{line}, {48 + i}, 48, 47.5, 35.5, , " for i, line in enumerate(lines)]
    path.write_text("\n".join([f"{header}, fx, fy, cx, cy, distortion_center_x, distortion_center_y", *lines]))
    assert mvseg_cli.import_data(tmp_path / "w", path.parent)[0].cameras.intrinsics[:, 0, 0].tolist() == [48, 49, 50]


def remove(*patterns):
    def damage(folder):
        for path in (path for pattern in patterns for path in list(folder.glob(pattern))):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    return damage


def without_depth_keys(folder):
    shutil.rmtree(folder / "depth")
    (folder / "transforms.json").write_text((folder / "transforms.json").read_text().replace("depth_file", "other"))


NO_DEPTH, NO_POSES = "has camera poses but no depth", "has depth but no camera poses"


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        (captures.scanner_app, remove("depth_*", "conf_*"), NO_DEPTH),
        (captures.scanner_app, remove("*.json"), NO_POSES),
        (captures.stray, remove("depth"), NO_DEPTH),
        (captures.stray, remove("odometry.csv"), NO_POSES),
        (captures.stray, remove("depth", "*.csv"), "no depth and no camera poses"),
        (captures.nerfstudio, without_depth_keys, NO_DEPTH),
        (captures.rtabmap, remove("*_poses.txt"), NO_POSES),
        (layouts.plain, remove("depth"), NO_DEPTH),
        (layouts.plain, remove("depth", "poses.txt"), "no depth and no camera poses"),
    ],
)
def test_a_capture_is_told_what_it_lacks(walk, tmp_path, layout, damage, message):
    write(layout, tmp_path / "scan", walk, range(3))
    damage(tmp_path / "scan")
    with pytest.raises(MvsegError, match=message):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "scan")


@pytest.mark.parametrize(
    ("layout", "module", "extra"),
    [
        (captures.stray, "av", "phone"),
        (captures.record3d, "lzfse", "phone"),
        (captures.record3d_exr, "OpenEXR", "phone"),
        (bags.ros1_bag, "rosbags.typesys", "ros"),
        (bags.bare_mcap, "mcap", "ros"),
    ],
)
def test_a_missing_reader_is_named_with_its_install_command(walk, tmp_path, monkeypatch, layout, module, extra):
    path = write(layout, tmp_path / "scan", walk, range(3))
    monkeypatch.setitem(sys.modules, module, None)
    assert cli("import", path, "-w", tmp_path / "w", fails=True).output.endswith(f"pip install 'mvseg[{extra}]'\n")


@pytest.mark.parametrize("share", [0, 0.3, 0.97])
@pytest.mark.parametrize("layout", [captures.stray, captures.record3d, captures.record3d_exr, *bags.BAGS])
def test_a_truncated_file_gets_a_short_message(walk, tmp_path, layout, share):
    path = write(layout, tmp_path / "scan", walk, range(0, 100, 10))
    files = [file for pattern in ("*.mp4", "*.db3", "*.mcap", "*/5.exr") for file in path.glob(pattern)]
    (file,) = files or [path]
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(MvsegError, match=r"scan.* cannot be read as") as error:
        mvseg_cli.import_data(tmp_path / "w", path)
    assert len(str(error.value)) < 400 + len(str(path))


@pytest.mark.parametrize("name", ["../../../../escaped", "/tmp/escaped", "..\\..\\..\\escaped", "C:\\escaped"])
def test_an_archive_cannot_name_a_place_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "text")
    with pytest.raises(MvsegError, match="would lie outside"):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "a.zip")
    assert not list(tmp_path.rglob("*escaped"))


def test_an_archive_that_swells_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("mvseg_cli.support.limits.ARCHIVE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "a.r3d", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("metadata", bytes(10**6))
    with pytest.raises(MvsegError, match="1,000,000 bytes when unpacked; the limit is"):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "a.r3d")


def test_messages_name_the_archive_and_a_repair_reads_it_again(walk, tmp_path):
    path = write(captures.polycam, tmp_path / "scan", walk)
    (scene,) = mvseg_cli.import_data(tmp_path / "w", path)
    whole = data_files(scene.folder)
    scene.views.path(0).unlink()
    cli(*scene.views_record.command, "-w", tmp_path / "w")
    assert data_files(scene.folder) == whole
    save_image(write(captures.scanner_app, tmp_path / "other", walk) / "depth_00004.png", np.ones((9, 9), np.uint16))
    with pytest.raises(MvsegError, match=r"other\.zip/depth_00004\.png is 9x9"):
        mvseg_cli.import_data(tmp_path / "w", captures.zipped(tmp_path / "other"))
