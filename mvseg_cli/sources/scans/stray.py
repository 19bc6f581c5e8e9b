"""Stray Scanner: rgb.mp4, depth/, confidence/, odometry.csv and camera_matrix.csv."""

from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.sources.matrices import checked_intrinsics, poses_from_quaternions, read_intrinsics
from mvseg_cli.sources.scans import folders
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, phone_scan, require_parts
from mvseg_cli.sources.scans.video import video_frames
from mvseg_cli.support import limits
from mvseg_cli.support.files import by_number, files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES
from mvseg_cli.support.text import read_table

_POSE = ("x", "y", "z", "qx", "qy", "qz", "qw")
# Only newer versions give these for each frame.
_CAMERA = ("fx", "fy", "cx", "cy")


def recognizes(folder: Path) -> bool:
    parts = [find(folder, name) for name in ("rgb.mp4", "odometry.csv", "camera_matrix.csv")]
    return sum(map(bool, parts)) > 1 and not folders.is_whole(folder)


def read(folder: Path) -> Scan:
    odometry, camera = find(folder, "odometry.csv"), find(folder, "camera_matrix.csv")
    depths, confidences = (by_number(files_in(find(folder, name), DEPTH_SUFFIXES)) for name in ("depth", "confidence"))
    require_parts(folder, depths, odometry, "Copy the whole recording again.")
    assert odometry
    columns = ("frame", *_POSE, *_CAMERA)
    table = read_table(odometry, dict.fromkeys(columns, ()), [[name] for name in ("frame", *_POSE)])
    rows = {row.whole_number("frame", 100 * limits.VIEWS): row for row in table}
    values = np.reshape([[row.number(name) for name in _POSE] for row in rows.values()], (-1, 7))
    poses = dict(zip(rows, poses_from_quaternions(values[:, :3], values[:, 3:]), strict=True))
    own_cameras = {
        number: checked_intrinsics(pinhole(*map(row.number, _CAMERA)), row.origin)
        for number, row in rows.items()
        if row["fx"]
    }
    frames = [
        Frame(
            color,
            depths.get(number),
            poses.get(number, NO_POSE),
            confidence=confidences.get(number),
            intrinsics=own_cameras.get(number),
            source=f"{number:06d}.png",
        )
        for number, color in video_frames(find(folder, "rgb.mp4") or folder / "rgb.mp4", len(poses)).items()
    ]
    return phone_scan(frames, read_intrinsics(camera) if camera else None)
