"""Folders of colour, depth and labels beside their poses: plain ones, mvseg's export, ScanNet's and Redwood's."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import INSTANCE, SEMANTIC, SOURCE_LAYERS
from mvseg_cli.labels.spaces import ClassList, LabelSpace, read_class_lists
from mvseg_cli.sources.matrices import poses_from_rows, read_intrinsics, read_pose
from mvseg_cli.sources.scans import clocks
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan, frame_number, frames_with_poses, match_files, no_poses
from mvseg_cli.sources.view_table import read_view_table
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, MASK_SUFFIXES, PHOTO_SUFFIXES
from mvseg_cli.support.text import read_json, read_number_rows

COLOR_FOLDERS = ("rgb", "color", "colour", "images", "image")
LABEL_FOLDERS = {layer: (layer,) for layer in SOURCE_LAYERS} | {
    SEMANTIC: (SEMANTIC, "labels", "label", "masks", "annotations", "label-filt"),
    INSTANCE: (INSTANCE, "instances", "instance-filt"),
}
CLASS_FILES = ("classes.csv", "classes.txt", "class_names.txt", "labels.txt", "labels.csv")
_POSE_FILES = ("poses.txt", "poses.csv", "pose.txt", "traj.txt", "trajectory.txt", "groundtruth.txt")
_CAMERA_FILES = ("intrinsics.txt", "K.txt", "camera-intrinsics.txt", "intrinsic.txt", "intrinsics.csv")


def recognizes(folder: Path) -> bool:
    return bool(find(folder, *COLOR_FOLDERS) and find(folder, "depth", "depths"))


def read(folder: Path) -> Scan:
    colors = files_in(find(folder, *COLOR_FOLDERS), PHOTO_SUFFIXES)
    if not colors:
        raise MvsegError(f"{folder} has no colour images. Put them in its rgb, color or images folder.")
    scan = _posed(folder, colors, files_in(find(folder, "depth", "depths"), DEPTH_SUFFIXES))
    _add_cameras(folder, scan, colors)
    class_file = find(folder, *CLASS_FILES)
    lists = read_class_lists(class_file) if class_file else {}
    for layer, names in LABEL_FOLDERS.items():
        if masks := files_in(find(folder, *names), MASK_SUFFIXES):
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
        return Scan(frames_with_poses(colors, depths, np.array(poses), folder))
    if path := find(folder, *_POSE_FILES):
        rows = read_number_rows(path)
        if len(rows[0]) == 8:
            return _timed(colors, depths, rows, path)
        return Scan(frames_with_poses(colors, depths, poses_from_rows(rows, path), path))
    if logs := files_in(folder, {".log"}) or files_in(find(folder, "scene"), {".log"}):
        path = find(logs[0].parent, "trajectory.log") or logs[0]
        if len(logs) > 1 and path.name.lower() != "trajectory.log":
            raise MvsegError(f"{path.parent} has several .log files. Name the one with the poses trajectory.log.")
        rows = [row for row in read_number_rows(path) if len(row) != 3]
        return Scan(frames_with_poses(colors, depths, poses_from_rows(rows, path), path))
    raise no_poses(folder)


def _timed(colors: list[Path], depths: list[Path], rows: list[list[float]], origin: Path) -> Scan:
    """A SLAM trajectory, for images that are named by their timestamps or have one line each."""
    trajectory = clocks.trajectory_from_rows(rows, origin)
    with reading(colors[0].parent, "images named by timestamp", "Name each image by its time in the trajectory."):
        color_times, depth_times = (
            clocks.as_seconds(np.array([float(frame_number(path) or "nan") for path in paths]))
            for paths in (colors, depths)
        )
    same_clock = abs(np.median(color_times) - np.median(trajectory.times)) <= np.ptp(trajectory.times) + 60
    numbered = np.array_equal(color_times % 1, np.zeros(len(colors))) and (trajectory.times % 1).any()
    if len(rows) == len(colors) and (numbered or not same_clock):
        times = clocks.as_seconds(np.array([row[0] for row in rows]))
        partners = match_files(colors, depths)
    elif numbered and color_times.max() < 1e8:
        raise MvsegError(
            f"{origin} has {len(rows)} poses for {len(colors)} images. Name the images by their timestamps."
        )
    else:
        times, partners = (
            color_times,
            [depths[j] if j >= 0 else None for j in clocks.associate(color_times, depth_times)],
        )
    frames = [Frame(color, depth, NO_POSE, time=t) for color, depth, t in zip(colors, partners, times, strict=True)]
    return Scan(frames, trajectory=trajectory)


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
    elif path := find(folder, *_CAMERA_FILES):
        scan.intrinsics = read_intrinsics(path)
    else:
        for path in files_in(folder, {".json"}):
            if isinstance(content := read_json(path), dict) and "intrinsic_matrix" in content:
                scan.intrinsics = read_intrinsics(path)
                return
