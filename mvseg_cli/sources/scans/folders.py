"""Folders of colour, depth and labels beside their poses: plain ones, mvseg's export, ScanNet's and Redwood's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.class_lists import ClassList, read_class_lists
from mvseg_cli.labels.layers import INSTANCE, SEMANTIC, SOURCE_LAYERS
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks.places import CLASS_FILES, COLOR_FOLDERS
from mvseg_cli.sources.matrices import poses_from_rows, read_intrinsics, read_pose
from mvseg_cli.sources.scans.pose_files import POSE_FILES, read_posed_frames
from mvseg_cli.sources.scans.scan import NO_POSE, Scan, frame_number, frames_with_poses, match_files, no_poses
from mvseg_cli.sources.view_table import read_view_table
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, MASK_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.text import read_json, read_number_rows

_OWN_LAYERS: dict[str, tuple[str, ...]] = {layer: (layer,) for layer in SOURCE_LAYERS if layer != SEMANTIC}
_OWN_LAYERS[INSTANCE] = (INSTANCE, "instances", "instance-filt")
CAMERA_FILES = ("intrinsics.txt", "K.txt", "camera-intrinsics.txt", "intrinsic.txt", "intrinsics.csv")


def recognizes(folder: Path) -> bool:
    return bool(find(folder, *COLOR_FOLDERS) and find(folder, "depth", "depths"))


def has_poses(folder: Path) -> bool:
    return bool(find(folder, "pose", "poses", *POSE_FILES) or files_in(folder, {".log"}))


def is_whole(folder: Path) -> bool:
    """Then it is read as plain folders, whatever other format's files lie beside them."""
    return recognizes(folder) and has_poses(folder)


def read(folder: Path) -> Scan:
    colors = files_in(find(folder, *COLOR_FOLDERS), PHOTO_SUFFIXES)
    if not colors:
        raise MvsegError(f"{folder} has no colour images. Put them in its rgb, color or images folder.")
    scan = _posed(folder, colors, files_in(find(folder, "depth", "depths"), DEPTH_SUFFIXES))
    _add_cameras(folder, scan, colors)
    scan.mask_folder = folder
    layers = {layer: files_in(find(folder, *names), MASK_SUFFIXES) for layer, names in _OWN_LAYERS.items()}
    class_file = find(folder, *CLASS_FILES)
    lists = read_class_lists(class_file) if class_file and any(layers.values()) else {}
    for layer, masks in layers.items():
        if masks:
            add_labels(scan, layer, colors, masks, lists.get(layer) or ClassList(LabelSpace(), folder))
    if table := find(folder, "views.csv"):
        listed = read_view_table(table)
        for index, color in enumerate(colors):
            number = frame_number(color) or ""
            if number.isdecimal() and int(number) in listed:
                source, split = listed[int(number)]
                scan.frames[index] = replace(scan.frames[index], source=source, split=split)
    return scan


def add_labels(scan: Scan, layer: str, colors: list[Path], masks: list[Path], class_list: ClassList) -> None:
    scan.class_lists[layer] = class_list
    for frame, mask in zip(scan.frames, match_files(colors, masks, complete=False), strict=True):
        if mask:
            frame.labels[layer] = mask


def _posed(folder: Path, colors: list[Path], depths: list[Path]) -> Scan:
    if pose_files := files_in(find(folder, "pose", "poses"), {".txt", ".csv"}):
        poses = [read_pose(path) if path else NO_POSE for path in match_files(colors, pose_files)]
        has_quaternions = len(read_number_rows(pose_files[0])[0]) == 7
        return Scan(frames_with_poses(colors, depths, np.array(poses), folder), has_quaternions=has_quaternions)
    if path := find(folder, *POSE_FILES):
        return read_posed_frames(colors, depths, path)
    if logs := files_in(folder, {".log"}) or files_in(find(folder, "scene"), {".log"}):
        path = find(logs[0].parent, "trajectory.log") or logs[0]
        if len(logs) > 1 and path.name.lower() != "trajectory.log":
            raise MvsegError(f"{path.parent} has several .log files. Name the one with the poses trajectory.log.")
        rows = [row for row in read_number_rows(path) if len(row) != 3]
        return Scan(frames_with_poses(colors, depths, poses_from_rows(rows, path), path))
    raise no_poses(folder)


def _add_cameras(folder: Path, scan: Scan, colors: list[Path]) -> None:
    cameras = find(folder, "intrinsics", "intrinsic")
    if color_camera := find(cameras, "intrinsic_color.txt"):
        scan.intrinsics = read_intrinsics(color_camera)
        if depth_camera := find(cameras, "intrinsic_depth.txt"):
            scan.depth_intrinsics = read_intrinsics(depth_camera)
    elif per_frame := files_in(cameras, {".txt"}):
        if len(per_frame) == 1:
            scan.intrinsics = read_intrinsics(per_frame[0])
            return
        matched = match_files(colors, per_frame)
        scan.frames = [
            replace(f, intrinsics=read_intrinsics(p)) if p else f for f, p in zip(scan.frames, matched, strict=True)
        ]
    elif path := find(folder, *CAMERA_FILES):
        scan.intrinsics = read_intrinsics(path)
    else:
        for path in files_in(folder, {".json"}):
            if isinstance(content := read_json(path), dict) and "intrinsic_matrix" in content:
                scan.intrinsics = read_intrinsics(path)
                return
