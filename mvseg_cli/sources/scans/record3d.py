"""Record3D: an unpacked .r3d file with rgbd/N.{jpg,depth,conf}, or the export of rgb/N.jpg and depth/N.exr."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from typing_extensions import TypedDict

from mvseg_cli.geometry.camera import FLIP_YZ, pinhole
from mvseg_cli.sources.matrices import checked_intrinsics, poses_from_quaternions
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, phone_scan, require_parts
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.extras import from_extra
from mvseg_cli.support.files import by_number, files_in, find
from mvseg_cli.support.images import PHOTO_SUFFIXES, size_and_mode
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json


class _Metadata(TypedDict, total=False):
    K: list[float]
    perFrameIntrinsicCoeffs: list[tuple[float, float, float, float]]
    poses: list[tuple[float, float, float, float, float, float, float]]
    dw: int
    dh: int


@dataclass(frozen=True)
class _Compressed:
    """Bare values under LZFSE."""

    path: Path
    dtype: str
    # Its width over its height.
    aspect: float

    def read(self) -> np.ndarray:
        lzfse = from_extra("phone", "lzfse", self.path)
        with reading(self.path, "LZFSE data", also=(lzfse.error,)):
            values = np.frombuffer(lzfse.decompress(self.path.read_bytes()), self.dtype)
            return values.reshape(round(math.sqrt(len(values) / self.aspect)), -1)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class _Exr:
    path: Path

    def read(self) -> np.ndarray:
        library = from_extra("phone", "OpenEXR", self.path)
        with reading(self.path, "an EXR image", also=(RuntimeError,)):
            low, high = library.File(str(self.path), header_only=True).header()["dataWindow"]
            side = int(max(high - low)) + 1
            limits.require_at_most(side, limits.VIEW_SIDE, "pixels along one side", self.path, "Replace it.")
            channels = library.File(str(self.path), separate_channels=True).channels()
            name = next((name for name in ("R", "Z", "Y") if name in channels), "R")
            return channels[name].pixels.astype(np.float32)

    def __str__(self) -> str:
        return str(self.path)


def recognizes(folder: Path) -> bool:
    if not find(folder, "metadata", "metadata.json"):
        return False
    return bool(find(folder, "rgbd") or files_in(find(folder, "depth"), {".exr"}))


def read(folder: Path) -> Scan:
    def numbered(suffixes: frozenset[str] | set[str], *names: str) -> dict[int, Path]:
        return by_number(files_in(find(folder, *names), suffixes))

    path = find(folder, "metadata", "metadata.json") or folder / "metadata"
    content = read_json(path)
    with reading(path, "Record3D's metadata"):
        metadata = shaped(_Metadata, content)
        intrinsics = checked_intrinsics(np.reshape(metadata["K"], (3, 3)).T, path)
    colors, confidences = numbered(PHOTO_SUFFIXES, "rgbd", "rgb"), numbered({".conf"}, "rgbd")
    depths = numbered({".depth", ".exr"}, "rgbd", "depth")
    if not colors:
        raise MvsegError(f"{folder} has no colour images. Export it again.")
    require_parts(folder, depths, metadata.get("poses"), "Record with the LiDAR camera, and export it as .r3d.")
    table = np.array(metadata["poses"])
    poses = dict(enumerate(poses_from_quaternions(table[:, 4:], table[:, :4]) @ FLIP_YZ))
    cameras = dict(enumerate(metadata.get("perFrameIntrinsicCoeffs", [])))
    width, height = size_and_mode(next(iter(colors.values())))[0]
    aspect = metadata.get("dw", width) / max(1, metadata.get("dh", height))

    def frame(number: int) -> Frame:
        depth, confidence = depths.get(number), confidences.get(number)
        is_exr = depth and depth.suffix.lower() == ".exr"
        return Frame(
            colors[number],
            (_Exr(depth) if is_exr else _Compressed(depth, "<f4", aspect)) if depth else None,
            poses.get(number, NO_POSE),
            confidence=_Compressed(confidence, "u1", aspect) if confidence else None,
            intrinsics=checked_intrinsics(pinhole(*cameras[number]), path) if number in cameras else None,
        )

    return phone_scan(list(map(frame, colors)), intrinsics)
