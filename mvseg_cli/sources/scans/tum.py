"""TUM RGB-D, and robot logs in its layout: rgb.txt, depth.txt and groundtruth.txt on three clocks."""

import re
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.sources.matrices import read_intrinsics
from mvseg_cli.sources.scans import clocks
from mvseg_cli.sources.scans.pose_files import read_trajectory
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, no_poses
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import find, named_inside
from mvseg_cli.support.text import data_lines, read_text

_FREIBURG = {"1": (517.3, 516.5, 318.6, 255.3), "2": (520.9, 521.0, 325.1, 249.7), "3": (535.4, 539.2, 320.1, 247.6)}
_KINECT = (525.0, 525.0, 319.5, 239.5)


def recognizes(folder: Path) -> bool:
    return bool(find(folder, "rgb.txt") and find(folder, "depth.txt"))


def read(folder: Path) -> Scan:
    poses = find(folder, "groundtruth.txt", "poses.txt", "trajectory.txt")
    if poses is None:
        raise no_poses(folder)
    (color_times, colors), (depth_times, depths) = _index(folder, "rgb.txt"), _index(folder, "depth.txt")
    frames = [
        Frame(color, depths[partner] if partner >= 0 else None, NO_POSE, time=time)
        for time, color, partner in zip(color_times, colors, clocks.associate(color_times, depth_times), strict=True)
    ]
    scan = Scan(frames, depth_scale=5000.0, trajectory=read_trajectory(poses).poses_at, has_quaternions=True)
    if camera := find(folder, "intrinsics.txt", "K.txt", "camera-intrinsics.txt"):
        scan.intrinsics = read_intrinsics(camera)
    else:
        # The index's header names the sequence, whatever the folder is called.
        header = read_text(find(folder, "rgb.txt") or folder / "rgb.txt")[:1000]
        sensor = re.search(r"(?:freiburg|\bfr)([123])", f"{header} {folder.name}", re.IGNORECASE)
        values = _FREIBURG[sensor[1]] if sensor else _KINECT
        scan.intrinsics, scan.calibrated_size = pinhole(*values), (640, 480)
        scan.notes.append(f"No intrinsics.txt: using TUM's Kinect {values}. For another camera, pass --intrinsics.")
    return scan


def _index(folder: Path, name: str) -> tuple[np.ndarray, list[Path]]:
    path = find(folder, name) or folder / name
    entries = sorted((float(words[0]), " ".join(words[1:])) for _, words in data_lines(path))
    if not entries or not all(file for _, file in entries):
        raise MvsegError(f"{path} must have a timestamp and a file name on every line.")
    return clocks.as_seconds(np.array([time for time, _ in entries])), [
        named_inside(folder, f, path) for _, f in entries
    ]
