"""Importing a posed RGB-D scan."""

import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import is_rigid, orthonormalized
from mvseg_cli.labels.layers import REMAPPINGS, SOURCE_LAYERS
from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources.matrices import as_rigid, read_pose
from mvseg_cli.sources.scans.check import check_geometry, evidence_of
from mvseg_cli.sources.scans.color import find_registration, registered
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.labels import add_masks
from mvseg_cli.sources.scans.options import read_scan, with_settings
from mvseg_cli.sources.scans.reading import Reading
from mvseg_cli.sources.scans.scan import Frame
from mvseg_cli.sources.scans.upright import turned_view, upright_turn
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
from mvseg_cli.support.images import content_of, turned_size

_COLOR_BYTES_PER_PIXEL, _DEPTH_BYTES_PER_PIXEL, _JPEG_BYTES_PER_PIXEL = 2.5, 0.4, 0.25


class ScanImport:
    """Reads the scan's index and checks its geometry on construction, before anything is stored."""

    def __init__(self, folder: Path, kind: str, settings: ImportSettings, origin: Path) -> None:
        """`origin` is what the user named: the folder, or the archive that it was unpacked from."""
        self.origin, self.settings = origin, settings
        scan, mirrored = with_settings(read_scan(folder, kind, settings), settings, folder)
        self._spaces = add_masks(scan, folder, settings.classes, settings.id_offset)
        for note in scan.notes:
            say(note)
        limits.require_at_most(len(scan.frames) / settings.every, limits.VIEWS, "frames", folder, "Pass --every.")
        rigid = as_rigid(np.array([frame.pose for frame in scan.frames]))
        frames = [replace(frame, pose=pose) for frame, pose in zip(scan.frames, rigid, strict=True)]
        usable = [frame for frame in frames if frame.depth and np.isfinite(frame.pose).all()]
        if not usable:
            raise MvsegError(
                f"No frame in {folder} has both depth and a usable pose. A pose is a 4x4 rotation and translation; "
                "with timestamps, check --time-offset."
            )
        self.reader = FrameReader.of(scan, bool(settings.color_intrinsics))
        options = {name: getattr(settings, name) for name in ("invert_poses", "axes", "pose_scale", "quaternion")}
        reading = Reading(scan.depth_scale, **options, ray_depth=settings.ray_depth, mirrored=mirrored)
        mount = self._mount(usable, reading)
        if settings.check:
            check_geometry(self.reader, usable, mount, reading, folder)
        poses = reading.world_from_camera(rigid, mount)
        self._turn = settings.turn or 0
        if settings.turn is None and scan.is_level:
            self._turn = upright_turn(poses)
        if settings.size:
            self.reader = replace(self.reader, size=turned_size(settings.size, self._turn))
        self._stated = [
            replace(frame, pose=pose, source=frame.source or _source_name(frame, folder))
            for frame, pose in zip(frames, poses, strict=True)
        ]
        self._kept = [i for i, frame in enumerate(frames) if i % settings.every == 0 or _is_labelled(frame)]
        self.frames = [self._stated[index] for index in self._kept]
        if settings.every > 1 and len(self.frames) == len(frames) > 1:
            say("Every frame has labels, and labelled frames are always kept, so --every drops none.")
        self._registration = find_registration(self.reader, self._stated, settings, folder)

    def _mount(self, frames: list[Frame], reading: Reading) -> np.ndarray:
        if self.settings.mount:
            mount = read_pose(Path(self.settings.mount))
            if not is_rigid(mount):
                raise MvsegError(
                    f"{self.settings.mount} is not a rotation and a translation. Give a 4x4 matrix, row by row."
                )
            return orthonormalized(mount)
        likely = self.reader.scan.likely_mount
        if likely is None or not is_rigid(likely):
            return np.eye(4)
        mounts = orthonormalized(likely), np.eye(4)
        return max(mounts, key=lambda own: evidence_of(self.reader, frames, own).measure(reading).closeness)

    def store(self, workspace: Workspace, scene: Scene, command: list[str]) -> None:
        frames, reader, scan = self.frames, self.reader, self.reader.scan
        images = [
            [frame.color, *filter(None, [frame.depth, frame.confidence]), *(m.content for m in frame.masks.values())]
            for frame in frames
        ]
        images_fingerprint, pictures = read_through(workspace, images)
        turned = {view: tag for view, (_, tag) in enumerate(pictures) if tag != 1}
        drawn_turned = {view: tag for view, tag in turned.items() if self.settings.exif and _is_labelled(frames[view])}
        spaces = self._spaces
        record = ViewsRecord(
            fingerprint=fingerprint(
                settings_identity(scene, self.settings, "mount", "classes", "format", *_given_files(self.settings)),
                images_fingerprint,
                [(frame.pose, frame.intrinsics, frame.source) for frame in frames],
                (scan.intrinsics, scan.depth_intrinsics, scan.depth_scale, spaces),
                *drawn_turned.items(),
                *self._registration_identity(),
                *[scan.distortion, scan.depth_distortion] * (scan.distortion != self.settings.distortion),
                *filter(None, [self._turn]),
            ),
            rows=len(frames),
            command=command,
            settings=settings_identity(scene, self.settings),
            framing=Framing(lens=scan.distortion, turn=self._turn),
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
        if old and old.is_same_as(record):
            reader = replace(reader, size=turned_size(scene.size, self._turn))
        view_list = ViewList([frame.source for frame in frames], np.array([frame.pose for frame in frames]))
        ids, splits = distinct(own for own, _ in pictures), [frame.split for frame in frames]
        size = turned_size(reader.size, self._turn)
        plan = Plan(str(self.origin), record, size, spaces, ids, view_list, splits, stated_poses)

        def write(views: Views, layers: dict[str, Layer], missing: list[int]) -> None:
            count = sum(len(views.rows(file)) for file in missing)
            workspace.announce_space(f"{scene.name}: {count:,} frames", count * self._bytes_per_frame())

            def task(file: int) -> partial[None]:
                return partial(
                    _import_file, reader, self._turn, views, layers, file, [frames[i] for i in views.rows(file)]
                )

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
        file_bytes = (
            len(first) if isinstance(first, bytes) else _JPEG_BYTES_PER_PIXEL * math.prod(self.reader.color_size)
        )
        color = file_bytes if kept_as_it_is else _COLOR_BYTES_PER_PIXEL * pixels
        return color + file_bytes * self.reader.keeps_originals + _DEPTH_BYTES_PER_PIXEL * pixels


def _given_files(settings: ImportSettings) -> list[str]:
    return ["color_from_depth"] if settings.color_from_depth else []


def _source_name(frame: Frame, folder: Path) -> str:
    if isinstance(frame.color, Path):
        return Path(os.path.relpath(frame.color, folder)).as_posix()
    return str(frame.color)


def _is_labelled(frame: Frame) -> bool:
    """By people or by the source, and not by a program."""
    meanings = [SOURCE_LAYERS[layer] for layer in frame.masks]
    return any(subject in REMAPPINGS and role != "derived" for subject, role in meanings)


def _import_file(
    reader: FrameReader, turn: int, views: Views, layers: dict[str, Layer], file: int, frames: list[Frame]
) -> None:
    views.write(file, (turned_view(reader.view(frame), turn) for frame in frames), layers)
