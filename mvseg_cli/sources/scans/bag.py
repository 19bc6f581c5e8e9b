"""ROS 1, ROS 2 and MCAP bags: colour and depth topics, camera_info, and poses in /tf or a topic of their own."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.geometry.camera import resize_intrinsics
from mvseg_cli.geometry.registration import Registration
from mvseg_cli.sources.matrices import checked_intrinsics, checked_lens
from mvseg_cli.sources.ros.bag_file import TF_TYPES, Bag, frame_name, is_bag, open_bag
from mvseg_cli.sources.ros.bag_images import IMAGE_TYPES, BagImage, ImageIndex, kind_of
from mvseg_cli.sources.ros.transforms import POSE_TYPES, FrameTree, Link
from mvseg_cli.sources.scans import clocks
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, require_parts
from mvseg_cli.support.console import progress, say, some_of
from mvseg_cli.support.errors import MvsegError

# The settings of `import` that only this format takes.
SETTINGS = ("color_topic", "depth_topic", "pose_topic", "pose_frame")
_TRANSPORT = re.compile("/(compressed|compressedDepth)$")
_CURE = "Record aligned colour and depth, camera_info, /tf and /tf_static, with odometry or SLAM running."

recognizes = is_bag


@dataclass(frozen=True)
class _Camera:
    frame: str
    intrinsics: np.ndarray
    size: tuple[int, int]
    lens: tuple[float, ...] | None


def read(
    path: Path,
    color_topic: str | None = None,
    depth_topic: str | None = None,
    pose_topic: str | None = None,
    pose_frame: str | None = None,
) -> Scan:
    bag = open_bag(path)
    tf_topics, pose_topics = bag.of_type(*TF_TYPES), bag.of_type(*POSE_TYPES)
    first = {topic: _first_message(bag, topic) for topic in bag.of_type(*IMAGE_TYPES)}
    kinds = {kind: [t for t in first if kind_of(first[t]) == kind] for kind in ("colour", "grey", "depth")}
    may_have_poses = pose_topics or any(not topic.endswith("_static") for topic in tf_topics)
    require_parts(path, kinds["depth"], may_have_poses, _CURE)
    colors = kinds["colour"] + kinds["grey"] if color_topic or not kinds["colour"] else kinds["colour"]
    color_topic, depth_topic = _choose(path, color=(colors, color_topic), depth=(kinds["depth"], depth_topic))
    if pose_topic:
        (pose_topic,) = _choose(path, pose=([*pose_topics, *tf_topics], pose_topic))
    infos = {topic: _first_message(bag, topic) for topic in bag.of_type("sensor_msgs/msg/CameraInfo")}
    color, depth = (_camera(path, infos, topic, first[topic]) for topic in (color_topic, depth_topic))

    indexes = {topic: ImageIndex(path, topic) for topic in (color_topic, depth_topic)}
    tree, links = FrameTree(path), {topic: Link(path) for topic in pose_topics}
    with progress(f"indexing {path.name}", 0, "message") as bar:
        for topic, log_time, message in bag.messages([*indexes, *links, *tf_topics]):
            if topic in indexes:
                indexes[topic].add(log_time, message)
            elif topic in links:
                links[topic].add(message, log_time)
            else:
                tree.add(topic, log_time, message)
            bar.update()

    scan = Scan(_frames(indexes[color_topic].images(), indexes[depth_topic].images()), keeps_originals=True)
    camera_frame = frame_name(first[color_topic].header.frame_id)
    source, trajectory = _trajectory(path, tree, links, camera_frame, pose_topic, frame_name(pose_frame or ""))
    say(f"Reading colour from {color_topic}, depth from {depth_topic}, and poses from {source}.")
    color_from_depth = _add_cameras(scan, color, depth, tree)
    scan.trajectory = lambda times: trajectory(times) @ color_from_depth
    return scan


def _first_message(bag: Bag, topic: str) -> Any:
    for _, _, message in bag.messages([topic]):
        return message
    raise MvsegError(
        f"{bag.path} has no message on {topic}, though its index lists some. Replace it with a whole copy."
    )


def _choose(path: Path, **choices: tuple[Sequence[str], str | None]) -> list[str]:
    """For each option, the topic that it names or the only one. All open choices are listed at once."""
    chosen, problems = [], []
    for option, (topics, given) in choices.items():
        if given:
            found = [topic for topic in topics if frame_name(topic) == frame_name(given)]
        else:
            # A topic and its compressed copy are one choice.
            found = [topic for topic in topics if topic == (plain := _TRANSPORT.sub("", topic)) or plain not in topics]
        chosen += found
        if not topics:
            raise MvsegError(f"{path} has no {option.replace('color', 'colour')} topic. {_CURE}")
        if len(found) != 1:
            problems.append(f"--{option}-topic, one of: {some_of(topics, 30)}")
    if problems:
        raise MvsegError(f"Say which topics of {path} to read. Pass {'; and '.join(problems)}")
    return chosen


def _camera(path: Path, infos: dict[str, Any], topic: str, image: Any) -> _Camera | None:
    """From the camera_info beside the image topic, or else the one for its coordinate frame."""
    frame, plain = frame_name(image.header.frame_id), _TRANSPORT.sub("", topic)
    beside = [name for name in infos if name.rpartition("/")[0] in (plain.rpartition("/")[0], plain)]
    for_frame = [name for name, info in infos.items() if frame_name(info.header.frame_id) == frame]
    names = [name for name in beside if name in for_frame] or beside or for_frame
    if not names and len(infos) == 1 and kind_of(image) != "depth":
        names = list(infos)
    if not names:
        return None
    # ROS 1 spells the matrices in capitals.
    info, origin = {key.lower(): value for key, value in vars(infos[names[0]]).items()}, f"{path} ({names[0]})"
    if not info["k"].any():
        return None
    if "rect" in plain.rpartition("/")[2] and info["p"].any():
        intrinsics, lens = info["p"].reshape(3, 4)[:, :3], None
    else:
        intrinsics, lens = info["k"].reshape(3, 3), checked_lens(info["d"].tolist(), info["distortion_model"], origin)
    intrinsics = checked_intrinsics(np.array(intrinsics), origin)
    size = info["width"] or round(2 * intrinsics[0, 2]), info["height"] or round(2 * intrinsics[1, 2])
    return _Camera(frame, intrinsics, size, lens)


def _frames(colors: list[BagImage], depths: list[BagImage]) -> list[Frame]:
    """The two streams need not be in step, nor have one rate. Colour that has no depth is left out."""
    times, depth_times = (np.array([image.seconds for image in own]) for own in (colors, depths))
    periods = [np.median(np.diff(own)) for own in (times, depth_times) if len(own) > 1]
    partners = clocks.associate(times, depth_times, np.clip(min(periods, default=0) / 2, clocks.MATCH_SECONDS, 0.05))
    if partners.max() < 0:
        raise MvsegError(f"{colors[0].path} has no colour and depth images from the same time. Check their clocks.")
    if alone := np.count_nonzero(partners < 0):
        say(f"Leaving out {alone:,} colour images that have no depth image from the same time.")
    return [
        Frame(color, depths[partner], NO_POSE, time=color.seconds, source=f"{color.seconds:.6f}.png")
        for color, partner in zip(colors, partners, strict=True)
        if partner >= 0
    ]


def _trajectory(
    path: Path, tree: FrameTree, links: dict[str, Link], camera: str, topic: str | None, body: str
) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    """Where the colour camera's poses come from, and those poses at any times."""
    above = tree.ancestors(camera)
    if topic not in links:
        world = body or above[-1]
        if world not in above:
            raise MvsegError(
                f"{path} has no frame {world!r} above its camera. --pose-frame takes: {some_of(above, 30)}"
            )
        # /tf may move only a pan-tilt head, on a base that odometry places.
        placed_by_topic = not topic and any(link.moves and link.child == world for link in links.values())
        if tree.moves(camera, world) and not placed_by_topic:
            return f"/tf, in {world}", lambda times: tree.between(world, camera, times)
        moving = [name for name, link in links.items() if link.moves and not topic]
        cure = f"In /tf, nothing moves its camera's frame ({' in '.join(above)}). {_CURE}"
        require_parts(path, True, moving, cure)
        (topic,) = _choose(path, pose=(moving, None))
    assert topic
    link = links[topic]
    if body and not tree.are_linked(body, camera):
        raise MvsegError(f"{path} does not link {body!r} to its camera. --pose-frame takes: {some_of(above, 30)}")
    body = body or link.child
    if not tree.are_linked(body, camera):
        return f"{topic}, taken as the camera's", link.poses_at
    return f"{topic}, as those of {body}", lambda times: link.poses_at(times) @ tree.between(body, camera, times)


def _add_cameras(scan: Scan, color: _Camera | None, depth: _Camera | None, tree: FrameTree) -> np.ndarray:
    """Returns color_from_depth. Depth that has no camera_info of its own is aligned to the colour."""
    color_from_depth, main = np.eye(4), color or depth
    if main is None:
        return color_from_depth
    scan.intrinsics, scan.calibrated_size, scan.distortion = main.intrinsics, main.size, main.lens
    if color and depth:
        if tree.are_linked(color.frame, depth.frame):
            middle = np.array([scan.frames[len(scan.frames) // 2].time])
            color_from_depth = np.nan_to_num(tree.between(color.frame, depth.frame, middle)[0] - np.eye(4)) + np.eye(4)
        stretched = resize_intrinsics(depth.intrinsics, depth.size, color.size)
        scan.depth_distortion = depth.lens or ()
        if not (
            np.allclose(stretched, color.intrinsics, atol=1.5) and np.allclose(color_from_depth, np.eye(4), atol=1e-3)
        ):
            scan.intrinsics, scan.calibrated_size = depth.intrinsics, depth.size
            scan.color_camera = Registration.of(stretched, color.intrinsics, color_from_depth)
    return color_from_depth
