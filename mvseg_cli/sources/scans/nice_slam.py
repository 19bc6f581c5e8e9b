"""Replica as NICE-SLAM ships it: results/frameN.jpg, results/depthN.png, traj.txt and ../cam_params.json."""

from pathlib import Path

from typing_extensions import TypedDict

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.sources.matrices import checked_intrinsics, read_poses
from mvseg_cli.sources.scans.scan import Scan, frames_with_poses, no_poses
from mvseg_cli.support.errors import reading
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json


class _Camera(TypedDict):
    fx: float
    fy: float
    cx: float
    cy: float
    scale: float


def _results(folder: Path, prefix: str) -> list[Path]:
    paths = files_in(find(folder, "results"), PHOTO_SUFFIXES | DEPTH_SUFFIXES)
    return [path for path in paths if path.name.lower().startswith(prefix)]


def recognizes(folder: Path) -> bool:
    return bool(_results(folder, "frame"))


def read(folder: Path) -> Scan:
    poses = find(folder, "traj.txt")
    if poses is None:
        raise no_poses(folder)
    frames = frames_with_poses(_results(folder, "frame"), _results(folder, "depth"), read_poses(poses), poses)
    scan = Scan(frames, depth_scale=6553.5)
    if path := find(folder, "cam_params.json") or find(folder.parent, "cam_params.json"):
        content = read_json(path)
        with reading(path, "NICE-SLAM's camera"):
            camera = shaped(_Camera, shaped(dict[str, object], content).get("camera", content))
        scan.intrinsics = checked_intrinsics(pinhole(camera["fx"], camera["fy"], camera["cx"], camera["cy"]), path)
        scan.depth_scale = camera["scale"]
    return scan
