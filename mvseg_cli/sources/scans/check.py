"""Reprojecting a few of a scan's frames, to catch a wrong convention, unit or camera before it is stored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.agreement import Agreement, DepthSample
from mvseg_cli.sources.scans.diagnosis import Evidence, best_reading, likeliest_depth_scale
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.reading import Reading
from mvseg_cli.sources.scans.scan import Frame
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError

_ROOM_METRES = (0.25, 15.0)
# Shares of agreeing pixels. The roughest sound scan that we know has 0.69.
_PASS, _RIGHT_UNITS, _BEYOND_DOUBT = 0.65, 0.85, 0.9
_MORE_AGREE, _CLOSER = 0.1, 0.12


def evidence_of(reader: FrameReader, frames: Sequence[Frame], mount: np.ndarray) -> Evidence:
    """`frames` all have depth, and their rigid poses as the files give them."""

    def load(index: int) -> DepthSample:
        return DepthSample(reader.raw_depth(frames[index]), reader.depth_camera(frames[index]))

    return Evidence(np.array([frame.pose for frame in frames]), mount, load)


def check_geometry(
    reader: FrameReader, frames: Sequence[Frame], mount: np.ndarray, stated: Reading, path: Path
) -> None:
    evidence = evidence_of(reader, frames, mount)
    agreement, median = evidence.measure(stated), evidence.raw_median / stated.depth_scale
    if not median:
        raise MvsegError(f"{path} has no depth: its depth images are empty, or all of low confidence.")
    room_sized = _ROOM_METRES[0] <= median <= _ROOM_METRES[1]
    found, cure = _describe(agreement, median), ""
    if not (room_sized and agreement.share >= _BEYOND_DOUBT and agreement.residual_metres < 0.002 * median):
        # A camera that stands still would agree with itself at many scales.
        any_scale = bool(agreement.pairs) and not (room_sized and agreement.share >= _RIGHT_UNITS)
        best = best_reading(evidence, stated, reader.scan.has_quaternions, any_scale)
        result, intrinsics = evidence.measure(best), reader.stated_camera(frames[0])
        is_better = result.share > agreement.share + _MORE_AGREE or result.closeness > agreement.closeness + _CLOSER
        if best != stated and result.share >= _PASS and (is_better or not room_sized):
            cure = f"Import it with {best.options_from(stated, intrinsics)}: then {result.share:.0%} agree, "
            cure += f"at a median depth of {evidence.raw_median / best.depth_scale:.2g} m."
            if best.zoom != 1:
                cure = f"The focal length fits at {intrinsics[0, 0] * best.zoom:.1f}, not {intrinsics[0, 0]:g}. {cure}"
        elif not room_sized:
            # The unit is wrong even if nothing agrees, as when depth was rounded to whole metres.
            best = replace(stated, depth_scale=likeliest_depth_scale(evidence, stated))
            cure = f"Import it with {best.options_from(stated, intrinsics)}: then it is the size of a room."
        elif agreement.pairs and agreement.share < _PASS:
            cure = (
                f"A pass takes {_PASS:.0%}, and no usual mistake explains it. Check the poses and the intrinsics, and "
                "for a robot log its mount and clock offset. --no-check imports it as it is."
            )
    if cure:
        raise MvsegError(f"{path} fails the geometry check: {found}. {cure}")
    say(f"Geometry check: {found}.")


def _describe(agreement: Agreement, median: float) -> str:
    depth = f"median depth {median:.4g} m"
    if not agreement.pairs:
        return f"no two overlapping frames are far enough apart to compare; {depth}"
    if not np.isfinite(agreement.residual_metres):
        return f"frames that should overlap do not; {depth}"
    return (
        f"{agreement.share:.0%} of overlapping pixels agree over {agreement.pairs} pairs, "
        f"median residual {agreement.residual_metres * 1000:.0f} mm; {depth}"
    )
