"""Importing a posed RGB-D scan."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import is_rigid, orthonormalized, pinhole
from mvseg_cli.labels.spaces import ClassList, LabelSpace, read_class_list
from mvseg_cli.sources.matrices import read_pose
from mvseg_cli.sources.scans import FORMATS
from mvseg_cli.sources.scans.check import Reading, Verdict, check_geometry
from mvseg_cli.sources.scans.clocks import poses_at
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan
from mvseg_cli.stages.import_settings import ImportSettings
from mvseg_cli.stages.scenes import fill
from mvseg_cli.stages.views import Plan, files_fingerprint, store_views
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import read_depth
from mvseg_cli.support.settings import fingerprint

_UNNAMED_LAYERS = ("instance", "regions")


class ScanImport:
    """Reads the scan's index and checks its geometry on construction, before anything is stored."""

    def __init__(self, folder: Path, kind: str, settings: ImportSettings, check: bool) -> None:
        self.folder, self.settings = folder, settings
        scan = _with_settings(FORMATS[kind].read(folder), settings, folder)
        for note in scan.notes:
            say(note)
        limits.require_at_most(len(scan.frames) / settings.every, limits.VIEWS, "frames", folder, "Pass --every.")
        mount = read_pose(settings.mount) if settings.mount else np.eye(4)
        if not is_rigid(mount):
            raise MvsegError(f"{settings.mount} is not a rotation and a translation. Give a 4x4 matrix, row by row.")
        frames = [replace(f, pose=orthonormalized(f.pose) if is_rigid(f.pose) else NO_POSE) for f in scan.frames]
        usable = [frame for frame in frames if frame.depth and frame.pose is not NO_POSE]
        if not usable:
            raise MvsegError(
                f"No frame in {folder} has both depth and a usable pose. A pose is a 4x4 rotation and translation, row "
                "by row; with timestamps, check --time-offset."
            )
        self.reader = FrameReader.of(scan, settings.distortion)
        reading = Reading(scan.depth_scale, settings.invert_poses, settings.axes, settings.pose_scale)
        if check:
            _report(folder, check_geometry(self.reader, usable, mount, reading), reading)
        poses = reading.world_from_camera(np.array([frame.pose for frame in frames]), orthonormalized(mount))
        self.frames = [
            replace(frame, pose=pose, source=frame.source or Path(os.path.relpath(frame.color, folder)).as_posix())
            for index, (frame, pose) in enumerate(zip(frames, poses, strict=True))
            if index % settings.every == 0 or frame.labels.keys() & {"semantic", "material", "given"}
        ]
        if settings.every > 1 and len(self.frames) == len(frames) > 1:
            say("Every frame has labels, and labelled frames are always kept, so --every drops none.")

    def store(self, workspace: Workspace, scene: Scene, command: list[str], overwrite: bool) -> int:
        frames, reader, scan = self.frames, self.reader, self.reader.scan
        files = [[frame.color, *filter(None, [frame.depth]), *frame.labels.values()] for frame in frames]
        spaces = {layer: class_list.space for layer, class_list in scan.class_lists.items()}
        identity = fingerprint(
            self.settings.model_copy(update={"mount": None, "classes": None, "format": None}),
            files_fingerprint(workspace, files),
            [(frame.pose, frame.intrinsics, frame.source) for frame in frames],
            (scan.intrinsics, scan.depth_intrinsics, scan.depth_scale, spaces),
        )
        plan = Plan(
            str(self.folder),
            identity,
            command,
            self.settings,
            len(frames),
            reader.size,
            spaces,
            [f.split for f in frames],
        )

        def write(views: Views, layers: dict[str, Layer], missing: list[int]) -> None:
            count = sum(len(views.rows(file)) for file in missing)
            color_bytes = (
                frames[0].color.stat().st_size if reader.color_size == reader.size else 2.5 * np.prod(reader.size)
            )
            workspace.announce_space(
                f"{scene.name}: {count:,} frames", count * (color_bytes + 0.4 * np.prod(reader.size))
            )
            fill(
                workspace,
                views,
                missing,
                lambda f: partial(_import_file, reader, views, layers, f, [frames[i] for i in views.rows(f)]),
                f"{scene.name}: importing",
            )

        written = store_views(scene, plan, overwrite, write)
        cameras = scene.cameras
        no_pose, no_depth = np.count_nonzero(~cameras.has_pose), np.count_nonzero(cameras.has_pose & ~cameras.usable)
        if no_pose or no_depth:
            say(
                f"{scene.name}: {no_pose:,} frames have no usable pose and {no_depth:,} too little depth; "
                "they will not be paired."
            )
        return written


def _with_settings(scan: Scan, settings: ImportSettings, folder: Path) -> Scan:
    first_depth = next((frame.depth for frame in scan.frames if frame.depth), None)
    if first_depth is None:
        raise MvsegError(f"{folder} has no depth image for any colour image. Check that the download is complete.")
    depth_type = read_depth(first_depth).dtype
    if depth_type == np.uint8 and not settings.depth_scale:
        raise MvsegError(
            f"{first_depth} has 8 bits, too few for depth. Save 16-bit millimetres, or pass --depth-scale."
        )
    scan.depth_scale = settings.depth_scale or (1.0 if depth_type.kind == "f" else scan.depth_scale)
    if not scan.depth_scale > 0:
        raise MvsegError(f"{folder} gives its depth scale as {scan.depth_scale}. Pass --depth-scale.")
    scan.max_depth, scan.size = settings.max_depth or scan.max_depth, settings.size or scan.size
    if settings.intrinsics:
        scan.intrinsics, scan.depth_intrinsics, scan.calibrated_size, scan.notes = (
            pinhole(*settings.intrinsics),
            None,
            None,
            [],
        )
        scan.frames = [replace(frame, intrinsics=None) for frame in scan.frames]
    if scan.trajectory:
        poses = poses_at(scan.trajectory, np.array([frame.time for frame in scan.frames]) + settings.time_offset)
        scan.frames = [replace(frame, pose=pose) for frame, pose in zip(scan.frames, poses, strict=True)]
    elif settings.time_offset:
        raise MvsegError(f"{folder} has no timestamped trajectory for --time-offset to shift. Leave it out.")
    if settings.classes and "semantic" in scan.class_lists:
        scan.class_lists["semantic"] = read_class_list(settings.classes)
    for layer, class_list in scan.class_lists.items():
        if not class_list.space.classes and layer not in _UNNAMED_LAYERS:
            scan.class_lists[layer] = _numbered_classes(scan, layer, folder)
    return scan


def _numbered_classes(scan: Scan, layer: str, folder: Path) -> ClassList:
    say(
        f"{folder} has no class list for its {layer} labels, so they go by number. classes.csv or --classes names them."
    )
    found = {
        int(i)
        for f in scan.frames
        if layer in f.labels
        for i in np.flatnonzero(np.bincount(scan.read_labels(f.labels[layer]).ravel()))
    }
    return ClassList(LabelSpace(classes={i: f"class {i}" for i in sorted(found - {0})}), folder)


def _report(folder: Path, verdict: Verdict, reading: Reading) -> None:
    agreement = verdict.agreement
    depth = f"median depth {verdict.median_depth:.4g} m"
    if not agreement.pairs:
        found = f"no two overlapping frames are far enough apart to compare; {depth}"
    elif not np.isfinite(agreement.residual_metres):
        found = f"frames that should overlap do not; {depth}"
    else:
        found = f"{agreement.share:.0%} of overlapping pixels agree over {agreement.pairs} pairs, median residual "
        found += f"{agreement.residual_metres * 1000:.0f} mm; {depth}"
    if verdict.passed:
        say(f"Geometry check: {found}.")
        return
    if verdict.better:
        better, result = verdict.better
        cure = (
            f"Import it with {better.options_from(reading)}"
            + f": then {result.share:.0%} agree" * bool(result.pairs)
            + "."
        )
    else:
        cure = (
            "No usual mistake explains it. Check the intrinsics and the depth unit, and for a robot log its mount and "
        )
        cure += "clock offset. --no-check imports it as it is."
    raise MvsegError(f"{folder} fails the geometry check: {found}. {cure}")


def _import_file(reader: FrameReader, views: Views, layers: dict[str, Layer], file: int, frames: list[Frame]) -> None:
    views.write(file, map(reader.view, frames), layers)
