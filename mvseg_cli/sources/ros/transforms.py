"""Where a robot's coordinate frames are over time: /tf's tree, and topics of poses."""

import functools
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.geometry.camera import invert
from mvseg_cli.sources.ros.bag_file import frame_name, seconds_of
from mvseg_cli.sources.scans.clocks import LONGEST_GAP_SECONDS, Trajectory
from mvseg_cli.support import limits

POSE_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/PoseStamped",
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TransformStamped",
)


class Link:
    """One frame's poses in another."""

    def __init__(self, path: Path) -> None:
        self._path, self._values = path, array("d")
        # The frame that it places, if its messages say.
        self.child = ""
        self.moves = False

    def __len__(self) -> int:
        return len(self._values) // 8

    def add(self, message: Any, log_time: int, static: bool = False) -> None:
        if hasattr(message, "transform"):
            at, turn = message.transform.translation, message.transform.rotation
        else:
            pose = getattr(message.pose, "pose", message.pose)
            at, turn = pose.position, pose.orientation
        row = array("d", [seconds_of(message, log_time), at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w])
        self.child = frame_name(getattr(message, "child_frame_id", ""))
        if static:
            del self._values[:]
        self.moves = self.moves or (len(self) > 0 and row[1:] != self._values[1:8])
        self._values.extend(row)

    def poses_at(self, times: np.ndarray) -> np.ndarray:
        rows = np.reshape(self._values, (-1, 8))
        trajectory = Trajectory(rows[:, 0], rows[:, 1:4], rows[:, 4:], f"{self._path} ({self.child or 'a topic'})")
        if not self.moves or len(trajectory.times) < 2:
            return trajectory.poses_at(np.full(len(times), trajectory.times[0]))
        # A map's correction may come only once a second.
        return trajectory.poses_at(times, max(LONGEST_GAP_SECONDS, 2.5 * np.median(np.diff(trajectory.times))))


class FrameTree:
    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
        # By child and parent.
        self._links: dict[str, dict[str, Link]] = defaultdict(lambda: defaultdict(functools.partial(Link, path)))

    def add(self, topic: str, log_time: int, message: Any) -> None:
        self._count += len(message.transforms)
        limits.require_at_most(self._count, limits.TRANSFORMS, "or more transforms", self._path, "Split the bag.")
        for own in message.transforms:
            link = self._links[frame_name(own.child_frame_id)][frame_name(own.header.frame_id)]
            link.add(own, log_time, static=topic.endswith("_static"))

    def ancestors(self, frame: str) -> list[str]:
        """The frame itself, and those above it up to the root."""
        chain = [frame]
        while parents := self._links.get(chain[-1]):
            parent = max(parents, key=lambda name: len(parents[name]))
            if parent in chain:
                break
            chain.append(parent)
        return chain

    def are_linked(self, a: str, b: str) -> bool:
        return self.ancestors(a)[-1] == self.ancestors(b)[-1]

    def moves(self, frame: str, top: str) -> bool:
        return any(link.moves for link in self._path_up(frame, top))

    def between(self, a: str, b: str, times: np.ndarray) -> np.ndarray:
        """a_from_b at each time, for linked frames."""
        top = next(frame for frame in self.ancestors(a) if frame in self.ancestors(b))
        poses = []
        for frame in (a, b):
            top_from_frame = np.tile(np.eye(4), (len(times), 1, 1))
            for link in self._path_up(frame, top):
                top_from_frame = link.poses_at(times) @ top_from_frame
            poses.append(top_from_frame)
        return invert(poses[0]) @ poses[1]

    def _path_up(self, frame: str, top: str) -> list[Link]:
        chain = self.ancestors(frame)
        return [self._links[chain[i]][chain[i + 1]] for i in range(chain.index(top))]
