"""Polycam's raw data: keyframes/{images,cameras,depth,confidence}, and better corrected_* folders if it made them."""

from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import FLIP_YZ, pinhole
from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans.scan import Scan, frames_with_cameras, phone_scan, require_parts
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import by_stem, files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json

_KEYS = ["fx", "fy", "cx", "cy", *(f"t_{row}{column}" for row in range(3) for column in range(4))]


def recognizes(folder: Path) -> bool:
    return bool(find(find(folder, "keyframes"), "images", "corrected_images", "cameras"))


def read(folder: Path) -> Scan:
    def files(name: str, suffixes: frozenset[str] | set[str]) -> dict[str, Path]:
        return by_stem(files_in(find(find(folder, "keyframes"), name), suffixes))

    colors, cameras = files("images", PHOTO_SUFFIXES), files("cameras", {".json"})
    # The corrected poses lie in a world of their own, so the two kinds never mix.
    if corrected := files("corrected_cameras", {".json"}):
        colors, cameras = files("corrected_images", PHOTO_SUFFIXES) or colors, corrected
    depths, confidences = files("depth", DEPTH_SUFFIXES), files("confidence", {".png"})
    if not colors:
        raise MvsegError(f"{folder} has no images in its keyframes. Export its raw data again.")
    require_parts(folder, depths, cameras.keys() & colors.keys(), "Capture in LiDAR mode, and export the raw data.")
    return phone_scan(frames_with_cameras(colors, depths, confidences, cameras, _read_camera))


def _read_camera(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = read_json(path)
    with reading(path, "Polycam's camera"):
        camera = shaped(dict[str, object], content)
        values = shaped(list[float], [camera[key] for key in _KEYS])
    pose = np.reshape([*values[4:], 0, 0, 0, 1], (4, 4))
    return pose @ FLIP_YZ, checked_intrinsics(pinhole(*values[:4]), path)
