"""Choosing a bag's topics, and placing its cameras."""

import itertools
import tracemalloc

import numpy as np
import pytest
from rosbags import rosbag2

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.geometry.camera import intrinsics_from_hfov
from tests.helpers import cli
from tests.sources import layouts
from tests.sources.bags import MAP_FROM_ODOM, Recording
from tests.sources.captures import MOUNT

VIEWS = range(0, 300, 10)


@pytest.fixture
def bag():
    return Recording(ros1=True)


@pytest.fixture
def robot(bag, walk):
    return lambda **options: list(bag.robot(layouts.frames_of(walk, VIEWS), walk.cameras.intrinsics[0], **options))


def imported(bag, tmp_path, messages, **options):
    path = bag.save(tmp_path / "a.bag", sorted(messages, key=lambda own: own[1]))
    return mvseg_cli.import_data(tmp_path / "w", path, **options)[0]


def assert_poses(scene, expected):
    np.testing.assert_allclose(scene.cameras.world_from_camera, expected, atol=2e-3)


def test_several_topics_are_listed_and_a_compressed_copy_is_none(bag, robot, tmp_path):
    messages = robot(poses="/odom") + [own for own in robot(packing="png", poses=None) if "color/image" in own[0]]
    messages += [("/rear/depth", t, m) for topic, t, m in messages if "depth" in topic]
    messages += [("/wheels", t, m) for topic, t, m in messages if topic == "/odom"]
    words = "import", bag.save(tmp_path / "a.bag", sorted(messages, key=lambda own: own[1])), "-w", tmp_path / "w"
    assert cli(*words, fails=True).output.endswith("Pass --depth-topic, one of: /camera/depth/image_raw, /rear/depth\n")
    words += "--depth-topic", "rear/depth"
    assert cli(*words, fails=True).output.endswith("Pass --pose-topic, one of: /odom, /wheels\n")
    output = cli(*words, "--pose-topic", "/wheels").output
    assert "colour from /camera/color/image_raw, depth from /rear/depth, and poses from /wheels" in output


@pytest.mark.parametrize(
    ("gone", "message"),
    [
        ("depth", "has camera poses but no depth"),
        ("/tf$", "has depth but no camera poses"),
        ("/tf_static", r"no camera poses.*nothing moves its camera's frame \(camera\)"),
        ("color/image", "no colour topic"),
        ("camera_info", "--intrinsics"),
    ],
)
def test_a_bag_is_told_what_it_lacks(bag, robot, tmp_path, gone, message):
    with pytest.raises(MvsegError, match=message):
        imported(bag, tmp_path, [own for own in robot() if gone not in own[0] + "$"])


def test_poses_are_interpolated_on_the_images_own_clock(bag, robot, walk, tmp_path):
    messages = robot(poses=None, rate=3)
    for i, pose in list(enumerate(walk.cameras.world_from_camera))[1::2]:
        t = i / 30 + 0.5
        messages.append(("/tf", t, bag.tf(t, "odom", "base_link", pose @ np.linalg.inv(MOUNT))))
    messages += [("/tf", t, bag.tf(t, "map", "odom", MAP_FROM_ODOM)) for t in range(0, 12, 2)]
    scene = imported(bag, tmp_path, messages, time_offset=0.5, pose_frame="odom")
    np.testing.assert_allclose(
        scene.cameras.world_from_camera[1:], walk.cameras.world_from_camera[VIEWS][1:], atol=2e-3
    )
    assert not scene.cameras.has_pose[0]


def test_a_moving_head_on_a_base_that_odometry_places(bag, robot, walk, tmp_path):
    messages = [own for own in robot(poses=None) if own[0] != "/tf_static"]
    for i, pose in enumerate(poses := walk.cameras.world_from_camera[VIEWS]):
        base = np.eye(4)
        base[:3, 3] = pose[:3, 3]
        messages.append(("/odom", i / 10, bag.odometry(i / 10, "base_link", base)))
        messages.append(("/tf", i / 10, bag.tf(i / 10, "base_link", "camera", np.linalg.inv(base) @ pose)))
    assert_poses(imported(bag, tmp_path, messages), poses)


def test_depth_from_its_own_camera_is_moved_into_the_colour_camera(bag, robot, walk, room_file, tmp_path):
    color_from_depth = np.eye(4)
    color_from_depth[0, 3] = 0.05
    np.savetxt(tmp_path / "poses.txt", (walk.cameras.world_from_camera[VIEWS] @ color_from_depth).reshape(-1, 16))
    (wide,) = mvseg_cli.render(tmp_path / "wide", room_file, size="192x128", hfov=110, poses=tmp_path / "poses.txt")
    messages = [own for own in robot() if "depth" not in own[0]]
    messages.append(("/tf_static", 0, bag.tf(0, "camera", "infrared", color_from_depth)))
    messages.append(("/depth/camera_info", 0, bag.info("infrared", intrinsics_from_hfov((192, 128), 110), (192, 128))))
    messages += [
        ("/depth/image", i / 10, bag.image(i / 10, "infrared", wide.views.depth(i), "16UC1")) for i in range(30)
    ]
    scene = imported(bag, tmp_path, messages, size="96x72")
    assert_poses(scene, walk.cameras.world_from_camera[VIEWS])
    np.testing.assert_allclose(scene.cameras.intrinsics[0], walk.cameras.intrinsics[0], atol=1e-6)
    errors = [np.abs(scene.views.depth(i) / walk.views.depth(10 * i) - 1) for i in range(30)]
    assert np.mean(np.array(errors) < 0.03) > 0.93


def test_the_lens_in_camera_info_is_undone_as_the_option_does(bag, robot, walk, tmp_path):
    lens = (-0.1, 0.01, 0, 0, 0)
    expected = imported(bag, tmp_path, robot(), distortion=lens, check=False, name="by option").views
    (tmp_path / "a.bag").unlink()
    info = bag.info("camera", walk.cameras.intrinsics[0], (96, 72), lens)
    found = imported(bag, tmp_path, [(k, t, info if "info" in k else m) for k, t, m in robot()], check=False).views
    np.testing.assert_array_equal(found.color(3), expected.color(3))
    np.testing.assert_array_equal(found.depth(3), expected.depth(3))
    assert (found.depth(3) != walk.views.depth(30)).mean() > 0.3


def test_a_bag_that_is_compressed_file_by_file_is_never_unpacked_elsewhere(walk, tmp_path):
    bag, writer = Recording(ros1=False), rosbag2.Writer(tmp_path / "bag", version=8)
    writer.set_compression(rosbag2.CompressionMode.FILE, rosbag2.CompressionFormat.ZSTD)
    bag.save(tmp_path / "bag", bag.robot(layouts.frames_of(walk, VIEWS), walk.cameras.intrinsics[0]), writer)
    with pytest.raises(MvsegError, match="zstd -d"):
        mvseg_cli.import_data(tmp_path / "w", tmp_path / "bag")
    (file,) = tmp_path.glob("bag/*.zstd")
    file.with_suffix("").write_bytes(rosbag2.reader.zstd.decompress(file.read_bytes()))
    assert len(mvseg_cli.import_data(tmp_path / "w", tmp_path / "bag")[0]) == 30


def test_memory_does_not_follow_a_bags_size(bag, walk, tmp_path, monkeypatch):
    monkeypatch.setattr("mvseg_cli.sources.scans.scan.OPEN_SOURCES._capacity", 1 << 25)
    frames = [
        (c.repeat(4, 0).repeat(4, 1), d.repeat(4, 0).repeat(4, 1), p) for c, d, p in layouts.frames_of(walk, VIEWS)
    ]
    messages = bag.robot(itertools.islice(itertools.cycle(frames), 400), intrinsics_from_hfov((384, 288), 90))
    path = bag.save(tmp_path / "a.bag", messages)
    tracemalloc.start()
    (scene,) = mvseg_cli.import_data(mvseg_cli.Workspace(tmp_path / "w", 1), path, check=False, every=5, holdout=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(scene) == 80
    assert peak < path.stat().st_size / 3
