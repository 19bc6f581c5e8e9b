"""Reprojecting a few of a scan's frames, to catch a wrong pose convention or depth unit before it is stored."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import BODY_FROM_CAMERA, FLIP_YZ, invert, transform
from mvseg_cli.geometry.pairing import CHECKED_PAIRS, checking_pairs, spread_frames
from mvseg_cli.sources.scans.frames import FrameReader
from mvseg_cli.sources.scans.scan import Frame

AXES = {"opencv": np.eye(4), "opengl": FLIP_YZ, "ros": BODY_FROM_CAMERA}
_DEPTH_SCALES = (1000.0, 5000.0, 1.0, 4000.0, 6553.5, 10000.0, 256.0, 100.0)
_POINTS = 2000
_AGREE_RELATIVE, _AGREE_METRES = 0.03, 0.01
_ROOM_METRES = (0.25, 15.0)
_GOOD, _CLEARLY_BETTER, _BEYOND_DOUBT = 0.5, 0.1, 0.9


@dataclass(frozen=True)
class Reading:
    """One way to understand a scan's numbers. The field names are the options'."""

    depth_scale: float
    invert_poses: bool = False
    axes: str = "opencv"
    pose_scale: float = 1.0

    def world_from_camera(self, poses: np.ndarray, mount: np.ndarray) -> np.ndarray:
        result = invert(poses) if self.invert_poses else poses.copy()
        result[:, :3, 3] *= self.pose_scale
        return result @ mount @ AXES[self.axes]

    def options_from(self, other: "Reading") -> str:
        words = []
        for name, value in vars(self).items():
            flag = name.replace("_", "-")
            if value is False and other.invert_poses:
                words.append(f"no --{flag}")
            elif value != getattr(other, name):
                words.append(
                    f"--{flag}" if value is True else f"--{flag} {value:.10g}" if name != "axes" else f"--axes {value}"
                )
        return " ".join(words)


@dataclass(frozen=True)
class Agreement:
    pairs: int
    # In the typical pair: the share of overlapping pixels whose depths agree, and their median difference.
    share: float
    residual_metres: float


@dataclass(frozen=True)
class Verdict:
    agreement: Agreement
    median_depth: float
    passed: bool
    better: tuple[Reading, Agreement] | None


def check_geometry(reader: FrameReader, frames: Sequence[Frame], mount: np.ndarray, stated: Reading) -> Verdict:
    """`frames` all have depth, and their rigid poses as the files give them."""
    poses = np.array([frame.pose for frame in frames])

    @functools.lru_cache(maxsize=8 * CHECKED_PAIRS)
    def load(index: int) -> tuple[np.ndarray, np.ndarray]:
        depth = reader.raw_depth(frames[index])
        step = max(1, depth.shape[1] // 320)
        return depth[::step, ::step].astype(np.float32), np.diag([1 / step, 1 / step, 1]) @ reader.depth_camera(
            frames[index]
        )

    depths = np.concatenate([load(i)[0][::4, ::4].ravel() for i in spread_frames(len(frames))])
    raw_median = float(np.median(depths[depths > 0])) if depths.any() else 0.0

    def room_sized(reading: Reading) -> bool:
        return _ROOM_METRES[0] <= raw_median / reading.depth_scale <= _ROOM_METRES[1]

    def measure(reading: Reading) -> Agreement:
        return _measure(load, reading.world_from_camera(poses, mount), reading.depth_scale)

    agreement = measure(stated)
    median_depth = raw_median / stated.depth_scale
    if room_sized(stated) and agreement.share >= _BEYOND_DOUBT and agreement.residual_metres < 0.002 * median_depth:
        return Verdict(agreement, median_depth, True, None)
    tried = [(reading, measure(reading)) for reading in _usual_mistakes(stated) if room_sized(reading)]
    # The list runs from the fewest changes to the most, and a later one must be clearly better.
    better = None
    for reading, result in tried:
        to_beat = better[1].share if better else agreement.share if room_sized(stated) else -1.0
        if result.share > to_beat + _CLEARLY_BETTER and (
            result.share >= _GOOD or not (result.pairs or agreement.pairs)
        ):
            better = reading, result
    if better is None and not room_sized(stated):
        # The unit is wrong even if nothing agrees, as when depth was rounded to whole metres.
        better = next((own for own in tried if own[0].depth_scale != stated.depth_scale), None)
    passed = room_sized(stated) and better is None and (agreement.share >= _GOOD or not agreement.pairs)
    return Verdict(agreement, median_depth, passed, better)


def _usual_mistakes(stated: Reading) -> list[Reading]:
    scales = dict.fromkeys(
        [stated.depth_scale, *_DEPTH_SCALES, *(stated.depth_scale * f for f in (5, 0.2, 1000, 0.001))]
    )
    units = [(scale, stated.pose_scale) for scale in scales]
    units += [(stated.depth_scale, scale) for scale in (1.0, 0.001, 0.01) if scale != stated.pose_scale]
    readings = [
        Reading(d, inverted, axes, p) for (d, p), inverted, axes in itertools.product(units, (False, True), AXES)
    ]
    readings.remove(stated)
    return sorted(readings, key=lambda reading: reading.options_from(stated).count("--"))


def _measure(load: Callable[[int], tuple[np.ndarray, np.ndarray]], poses: np.ndarray, depth_scale: float) -> Agreement:
    results = [
        _compare(load(a), load(b), invert(poses[a]) @ poses[b], depth_scale)
        for a, b in checking_pairs(poses)
        if load(a)[0].any() and load(b)[0].any()
    ]
    overlapping = [result for result in results if result]
    # Views that face away from each other say nothing, unless nearly all do.
    if len(overlapping) <= len(results) / 4:
        return Agreement(len(results) if len(results) > 3 else 0, 0.0, np.inf)
    shares, residuals = np.array(overlapping).T
    return Agreement(len(overlapping), float(np.median(shares)), float(np.median(residuals)))


def _compare(
    a: tuple[np.ndarray, np.ndarray], b: tuple[np.ndarray, np.ndarray], a_from_b: np.ndarray, depth_scale: float
) -> tuple[float, float] | None:
    (depth_a, camera_a), (depth_b, camera_b) = a, b
    step = max(1, int((depth_b.size / _POINTS) ** 0.5))
    rows, columns = (step * axis for axis in np.nonzero(depth_b[::step, ::step]))
    rays = np.stack([columns, rows, np.ones(len(rows))], 1) @ np.linalg.inv(camera_b).T
    x, y, z = (transform(a_from_b, rays * (depth_b[rows, columns, None] / depth_scale)) @ camera_a.T).T
    u, v = np.rint(x / np.maximum(z, 1e-9)), np.rint(y / np.maximum(z, 1e-9))
    lands = (z > 0) & (u >= 0) & (u < depth_a.shape[1]) & (v >= 0) & (v < depth_a.shape[0])
    found = depth_a[v[lands].astype(int), u[lands].astype(int)] / depth_scale
    difference, found = np.abs(z[lands] - found)[found > 0], found[found > 0]
    if len(found) <= 0.1 * len(rows):
        return None
    return float(np.mean(difference <= _AGREE_METRES + _AGREE_RELATIVE * found)), float(np.median(difference))
