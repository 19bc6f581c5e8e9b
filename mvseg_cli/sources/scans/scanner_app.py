"""3D Scanner App's "All Data": frame_N.json, depth_N.png, conf_N.png, and frame_N.jpg for some frames."""

import re
from pathlib import Path
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.geometry.camera import FLIP_YZ
from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, phone_scan, require_parts
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import files_in
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json


class _Camera(TypedDict):
    cameraPoseARFrame: NotRequired[list[float]]
    intrinsics: list[float]


def _numbered(folder: Path, kind: str, suffixes: frozenset[str] | set[str]) -> dict[int, Path]:
    matches = ((re.fullmatch(rf"{kind}_([0-9]+)", path.stem.lower()), path) for path in files_in(folder, suffixes))
    return {int(match[1]): path for match, path in matches if match}


def recognizes(folder: Path) -> bool:
    """LabelMe also saves frame_N.json beside frame_N.jpg."""
    first = next(iter(_numbered(folder, "frame", {".json"}).values()), None)
    if first is None:
        return bool(_numbered(folder, "frame", PHOTO_SUFFIXES) and _numbered(folder, "conf", {".png"}))
    return b'"intrinsics"' in first.read_bytes() or bool(_numbered(folder, "conf", {".png"}))


def read(folder: Path) -> Scan:
    colors, cameras = _numbered(folder, "frame", PHOTO_SUFFIXES), _numbered(folder, "frame", {".json"})
    depths, confidences = _numbered(folder, "depth", DEPTH_SUFFIXES), _numbered(folder, "conf", {".png"})
    if not colors:
        raise MvsegError(f'{folder} has no frame_N.jpg. Export the scan again with "All Data".')
    frames = []
    for number, color in colors.items():
        pose, intrinsics = _read_camera(cameras[number]) if number in cameras else (NO_POSE, None)
        frames.append(Frame(color, depths.get(number), pose, confidence=confidences.get(number), intrinsics=intrinsics))
    cure = 'Scan in a LiDAR mode that keeps depth_N.png, and export with "All Data".'
    require_parts(folder, depths, any(frame.pose is not NO_POSE for frame in frames), cure)
    return phone_scan(frames)


def _read_camera(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = read_json(path)
    with reading(path, "3D Scanner App's camera"):
        camera = shaped(_Camera, content)
        pose = np.reshape(camera["cameraPoseARFrame"], (4, 4)) @ FLIP_YZ if "cameraPoseARFrame" in camera else NO_POSE
        return pose, checked_intrinsics(np.reshape(camera["intrinsics"], (3, 3)), path)
