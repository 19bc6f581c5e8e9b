"""nerfstudio's and Instant NGP's transforms.json, where its frames have depth."""

import math
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.geometry.camera import FLIP_YZ, intrinsics_from_hfov, pinhole
from mvseg_cli.sources.matrices import checked_intrinsics, checked_lens
from mvseg_cli.sources.scans import folders
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, match_files, require_parts
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import files_in, find, named_inside, natural_key
from mvseg_cli.support.images import DEPTH_SUFFIXES, size_and_mode
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json

_LENS = ("k1", "k2", "p1", "p2", "k3")


class _Camera(TypedDict, total=False):
    """At the top, or in a frame."""

    camera_model: str
    camera_angle_x: float
    fl_x: float
    fl_y: float
    cx: float
    cy: float
    w: float
    h: float
    k1: float
    k2: float
    k3: float
    p1: float
    p2: float


class _Frame(_Camera, total=False):
    file_path: str
    depth_file_path: str | None
    depth_path: str | None
    transform_matrix: list[list[float]]


class _Transforms(_Camera, total=False):
    frames: list[_Frame]
    # Metres in one unit of an integer depth image.
    integer_depth_scale: float
    depth_unit_scale_factor: float


def recognizes(folder: Path) -> bool:
    return bool(find(folder, "transforms.json")) and not folders.is_whole(folder)


def read(folder: Path) -> Scan:
    path = find(folder, "transforms.json") or folder / "transforms.json"
    content = read_json(path)
    with reading(path, "nerfstudio's frames"):
        top = shaped(_Transforms, content)
        entries = sorted(top["frames"], key=lambda entry: _order(entry["file_path"]))
        colors = [_image(folder, entry["file_path"], path) for entry in entries]
        named = (entry.get("depth_file_path") or entry.get("depth_path") for entry in entries)
        depths = [_image(folder, name, path) if name else None for name in named]
        if not any(depths):
            depths = match_files(colors, files_in(find(folder, "depth", "depths"), DEPTH_SUFFIXES))
        cure = "mvseg needs a `transform_matrix` and a `depth_file_path` for each frame."
        require_parts(folder, any(depths), any("transform_matrix" in entry for entry in entries), cure)
        size, frames, lenses = size_and_mode(colors[0])[0], [], set()
        for entry, color, depth in zip(entries, colors, depths, strict=True):
            camera = shaped(_Camera, {**top, **entry, "frames": None})
            lenses.add(
                checked_lens([shaped(float, camera.get(k, 0)) for k in _LENS], camera.get("camera_model", ""), path)
            )
            frames.append(Frame(color, depth, _pose(entry), intrinsics=_intrinsics(camera, size, path)))
        depth_scale = 1 / top.get("integer_depth_scale", top.get("depth_unit_scale_factor", 0.001))
    if len(lenses) > 1:
        raise MvsegError(f"{path} has several lenses, and mvseg takes one. Undistort the images first.")
    return Scan(frames, depth_scale=depth_scale, distortion=lenses.pop(), keeps_originals=True, is_registered=True)


def _order(name: str) -> tuple[Path, object]:
    """COLMAP lists frames in any order, and the checks need a video's."""
    return Path(name).parent, natural_key(Path(name))


def _image(folder: Path, name: str, origin: Path) -> Path:
    path = named_inside(folder, name, origin)
    # Instant NGP leaves the extension out.
    return path if path.exists() else find(path.parent, f"{path.name}.png", f"{path.name}.jpg") or path


def _pose(entry: _Frame) -> np.ndarray:
    if "transform_matrix" not in entry:
        return NO_POSE
    return np.reshape([*entry["transform_matrix"], [0.0, 0.0, 0.0, 1.0]][:4], (4, 4)) @ FLIP_YZ


def _intrinsics(camera: _Camera, size: tuple[int, int], origin: Path) -> np.ndarray:
    """For images of this size, which may have been shrunk. Its pixel centres lie half a pixel from ours."""
    if "fl_x" not in camera and "camera_angle_x" in camera:
        return checked_intrinsics(intrinsics_from_hfov(size, math.degrees(camera["camera_angle_x"])), origin)
    width, height = camera.get("w", size[0]), camera.get("h", size[1])
    x, y = size[0] / width, size[1] / height
    fx, fy = camera["fl_x"], camera.get("fl_y", camera["fl_x"])
    cx, cy = camera.get("cx", width / 2), camera.get("cy", height / 2)
    return checked_intrinsics(pinhole(fx * x, fy * y, cx * x - 0.5, cy * y - 0.5), origin)
