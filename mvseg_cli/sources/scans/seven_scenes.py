"""7-Scenes and 3DMatch: frame-N.color.png, frame-N.depth.png and frame-N.pose.txt, often in seq-NN folders."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.geometry.registration import Registration
from mvseg_cli.sources.matrices import read_intrinsics, read_pose
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, no_poses
from mvseg_cli.support.files import by_stem, files_in, find, folders_in
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES

_KINECT_DEPTH, _KINECT_COLOR = pinhole(585, 585, 320, 240), pinhole(525, 525, 320, 240)
# From its depth camera to its colour camera, by LIRIS's calibration of a Kinect: a rotation vector, and metres.
_KINECT_TURN, _KINECT_OFFSET = (0.00816, -0.00789, -0.00271), (-0.02556, 0.0001, 0.00203)


def _colors(folder: Path) -> list[Path]:
    return [path for path in files_in(folder, PHOTO_SUFFIXES) if path.stem.lower().endswith(".color")]


def _sequences(folder: Path) -> list[Path]:
    return [folder, *(child for child in folders_in(folder) if child.name.lower().startswith("seq"))]


def recognizes(folder: Path) -> bool:
    return any(map(_colors, _sequences(folder)))


def read(folder: Path) -> Scan:
    frames = []
    for sequence in _sequences(folder):
        beside = by_stem(files_in(sequence, PHOTO_SUFFIXES | DEPTH_SUFFIXES | {".txt"})) if _colors(sequence) else {}
        for color in _colors(sequence):
            stem = color.stem.casefold().removesuffix(".color")
            pose = beside.get(f"{stem}.pose")
            frames.append(Frame(color, beside.get(f"{stem}.depth"), read_pose(pose) if pose else NO_POSE))
    if all(frame.pose is NO_POSE for frame in frames):
        raise no_poses(folder)
    files = (find(own, "camera-intrinsics.txt") for own in (*_sequences(folder), folder.parent))
    if path := next(filter(None, files), None):
        scan = Scan(frames, read_intrinsics(path))
    else:
        note = "No camera-intrinsics.txt: using 7-Scenes' Kinect (585, 585, 320, 240)."
        scan = Scan(frames, _KINECT_DEPTH, calibrated_size=(640, 480), notes=[note])
    # 3DMatch's other scenes come from other sensors.
    if np.array_equal(np.asarray(scan.intrinsics), _KINECT_DEPTH):
        color_from_depth = np.eye(4)
        color_from_depth[:3] = np.column_stack([Rotation.from_rotvec(_KINECT_TURN).as_matrix(), _KINECT_OFFSET])
        scan.color_camera = Registration.of(_KINECT_DEPTH, _KINECT_COLOR, color_from_depth)
    return scan
