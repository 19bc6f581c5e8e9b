"""Finding the reading of a scan under which its frames agree."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from mvseg_cli.geometry.agreement import Agreement, DepthSample, agreement_of
from mvseg_cli.geometry.camera import invert
from mvseg_cli.geometry.pairing import checking_pairs, spread_frames
from mvseg_cli.sources.scans.reading import AXES, Reading

_DEPTH_SCALES = (1000.0, 5000.0, 1.0, 4000.0, 6553.5, 10000.0, 256.0, 100.0)
_POSE_SCALES = (1.0, 0.001, 0.01, 0.1, 0.0254, 0.3048, 10.0, 100.0, 1000.0)
# A fitted unit this near to a usual one is that one.
_SAME_UNIT = 0.04
# Median depths: the usual one, and the range that advice may lead to.
_TYPICAL_METRES, _ADVISABLE_METRES = 1.8, (0.3, 7.0)
# Of the cameras' distance from their middle, over the median depth: from a desk to a building.
_SPREADS = (0.03, 0.12, 0.5, 2.0, 8.0)
_ZOOMS = np.geomspace(0.5, 2, 13).tolist()
# A change must add this much closeness to be named.
_WORTH_A_CHANGE = 0.05
_REFINED = 3

Pairs = list[tuple[int, int]]


class Evidence:
    """A few of a scan's frames, to try readings on. `poses` are rigid, and as the files give them."""

    def __init__(self, poses: np.ndarray, mount: np.ndarray, load: Callable[[int], DepthSample]) -> None:
        self._poses, self._mount, self._load = poses, mount, functools.lru_cache(256)(load)
        self._pairs = functools.cache(self._find_pairs)
        depths = np.concatenate([self._load(frame).points[:, 2] for frame in spread_frames(len(poses))])
        self.raw_median = float(np.median(depths)) if len(depths) else 0.0

    def pairs(self, reading: Reading) -> Pairs:
        return self._pairs(replace(reading, depth_scale=1.0, ray_depth=False, mirrored=False, zoom=1.0))

    def measure(self, reading: Reading, pairs: Pairs | None = None) -> Agreement:
        pairs = self.pairs(reading) if pairs is None else pairs
        if not pairs:
            return Agreement(0, 0.0, np.inf)
        poses = reading.world_from_camera(self._poses[np.ravel(pairs)], self._mount)
        samples = [(self._load(a), self._load(b)) for a, b in pairs]
        a_from_b = invert(poses[::2]) @ poses[1::2]
        return agreement_of(samples, a_from_b, float(reading.depth_scale), reading.zoom, reading.ray_depth)

    def spread(self, reading: Reading) -> float:
        positions = reading.world_from_camera(self._poses, np.eye(4))[:, :3, 3]
        return float(np.median(np.linalg.norm(positions - positions.mean(0), axis=1)))

    def _find_pairs(self, reading: Reading) -> Pairs:
        pairs = checking_pairs(reading.world_from_camera(self._poses, self._mount))
        return [pair for pair in pairs if all(len(self._load(frame).points) for frame in pair)]


def best_reading(evidence: Evidence, stated: Reading, has_quaternions: bool, any_scale: bool) -> Reading:
    """With as few changes as will do. Without `any_scale`, units are only fitted near the stated ones."""
    start = replace(stated, depth_scale=likeliest_depth_scale(evidence, stated))
    tried: list[tuple[float, Reading]] = []
    for convention in _conventions(start, has_quaternions):
        candidates = _on_a_grid(evidence, convention) if any_scale else [(convention, evidence.pairs(convention))]
        scored = [(evidence.measure(reading, pairs).closeness, reading) for reading, pairs in candidates]
        tried.append(max(scored, key=lambda own: own[0]))
    leaders = [reading for _, reading in sorted(tried, key=lambda own: -own[0])[: _REFINED if any_scale else 1]]

    fits = []
    for leader, ray_depth in itertools.product(dict.fromkeys([start, *leaders]), (False, True)):
        leader = replace(leader, ray_depth=ray_depth)
        both = _fitted(evidence, leader, ["pose_scale", "zoom"])
        plain = replace(both, pose_scale=start.pose_scale, zoom=1.0)
        only_scale = _fitted(evidence, replace(both, zoom=1.0), ["pose_scale"])
        fits += [plain, only_scale, _fitted(evidence, replace(plain, zoom=both.zoom), ["zoom"]), both]
    readings = dict.fromkeys(_in_usual_units(evidence, reading, stated) for reading in fits)
    return max(
        readings, key=lambda own: evidence.measure(own).closeness - _WORTH_A_CHANGE * len(own.differences(start))
    )


def likeliest_depth_scale(evidence: Evidence, stated: Reading) -> float:
    """By the size of rooms alone."""
    if not evidence.raw_median or _is_advisable(evidence, stated.depth_scale):
        return stated.depth_scale
    return min(_usual_depth_scales(stated), key=lambda scale: _oddness(evidence, scale))


def _conventions(stated: Reading, has_quaternions: bool) -> list[Reading]:
    orders = ("xyzw", "wxyz") if has_quaternions else (stated.quaternion,)
    return [
        replace(stated, invert_poses=inverted, axes=axes, quaternion=order, mirrored=mirrored)
        for inverted, axes, order, mirrored in itertools.product((False, True), AXES, orders, (False, True))
    ]


def _on_a_grid(evidence: Evidence, reading: Reading) -> list[tuple[Reading, Pairs]]:
    """Other focal lengths, and other scales. Near scales share their pairs, so that few frames are read."""
    candidates = [(replace(reading, zoom=zoom), evidence.pairs(reading)) for zoom in _ZOOMS]
    spread, median = evidence.spread(reading), evidence.raw_median / reading.depth_scale
    for wanted in _SPREADS if spread > 0 and median > 0 else ():
        scale = reading.pose_scale * wanted * median / spread
        pairs = evidence.pairs(replace(reading, pose_scale=scale))
        candidates += [(replace(reading, pose_scale=scale * 4 ** (step / 7)), pairs) for step in range(-3, 4)]
    return candidates


def _fitted(evidence: Evidence, reading: Reading, names: Sequence[str]) -> Reading:
    pairs = evidence.pairs(reading)

    def changed(logs: np.ndarray) -> Reading:
        values = {
            name: getattr(reading, name) * math.exp(log) for name, log in zip(names, logs.clip(-1, 1), strict=True)
        }
        return replace(reading, **values)

    simplex = 0.08 * np.eye(len(names) + 1, len(names))
    options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-3, "maxfev": 80}
    found = optimize.minimize(
        lambda logs: -evidence.measure(changed(logs), pairs).closeness, simplex[-1], (), "Nelder-Mead", options=options
    )
    return changed(found.x)


def _in_usual_units(evidence: Evidence, reading: Reading, stated: Reading) -> Reading:
    """Frames show only the product of the two scales. The size of rooms says which of them is wrong."""
    product = reading.depth_scale * reading.pose_scale
    options = []
    for depth_scale in dict.fromkeys([stated.depth_scale, reading.depth_scale]):
        pose_scale, is_usual = _rounded(product / depth_scale, [stated.pose_scale, *_POSE_SCALES])
        if depth_scale == stated.depth_scale or _is_advisable(evidence, depth_scale):
            doubt = (pose_scale != stated.pose_scale) * (0.5 if is_usual else 1) + (depth_scale != stated.depth_scale)
            options.append((doubt + _oddness(evidence, depth_scale), depth_scale, pose_scale))
    depth_scale, is_usual = _rounded(product / stated.pose_scale, _usual_depth_scales(stated))
    if _is_advisable(evidence, depth_scale):
        options.append(((0.5 if is_usual else 1.7) + _oddness(evidence, depth_scale), depth_scale, stated.pose_scale))
    _, depth_scale, pose_scale = min(options)
    return replace(reading, depth_scale=depth_scale, pose_scale=pose_scale)


def _usual_depth_scales(stated: Reading) -> list[float]:
    return [stated.depth_scale, *_DEPTH_SCALES, *(stated.depth_scale * factor for factor in (5, 0.2, 1000, 0.001))]


def _rounded(scale: float, usual: Sequence[float]) -> tuple[float, bool]:
    near = [unit for unit in usual if abs(math.log(scale / unit)) < _SAME_UNIT]
    return (near[0], True) if near else (float(f"{scale:.4g}"), False)


def _is_advisable(evidence: Evidence, depth_scale: float) -> bool:
    return _ADVISABLE_METRES[0] <= evidence.raw_median / depth_scale <= _ADVISABLE_METRES[1]


def _oddness(evidence: Evidence, depth_scale: float) -> float:
    return abs(math.log(evidence.raw_median / depth_scale / _TYPICAL_METRES))
