"""Importing a posed RGB-D scan."""

import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import is_rigid, orthonormalized, pinhole
from mvseg_cli.labels.layers import REMAPPINGS, SEMANTIC, SOURCE_LAYERS
from mvseg_cli.labels.spaces import ClassList, LabelSpace, read_class_list
from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources.matrices import read_pose
from mvseg_cli.sources.palettes import require_shared_palette
from mvseg_cli.sources.scans import FORMATS
from mvseg_cli.sources.scans.check import Reading, Verdict, check_geometry
from mvseg_cli.sources.scans.clocks import poses_at
from mvseg_cli.sources.scans.color import find_registration, registered
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.scan import NO_POSE, Frame, Scan
from mvseg_cli.stages.scenes import fill
from mvseg_cli.stages.split import ViewList
from mvseg_cli.stages.views import Plan, read_through, settings_identity, store_views, stored_views
from mvseg_cli.store.identity import distinct
from mvseg_cli.store.records import Framing, ViewsRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.images import content_of, read_depth

_COLOR_BYTES_PER_PIXEL, _DEPTH_BYTES_PER_PIXEL = 2.5, 0.4


class ScanImport:
    """Reads the scan's index and checks its geometry on construction, before anything is stored."""

    def __init__(self, folder: Path, kind: str, settings: ImportSettings) -> None:
        self.folder, self.settings = folder, settings
        scan = _with_settings(FORMATS[kind].read(folder), settings, folder)
        for note in scan.notes:
            say(note)
        limits.require_at_most(len(scan.frames) / settings.every, limits.VIEWS, "frames", folder, "Pass --every.")
        mount = read_pose(Path(settings.mount)) if settings.mount else np.eye(4)
        if not is_rigid(mount):
            raise MvsegError(f"{settings.mount} is not a rotation and a translation. Give a 4x4 matrix, row by row.")
        frames = [replace(f, pose=orthonormalized(f.pose) if is_rigid(f.pose) else NO_POSE) for f in scan.frames]
        usable = [frame for frame in frames if frame.depth and frame.pose is not NO_POSE]
        if not usable:
            raise MvsegError(
                f"No frame in {folder} has both depth and a usable pose. A pose is a 4x4 rotation and translation, row "
                "by row; with timestamps, check --time-offset."
            )
        self.reader = FrameReader.of(scan, settings.distortion, bool(settings.color_intrinsics))
        reading = Reading(scan.depth_scale, settings.invert_poses, settings.axes, settings.pose_scale)
        if settings.check:
            _report(folder, check_geometry(self.reader, usable, mount, reading), reading)
        poses = reading.world_from_camera(np.array([frame.pose for frame in frames]), orthonormalized(mount))
        self._stated = [
            replace(frame, pose=pose, source=frame.source or _source_name(frame, folder))
            for frame, pose in zip(frames, poses, strict=True)
        ]
        self._kept = [i for i, frame in enumerate(frames) if i % settings.every == 0 or _is_labelled(frame)]
        self.frames = [self._stated[index] for index in self._kept]
        if settings.every > 1 and len(self.frames) == len(frames) > 1:
            say("Every frame has labels, and labelled frames are always kept, so --every drops none.")
        self._registration = find_registration(self.reader, self._stated, settings, folder)

    def store(self, workspace: Workspace, scene: Scene, command: list[str]) -> None:
        frames, reader, scan = self.frames, self.reader, self.reader.scan
        images = [[frame.color, *filter(None, [frame.depth]), *frame.labels.values()] for frame in frames]
        images_fingerprint, pictures = read_through(workspace, images)
        turned = {view: tag for view, (_, tag) in enumerate(pictures) if tag != 1}
        drawn_turned = {view: tag for view, tag in turned.items() if self.settings.exif and _is_labelled(frames[view])}
        spaces = {layer: class_list.space for layer, class_list in scan.class_lists.items()}
        record = ViewsRecord(
            fingerprint=fingerprint(
                settings_identity(scene, self.settings, "mount", "classes", "format", *_given_files(self.settings)),
                images_fingerprint,
                [(frame.pose, frame.intrinsics, frame.source) for frame in frames],
                (scan.intrinsics, scan.depth_intrinsics, scan.depth_scale, spaces),
                *drawn_turned.items(),
                *self._registration_identity(),
            ),
            rows=len(frames),
            command=command,
            settings=settings_identity(scene, self.settings),
            framing=Framing(lens=self.settings.distortion),
            original_size=reader.color_size if scan.depth_intrinsics is None else None,
            turned=turned,
        )
        # Another processor may fit slightly other values, and all of a scene's files must have the same.
        old = stored_views(scene)
        registration = (old.registration if old and old.is_same_as(record) else None) or self._registration
        if registration or self.settings.check:
            record.registration = registration
        stated_poses, moved = np.array([frame.pose for frame in frames]), registered(self._stated, registration)
        frames = [replace(moved[i], label_orientation=drawn_turned.get(view, 1)) for view, i in enumerate(self._kept)]
        reader = replace(reader, registration=registration)
        view_list = ViewList([frame.source for frame in frames], np.array([frame.pose for frame in frames]))
        ids, splits = distinct(own for own, _ in pictures), [frame.split for frame in frames]
        plan = Plan(str(self.folder), record, reader.size, spaces, ids, view_list, splits, stated_poses)

        def write(views: Views, layers: dict[str, Layer], missing: list[int]) -> None:
            count = sum(len(views.rows(file)) for file in missing)
            workspace.announce_space(f"{scene.name}: {count:,} frames", count * self._bytes_per_frame())

            def task(file: int) -> partial[None]:
                return partial(_import_file, reader, views, layers, file, [frames[i] for i in views.rows(file)])

            fill(workspace, views, missing, task, f"{scene.name}: importing")

        store_views(scene, plan, self.settings, write)

    def _registration_identity(self) -> list[object]:
        """Nothing for a scan that lines up, so that it stays current with what an earlier version stored."""
        if not self._registration:
            return []
        matrix = self.settings.color_from_depth
        return [round(self._registration.lag), read_pose(Path(matrix)) if matrix else None]

    def _bytes_per_frame(self) -> float:
        pixels, first = math.prod(self.reader.size), content_of(self.frames[0].color)
        kept_as_it_is = isinstance(first, bytes) and self.reader.color_size == self.reader.size
        return (len(first) if kept_as_it_is else _COLOR_BYTES_PER_PIXEL * pixels) + _DEPTH_BYTES_PER_PIXEL * pixels


def _given_files(settings: ImportSettings) -> list[str]:
    return ["color_from_depth"] if settings.color_from_depth else []


def _source_name(frame: Frame, folder: Path) -> str:
    if isinstance(frame.color, Path):
        return Path(os.path.relpath(frame.color, folder)).as_posix()
    return str(frame.color)


def _is_labelled(frame: Frame) -> bool:
    """By people or by the source, and not by a program."""
    meanings = [SOURCE_LAYERS[layer] for layer in frame.labels]
    return any(subject in REMAPPINGS and role != "derived" for subject, role in meanings)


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
        if not np.array_equal(np.asarray(scan.intrinsics), pinhole(*settings.intrinsics)):
            scan.color_camera = None
        scan.intrinsics = pinhole(*settings.intrinsics)
        scan.depth_intrinsics, scan.calibrated_size, scan.notes = None, None, []
        scan.frames = [replace(frame, intrinsics=None) for frame in scan.frames]
    if scan.trajectory:
        poses = poses_at(scan.trajectory, np.array([frame.time for frame in scan.frames]) + settings.time_offset)
        scan.frames = [replace(frame, pose=pose) for frame, pose in zip(scan.frames, poses, strict=True)]
    elif settings.time_offset:
        raise MvsegError(f"{folder} has no timestamped trajectory for --time-offset to shift. Leave it out.")
    if settings.classes and SEMANTIC in scan.class_lists:
        scan.class_lists[SEMANTIC] = read_class_list(settings.classes)
    if SEMANTIC in scan.class_lists:
        scan.class_lists[SEMANTIC] = scan.class_lists[SEMANTIC].shifted(settings.id_offset)
    for layer, class_list in scan.class_lists.items():
        require_shared_palette(frame.labels[layer] for frame in scan.frames if layer in frame.labels)
        if not class_list.space.classes and SOURCE_LAYERS[layer].subject in REMAPPINGS:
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
