"""Reading a scan with the user's options in place of what its files say."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources.matrices import checked_intrinsics
from mvseg_cli.sources.scans import FORMATS, bag
from mvseg_cli.sources.scans.scan import Scan, require_parts
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import read_depth


def read_scan(path: Path, kind: str, settings: ImportSettings) -> Scan:
    topics = {name: getattr(settings, name) for name in bag.SETTINGS if getattr(settings, name)}
    if topics and FORMATS[kind] is not bag:
        raise MvsegError(f"{path} is no bag, so --{next(iter(topics)).replace('_', '-')} does not apply. Leave it out.")
    return FORMATS[kind].read(path, **topics)


def with_settings(scan: Scan, settings: ImportSettings, folder: Path) -> tuple[Scan, bool]:
    """The scan with every fy positive, and whether it was negative."""
    first_depth = next((frame.depth for frame in scan.frames if frame.depth), None)
    require_parts(folder, first_depth, True, "Check that each colour image has a depth image of its name or time.")
    assert first_depth
    depth_type = read_depth(first_depth).dtype
    if depth_type == np.uint8 and not settings.depth_scale:
        raise MvsegError(
            f"{first_depth} has 8 bits, too few for depth. Save 16-bit millimetres, or pass --depth-scale."
        )
    scan.depth_scale = settings.depth_scale or (1.0 if depth_type.kind == "f" else scan.depth_scale)
    if not 0 < scan.depth_scale < np.inf:
        raise MvsegError(f"{folder} gives its depth scale as {scan.depth_scale}. Pass --depth-scale.")
    scan.max_depth, scan.size = settings.max_depth or scan.max_depth, settings.size or scan.size
    scan.ray_depth = settings.ray_depth
    if settings.distortion:
        scan.distortion, scan.depth_distortion = settings.distortion, None
    if settings.intrinsics:
        if not np.array_equal(np.asarray(scan.intrinsics), pinhole(*settings.intrinsics)):
            scan.color_camera = None
        scan.intrinsics = checked_intrinsics(pinhole(*settings.intrinsics), "--intrinsics")
        scan.depth_intrinsics, scan.calibrated_size, scan.notes = None, None, []
        scan.frames = [replace(frame, intrinsics=None) for frame in scan.frames]
    if scan.trajectory:
        poses = scan.trajectory(np.array([frame.time for frame in scan.frames]) + settings.time_offset)
        scan.frames = [replace(frame, pose=pose) for frame, pose in zip(scan.frames, poses, strict=True)]
    elif settings.time_offset:
        raise MvsegError(f"{folder} has no timestamped trajectory for --time-offset to shift. Leave it out.")
    cameras = [scan.intrinsics, scan.depth_intrinsics, *(frame.intrinsics for frame in scan.frames)]
    mirrored = [camera for camera in cameras if camera is not None and camera[1, 1] < 0]
    for camera in mirrored:
        camera[1, 1] = abs(camera[1, 1])
    return scan, bool(mirrored)
