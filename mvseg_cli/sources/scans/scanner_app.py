"""3D Scanner App's "All Data": frame_N.json, depth_N.png, conf_N.png, and frame_N.jpg for some frames."""

from pathlib import Path
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.geometry.camera import FLIP_YZ
from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans.scan import NO_POSE, Scan, frames_with_cameras, phone_scan, require_parts
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import by_number, files_in
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json


class _Camera(TypedDict):
    cameraPoseARFrame: NotRequired[list[float]]
    intrinsics: list[float]


def recognizes(folder: Path) -> bool:
    """LabelMe also saves frame_N.json beside frame_N.jpg."""
    files = files_in(folder, {".json", *PHOTO_SUFFIXES})
    cameras = by_number([path for path in files if path.suffix.lower() == ".json"], "frame_")
    if cameras and b'"intrinsics"' in cameras[min(cameras)].read_bytes():
        return True
    return bool(by_number(files, "frame_") and by_number(files, "conf_"))


def read(folder: Path) -> Scan:
    photos, depths = files_in(folder, PHOTO_SUFFIXES), by_number(files_in(folder, DEPTH_SUFFIXES), "depth_")
    colors, cameras = by_number(photos, "frame_"), by_number(files_in(folder, {".json"}), "frame_")
    if not colors:
        raise MvsegError(f'{folder} has no frame_N.jpg. Export the scan again with "All Data".')
    frames = frames_with_cameras(colors, depths, by_number(photos, "conf_"), cameras, _read_camera)
    cure = 'Scan in a LiDAR mode that keeps depth_N.png, and export with "All Data".'
    require_parts(folder, depths, any(frame.pose is not NO_POSE for frame in frames), cure)
    return phone_scan(frames)


def _read_camera(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = read_json(path)
    with reading(path, "3D Scanner App's camera"):
        camera = shaped(_Camera, content)
        pose = np.reshape(camera["cameraPoseARFrame"], (4, 4)) @ FLIP_YZ if "cameraPoseARFrame" in camera else NO_POSE
        return pose, checked_intrinsics(np.reshape(camera["intrinsics"], (3, 3)), path)
