"""RTAB-Map's exports: rgb/, depth/, calib/ and poses.txt, each perhaps with the database's name in front."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from typing_extensions import TypedDict

from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans.folders import CAMERA_FILES
from mvseg_cli.sources.scans.pose_files import POSE_FILES, read_posed_frames
from mvseg_cli.sources.scans.scan import Scan, match_files, require_parts
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import files_in, find, folders_in
from mvseg_cli.support.images import DEPTH_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_text

_YAML = {".yaml", ".yml"}


class _Matrix(TypedDict):
    data: list[float]


class _Calibration(TypedDict, total=False):
    camera_matrix: _Matrix
    projection_matrix: _Matrix
    # From the camera to the robot's base.
    local_transform: _Matrix


def _prefixes(folder: Path) -> list[str]:
    names = [child.name[:-3] for child in folders_in(folder) if re.fullmatch("(.*_)?rgb", child.name.lower())]
    return [name for name in names if files_in(find(folder, f"{name}calib", f"{name}calibration"), _YAML)]


def recognizes(folder: Path) -> bool:
    return any(prefix or not find(folder, *CAMERA_FILES) for prefix in _prefixes(folder))


def read(folder: Path) -> Scan:
    prefix, *others = _prefixes(folder)
    if others:
        raise MvsegError(f"{folder} holds the exports {prefix}rgb and {others[0]}rgb. Give each a folder of its own.")
    colors = files_in(find(folder, f"{prefix}rgb"), PHOTO_SUFFIXES)
    depths = files_in(find(folder, f"{prefix}depth"), DEPTH_SUFFIXES)
    texts = [path for path in files_in(folder, {".txt"}) if path.name.lower().endswith("camera_poses.txt")]
    camera_poses = find(folder, f"{prefix}camera_poses.txt") or next(iter(texts), None)
    poses = camera_poses or find(folder, f"{prefix}poses.txt", *POSE_FILES, "rtabmap_poses.txt")
    require_parts(folder, depths, poses, "Export it with `rtabmap-export --images_id --poses_camera DATABASE`.")
    assert poses
    if not colors:
        raise MvsegError(f"{folder / prefix}rgb holds no images. Export it again.")
    scan = read_posed_frames(colors, depths, poses)
    calibrations = files_in(find(folder, f"{prefix}calib", f"{prefix}calibration"), _YAML)
    scan.intrinsics, mount = _read_calibration(calibrations[0])
    own_cameras = match_files(colors, calibrations if len(calibrations) > 1 else [])
    confidences = match_files(colors, files_in(find(folder, f"{prefix}confidence"), {".png"}))
    scan.frames = [
        replace(frame, intrinsics=_read_calibration(camera)[0] if camera else None, confidence=confidence)
        for frame, camera, confidence in zip(scan.frames, own_cameras, confidences, strict=True)
    ]
    return replace(
        scan, likely_mount=None if camera_poses else mount, keeps_originals=True, is_registered=True, mask_folder=folder
    )


def _read_calibration(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    # OpenCV's first line is no YAML.
    text = re.sub("^%YAML.*", "", read_text(path))
    with reading(path, "a camera's calibration", also=(yaml.YAMLError,)):
        content = shaped(_Calibration, yaml.load(text, yaml.BaseLoader))
        # Its images are rectified, which is what the projection matrix is for.
        projection = content["projection_matrix"]["data"] if "projection_matrix" in content else []
        intrinsics = np.reshape(projection if any(projection) else content["camera_matrix"]["data"], (3, -1))[:, :3]
        mount = None
        if "local_transform" in content:
            mount = np.reshape([*content["local_transform"]["data"], 0, 0, 0, 1], (4, 4))
        return checked_intrinsics(intrinsics.reshape(3, 3), path), mount
