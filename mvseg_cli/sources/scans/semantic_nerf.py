"""Replica as Semantic-NeRF ships it: rgb/, depth/, semantic_class/ and traj_w_c.txt."""

from pathlib import Path

from mvseg_cli.geometry.camera import intrinsics_from_hfov
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.sources.matrices import read_intrinsics, read_poses
from mvseg_cli.sources.scans.folders import add_labels
from mvseg_cli.sources.scans.scan import Scan, frames_with_poses
from mvseg_cli.support.files import files_in, find
from mvseg_cli.support.images import DEPTH_SUFFIXES, MASK_SUFFIXES, PHOTO_SUFFIXES, size_and_mode


def recognizes(folder: Path) -> bool:
    return bool(find(folder, "traj_w_c.txt"))


def read(folder: Path) -> Scan:
    poses = find(folder, "traj_w_c.txt") or folder / "traj_w_c.txt"
    colors, depths = files_in(find(folder, "rgb"), PHOTO_SUFFIXES), files_in(find(folder, "depth"), DEPTH_SUFFIXES)
    scan = Scan(frames_with_poses(colors, depths, read_poses(poses), poses))
    if camera := find(folder, "intrinsics.txt", "K.txt"):
        scan.intrinsics = read_intrinsics(camera)
    else:
        scan.intrinsics = intrinsics_from_hfov(size_and_mode(colors[0])[0], 90)
        scan.notes.append("Using Semantic-NeRF's 90 degree camera. For another, pass --intrinsics.")
    masks = [
        p for p in files_in(find(folder, "semantic_class"), MASK_SUFFIXES) if not p.name.lower().startswith("vis_")
    ]
    if masks:
        add_labels(scan, SEMANTIC, colors, masks, read_class_list("replica"))
    return scan
