"""Stray Scanner: rgb.mp4, depth/, confidence/, odometry.csv and camera_matrix.csv."""

from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.sources.matrices import checked_intrinsics, read_intrinsics
from mvseg_cli.sources.scans import folders
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, poses_from_quaternions, require_parts
from mvseg_cli.sources.scans.video import video_frames
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES
from mvseg_cli.support.text import read_number_rows, read_text


def recognizes(folder: Path) -> bool:
    parts = [find(folder, name) for name in ("rgb.mp4", "odometry.csv", "camera_matrix.csv")]
    return sum(map(bool, parts)) > 1 and not folders.is_whole(folder)


def read(folder: Path) -> Scan:
    odometry, camera = find(folder, "odometry.csv"), find(folder, "camera_matrix.csv")
    depths, confidences = _numbered(folder, "depth"), _numbered(folder, "confidence")
    require_parts(folder, depths, odometry, "Copy the whole recording again.")
    assert odometry
    rows = read_number_rows(odometry)
    if min(map(len, rows)) < 9:
        raise MvsegError(f"{odometry} has a line that is cut short. Remove that line, or copy the file again.")
    table = np.array([row[:9] for row in rows])
    poses = dict(zip(table[:, 1].tolist(), poses_from_quaternions(table[:, 2:5], table[:, 5:9]), strict=True))
    # Newer versions add each frame's fx, fy, cx and cy.
    own_cameras = {}
    if "fx" in read_text(odometry)[:200].lower():
        own_cameras = {row[1]: checked_intrinsics(pinhole(*row[9:13]), odometry) for row in rows if len(row) >= 13}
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
    return Scan(
        frames,
        read_intrinsics(camera) if camera else next(iter(own_cameras.values()), None),
        keeps_originals=True,
        is_registered=True,
        is_level=True,
    )


def _numbered(folder: Path, name: str) -> dict[int, Path]:
    return {int(path.stem): path for path in files_in(find(folder, name), DEPTH_SUFFIXES) if path.stem.isdecimal()}
