"""Making a scan's colour and depth line up: by the user's calibration, the format's, or one that is fitted."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import is_rigid, orthonormalized, pinhole
from mvseg_cli.geometry.color_evidence import Frames
from mvseg_cli.geometry.color_fit import ColorVerdict, Part, fit_color
from mvseg_cli.geometry.registration import Registration, camera_steps
from mvseg_cli.settings.data import ImportSettings
from mvseg_cli.sources.matrices import read_pose
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.scan import NO_POSE, Frame
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError

_FURTHEST_METRES = 0.5


def find_registration(
    reader: FrameReader, frames: Sequence[Frame], settings: ImportSettings, folder: Path
) -> Registration:
    """`frames` are all of the scan's, in order, with the depth camera's poses."""
    stated = reader.color_camera(next(frame for frame in frames if frame.depth))
    start, given = _calibration(reader, stated, settings)
    if not settings.check:
        return start
    poses = _depth_poses(frames)
    scan = Frames(reader.size, poses, lambda i: reader.color(frames[i]), lambda i: reader.depth(frames[i]))
    verdict = fit_color(scan, start, given, reader.scan.is_registered)
    if verdict.contradicted:
        raise MvsegError(
            f"{folder} fails the colour check: its frames clearly disagree with the colour camera that you gave. "
            "Leave out --color-intrinsics and --color-from-depth to have it fitted, or pass --no-check to keep it."
        )
    if verdict.unrelated:
        raise MvsegError(
            f"{folder} fails the colour check: a point that two depth images share has unrelated colours in them, and "
            "no focal length, offset or lag explains it. Check that each colour image goes with its depth image, and "
            "that neither is mirrored or turned. --no-check imports it as it is."
        )
    if verdict.before is None:
        say("Colour check: too few overlapping frames with enough contrast to compare.")
    if verdict.registration:
        say(f"Colour check: {describe_fault(verdict, stated)} Depth was moved to line up with colour.")
    elif verdict.before is not None:
        say("Colour check: colour and depth line up.")
    return verdict.registration


def describe_fault(verdict: ColorVerdict, stated: np.ndarray) -> str:
    registration, faults = verdict.registration, []
    true = registration.intrinsics(stated)
    if abs(true[0, 0] - stated[0, 0]) >= 0.5:
        faults.append(f"has a focal length of {true[0, 0]:.0f}, not {stated[0, 0]:.0f}")
    if (pixels := np.linalg.norm(true[:2, 2] - stated[:2, 2])) >= 0.5:
        faults.append(f"has its centre {pixels:.0f} px away")
    if (metres := np.linalg.norm(registration.matrix()[:3, 3])) >= 0.0005:
        faults.append(f"sits {100 * metres:.1f} cm from the depth camera")
    if registration.lag:
        way = "lags behind" if registration.lag > 0 else "runs ahead of"
        faults.append(f"{way} depth by {abs(registration.lag):.2g} frame{'s' * (abs(registration.lag) != 1)}")
    text = f"the colour camera {'; '.join(faults) or 'differs slightly from the depth camera'}."
    if verdict.before is not None:
        text += (
            f" Allowing for that, matched pixels differ by {verdict.after:.1f} grey levels, not {verdict.before:.1f}."
        )
    return text


def registered(frames: Sequence[Frame], registration: Registration) -> list[Frame]:
    """Each colour image with the colour camera's pose, and with the depth image that was taken nearest to it."""
    if not registration:
        return list(frames)
    poses = np.array([frame.pose for frame in frames])
    color_poses, result = registration.color_poses(poses, camera_steps(_depth_poses(frames))), []
    for index, frame in enumerate(frames):
        partner = index - round(registration.lag)
        if 0 <= partner < len(frames) and np.isfinite(poses[partner]).all():
            result.append(
                replace(frame, depth=frames[partner].depth, pose=color_poses[partner], depth_pose=poses[partner])
            )
        else:
            result.append(replace(frame, depth=None, pose=NO_POSE))
    return result


def _depth_poses(frames: Sequence[Frame]) -> np.ndarray:
    return np.array([frame.pose if frame.depth else NO_POSE for frame in frames])


def _calibration(reader: FrameReader, stated: np.ndarray, settings: ImportSettings) -> tuple[Registration, list[Part]]:
    """What is known before any frame is read, and which parts of that the user gave."""
    intrinsics, color_from_depth = stated, np.eye(4)
    given: list[Part] = []
    if reader.scan.color_camera:
        intrinsics, color_from_depth = reader.scan.color_camera.intrinsics(stated), reader.scan.color_camera.matrix()
    if settings.color_intrinsics:
        intrinsics = pinhole(*settings.color_intrinsics)
        zoom, centre = np.diag(intrinsics)[:2] / np.diag(stated)[:2], intrinsics[:2, 2] / reader.color_size
        if not (np.abs(np.log(zoom)) < np.log(4)).all() or not (np.abs(centre - 0.5) < 0.2).all():
            width, height = reader.color_size
            raise MvsegError(f"--color-intrinsics is not for this scan's {width}x{height} colour images. Check it.")
        given.append("intrinsics")
    if settings.color_from_depth:
        color_from_depth = read_pose(Path(settings.color_from_depth))
        if not is_rigid(color_from_depth) or np.linalg.norm(color_from_depth[:3, 3]) > _FURTHEST_METRES:
            raise MvsegError(
                f"{settings.color_from_depth} is not a rotation and a translation of under {_FURTHEST_METRES} m. "
                "Give a 4x4 matrix in metres, row by row."
            )
        given.append("offset")
    return Registration.of(stated, intrinsics, orthonormalized(color_from_depth)), given
