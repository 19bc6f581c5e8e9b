import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import BODY_FROM_CAMERA, FLIP_YZ
from mvseg_cli.sources.scans import tum
from tests.helpers import cli, read_image, save_image
from tests.sources import layouts


def labelled_views(layer):
    return [view for view in range(layer.count) if layer.has(view) and layer.image(view).any()]


def write_walk(folder, walk, layout=layouts.plain, step=10):
    layout(folder, layouts.frames_of(walk, range(0, 300, step)), walk.cameras.intrinsics[0])
    return folder


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_the_real_scan_is_the_same_in_every_layout(kitchen, tmp_path, layout):
    layout(tmp_path / "mý scan", layouts.frames_of(kitchen, range(0, 100, 4)), kitchen.cameras.intrinsics[0])
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "mý scan", size="640x480")
    (scene,) = mvseg_cli.pairs(tmp_path / "w", all_frames=True)
    found, expected = scene.pairs(), kitchen.pairs()
    kept = (expected.a % 4 == 0) & (expected.b % 4 == 0)
    np.testing.assert_array_equal([found.a * 4, found.b * 4], [expected.a[kept], expected.b[kept]])
    np.testing.assert_allclose(found.iou, expected.iou[kept], atol=0.001)
    assert np.abs(scene.views.color(10).astype(int) - kitchen.views.color(40)).mean() < 4


def test_labels_come_with_their_frames_and_survive_every(tmp_path, walk):
    (nerf,) = mvseg_cli.import_data(tmp_path / "w", write_walk(tmp_path / "nerf", walk, layouts.semantic_nerf), every=7)
    assert nerf.views.sources()[9:] == [f"rgb/rgb_{i}.png" for i in (9, 10, 14, 21, 28)]
    assert (nerf.layer("semantic").image(10).max(), nerf.layer("semantic").image(11), nerf.space("semantic").name) == (
        11,
        None,
        "replica",
    )
    (avd,) = mvseg_cli.import_data(tmp_path / "w", write_walk(tmp_path / "avd", walk, layouts.avd))
    assert avd.size == (640, 360)
    assert (labelled_views(avd.layer("semantic")), labelled_views(avd.layer("machine"))) == (
        [1],
        [2],
    )
    assert (
        avd.space("semantic").classes[avd.layer("semantic").image(1).max()],
        avd.layer("machine").image(2).max(),
    ) == ("wall", 36)


def test_real_tum_index_files_associate(shared):
    scan = tum.read(shared / "tum-index")
    depth_times = np.loadtxt(shared / "tum-index/depth.txt", usecols=0)
    matched = [frame for frame in scan.frames if frame.depth]
    assert (len(scan.frames), len(matched), len({frame.depth for frame in matched})) == (798, 792, 792)
    gaps = np.array([abs(float(frame.depth.stem) - frame.time) for frame in matched])
    nearest = np.array([np.abs(depth_times - frame.time).min() for frame in matched])
    assert gaps.max() <= 0.02
    assert np.mean(gaps == nearest) > 0.98
    truth = np.loadtxt(shared / "tum-index/groundtruth.txt", skiprows=3)
    poses = scan.trajectory(np.array([frame.time for frame in matched]))
    closest = truth[[np.abs(truth[:, 0] - frame.time).argmin() for frame in matched]]
    assert np.quantile(np.linalg.norm(poses[:, :3, 3] - closest[:, 1:4], axis=1), 0.99) < 0.003
    assert (
        np.quantile(
            (Rotation.from_matrix(poses[:, :3, :3]).inv() * Rotation.from_quat(closest[:, 4:])).magnitude(), 0.99
        )
        < 0.01
    )


def in_millimetres(pose):
    return pose * [[1, 1, 1, 1000]] * np.array([[1], [1], [1], [0.001]]) * np.array([[1] * 4] * 3 + [[0, 0, 0, 1]])


MISTAKES = {
    "--invert-poses": (np.linalg.inv, 1),
    "--axes opengl": (lambda pose: pose @ FLIP_YZ, 1),
    "--invert-poses --axes opengl": (lambda pose: np.linalg.inv(pose @ FLIP_YZ), 1),
    "--axes ros": (lambda pose: pose @ BODY_FROM_CAMERA.T, 1),
    "--pose-scale 0.001": (in_millimetres, 1),
    "--depth-scale 5000": (np.array, 5),
    "--depth-scale 200": (np.array, 0.2),
    "--depth-scale 1000000": (np.array, 1000),
}


@pytest.mark.parametrize("cure", MISTAKES)
@pytest.mark.parametrize("source", ["kitchen", "walk"])
def test_the_usual_mistakes_are_refused_with_their_cure(request, tmp_path, source, cure):
    scene, (change, factor) = request.getfixturevalue(source), MISTAKES[cure]
    step = 4 if source == "kitchen" else 1
    frames = [
        (c[::step, ::step], d[::step, ::step], change(pose))
        for c, d, pose in layouts.frames_of(scene, range(len(scene)))
    ]
    layouts.plain(tmp_path / "scan", frames, np.diag([1 / step, 1 / step, 1]) @ scene.cameras.intrinsics[0])
    for path in (tmp_path / "scan/depth").glob("*.png") if factor != 1 else []:
        np.save(path.with_suffix(".npy"), np.round(read_image(path) * float(factor)).astype(np.int32))
        path.unlink()
    message = cli("import", tmp_path / "scan", "-w", tmp_path / "w", fails=True).output
    assert re.search("Import it with (.*): then", message)[1] == cure
    assert not (tmp_path / "w/scenes/scan").exists()
    assert "Geometry check" in cli("import", tmp_path / "scan", "-w", tmp_path / "w", *cure.split()).output
    fixed = mvseg_cli.Workspace(tmp_path / "w").scene("scan")
    np.testing.assert_allclose(fixed.cameras.world_from_camera, scene.cameras.world_from_camera, atol=1e-9)


def test_a_wrong_depth_scale_option_is_refused(shared, tmp_path):
    for wrong in (1, 5000):
        with pytest.raises(MvsegError, match="with --depth-scale 1000:"):
            mvseg_cli.import_data(tmp_path, shared / "kitchen-scan", depth_scale=wrong)


def test_a_robot_log_with_a_mount_and_a_clock_offset(tmp_path, walk):
    mount = BODY_FROM_CAMERA.copy()
    mount[:3, 3] = [0.2, 0, 1.1]
    folder, times = tmp_path / "log", 1.7e9 + np.arange(300) / 30
    frames = layouts.frames_of(walk, range(5, 290, 10))
    layouts.save_frames(
        folder, frames, lambda i: f"rgb/{times[5 + 10 * i]:.6f}.png", lambda i: f"depth/{times[5 + 10 * i]:.6f}.png"
    )
    np.savetxt(
        folder / "poses.txt", layouts.tum_lines(times + 0.5, walk.cameras.world_from_camera @ np.linalg.inv(mount))[::2]
    )
    np.savetxt(folder / "mount.txt", mount)
    (scene,) = mvseg_cli.import_data(
        tmp_path / "w", folder, mount=folder / "mount.txt", time_offset=0.5, intrinsics=(48, 48, 47.5, 35.5)
    )
    np.testing.assert_allclose(scene.cameras.world_from_camera, walk.cameras.world_from_camera[5:290:10], atol=1e-3)


def test_distortion_is_undone(tmp_path, walk):
    folder = write_walk(tmp_path / "scan", walk)
    rows, columns = np.indices((72, 96))
    save_image(folder / "depth/0.png", (1000 + rows * 96 + columns).astype(np.uint16))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder, distortion=(-0.1, 0, 0, 0, 0), check=False)
    # Pixel (83, 59) is at (0.740, 0.490), which the lens draws in by 7.9% to (80.2, 57.1).
    assert divmod(scene.views.depth(0)[59, 83] - 1000, 96) == (57, 80)


def test_lost_poses_and_missing_depth_are_counted_and_not_paired(tmp_path, walk):
    folder = write_walk(tmp_path / "scan", walk, layouts.scannet)
    np.savetxt(folder / "pose/3.txt", np.full((4, 4), -np.inf))
    (folder / "pose/4.txt").unlink()
    (folder / "depth/5.png").unlink()
    assert "2 frames have no usable pose and 1 too little depth" in cli("import", folder, "-w", tmp_path / "w").output
    table = mvseg_cli.pairs(tmp_path / "w")[0].pairs()
    assert set(table.a) | set(table.b) == set(range(30)) - {3, 4, 5}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "poses.txt").unlink(), "SLAM"),
        (lambda f: np.savetxt(f / "poses.txt", np.loadtxt(f / "poses.txt", delimiter=",")[1:]), "29 poses for 30"),
        (lambda f: np.savetxt(f / "poses.txt", np.full((30, 16), np.nan)), "usable pose"),
        (lambda f: (f / "K.txt").unlink(), "--intrinsics"),
        (lambda f: (f / "K.txt").write_text("585 585 320 240"), "not for 96x72"),
        (lambda f: save_image(f / "depth/7.png", np.ones((9, 9), np.uint16)), "7.png is 9x9"),
        (lambda f: save_image(f / "depth/0.png", np.ones((72, 96), np.uint8)), "8 bits"),
        (lambda f: (f / "images/7.JPG").write_bytes((f / "images/7.JPG").read_bytes()[:700]), "7.JPG cannot be read"),
        (lambda f: (f / "images/7.JPG").write_bytes(b""), "7.JPG cannot be read"),
        (
            lambda f: [
                save_image(f / "labels/0.png", np.full((72, 96), 9, np.uint8)),
                (f / "classes.csv").write_text("1,wall"),
            ],
            "ids 9",
        ),
    ],
)
def test_a_broken_scan_names_the_file_or_the_cure(tmp_path, walk, damage, message):
    damage(write_walk(tmp_path / "scan", walk))
    with pytest.raises(MvsegError, match=message):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "scan")


def test_depth_rounded_to_whole_metres_names_the_unit(tmp_path, walk):
    for path in write_walk(tmp_path / "scan", walk).glob("depth/*.png"):
        save_image(path, (read_image(path) + 500) // 1000)
    with pytest.raises(MvsegError, match="with --depth-scale 1:"):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "scan")
