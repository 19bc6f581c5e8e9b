"""How well a registration makes a scan's colour line up with its depth.

Two signs are weighed. A surface point has the same grey level in two frames, which shows a wrong focal length. And
where depth jumps, colour has an edge, which shows an offset that the first sign barely notices.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mvseg_cli.geometry.camera import Camera, invert, pixel_map, resize_intrinsics, transform
from mvseg_cli.geometry.depth import depth_edges
from mvseg_cli.geometry.pairing import checking_pairs
from mvseg_cli.geometry.projection import Tolerance, project
from mvseg_cli.geometry.registration import Registration, camera_steps
from mvseg_cli.support.compiled import kernel

# Blurs, as shares of the image's width. With the coarse one, a far guess still has a slope to follow.
COARSE, FINE = 0.012, 0.003
_WIDTH, _POINTS, _LEAST_POINTS = 320, 1000, 100
_EDGE_WEIGHT = 0.5
# Errors are in units of a pair's contrast, and unrelated images have about this one.
_CHANCE = 1.1


@dataclass(frozen=True)
class Frames:
    """A scan as stated. A frame that cannot be used has no finite pose."""

    size: tuple[int, int]
    poses: np.ndarray
    color: Callable[[int], np.ndarray]
    # Millimetres, and the intrinsics for them and for the colour.
    depth: Callable[[int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Comparison:
    # By pair; the lower the better.
    costs: np.ndarray
    # In the typical pair: the error between matched pixels, and the spread of their grey levels.
    error: float
    contrast: float
    # The mean difference between matched pixels.
    grey_levels: float

    @property
    def cost(self) -> float:
        return float(self.costs.mean())

    def beats(self, other: "Comparison", margin: float) -> bool:
        """By that margin on average, and in most pairs."""
        gains = other.costs - self.costs
        return bool(gains.mean() > margin and np.mean(gains > 0) >= 0.7)


class _Pairs(NamedTuple):
    """Of one pair, or stacked. Points are in their frame's axes, and padded with NaN."""

    frames: np.ndarray
    intrinsics: np.ndarray
    # Those that both depth images show, as (frame, point, 3).
    shared: np.ndarray
    # Those on the second one's depth edges.
    edges: np.ndarray


class Evidence:
    def __init__(self, frames: Frames) -> None:
        self._frames, self._steps = frames, camera_steps(frames.poses)
        scale = min(1, _WIDTH / max(frames.size))
        self._size = max(2, round(frames.size[0] * scale)), max(2, round(frames.size[1] * scale))
        self._grey, self._images = functools.cache(self._load_grey), functools.lru_cache(2)(self._load_images)
        usable = np.flatnonzero(np.isfinite(frames.poses).all((1, 2))).tolist()
        found = [own for a, b in checking_pairs(frames.poses[usable]) if (own := self._sample(usable[a], usable[b]))]
        self.pairs = len(found)
        if found:
            self._pairs = _Pairs(*map(np.array, zip(*found, strict=True)))

    def compare(self, registration: Registration, blur: float = FINE) -> Comparison:
        frames = self._pairs.frames.ravel()
        poses = self._frames.poses[frames]
        color_from_depth = invert(registration.color_poses(poses, self._steps[frames])) @ poses
        maps = registration.intrinsics(self._pairs.intrinsics) @ color_from_depth[:, :3].reshape(-1, 2, 3, 4)
        images, in_scan = self._images(round(registration.lag), blur)
        errors, edges, levels, contrast = _compare(images, maps, self._pairs).T
        seen = in_scan & (contrast > 0)
        if not seen.any():
            return Comparison(np.full(self.pairs, np.log(_CHANCE)), _CHANCE, 0.0, 0.0)
        costs = np.log(errors + 0.02) - _EDGE_WEIGHT * np.log(edges + 0.2)
        # A pair that the lag takes past the scan's end counts as a typical one.
        costs[~in_scan] = costs[in_scan].mean()
        return Comparison(costs, np.median(errors[seen]), np.median(contrast[seen]), levels[seen].mean())

    def read_ahead(self, lags: range) -> None:
        """In order, as a video is slow to read in any other."""
        frames = np.add.outer(self._pairs.frames, lags).clip(0, len(self._frames.poses) - 1)
        for frame in np.unique(frames).tolist():
            self._grey(frame)

    def _sample(self, a: int, b: int) -> _Pairs | None:
        (depth_a, intrinsics_a), (depth_b, intrinsics_b) = self._frames.depth(a), self._frames.depth(b)
        pose_a, pose_b = self._frames.poses[[a, b]]
        a_from_b = pixel_map(Camera(intrinsics_a, pose_a), Camera(intrinsics_b, pose_b))
        shared = project(depth_a, depth_b, a_from_b, Tolerance()) >= 0
        if np.count_nonzero(shared) < 0.1 * shared.size:
            return None

        def points(mask: np.ndarray) -> np.ndarray:
            pixels = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(mask))[:_POINTS])
            found = Camera(intrinsics_b, np.eye(4)).lift_pixels(depth_b, *np.divmod(pixels, mask.shape[1]))
            return np.pad(found, ((0, _POINTS - len(found)), (0, 0)), constant_values=np.nan)

        in_b = points(shared)
        intrinsics = resize_intrinsics(np.array([intrinsics_a, intrinsics_b]), self._frames.size, self._size)
        both = np.array([transform(invert(pose_a) @ pose_b, in_b), in_b])
        return _Pairs(np.array([a, b]), intrinsics, both, points(_outlines(depth_b)))

    def _load_grey(self, frame: int) -> np.ndarray:
        image = Image.fromarray(self._frames.color(frame)).convert("L")
        return np.asarray(image.resize(self._size, Image.Resampling.BOX))

    def _load_images(self, lag: int, blur: float) -> tuple[np.ndarray, np.ndarray]:
        """For each pair: both grey images and the second one's gradient, and whether the scan has those frames."""
        frames, last = self._pairs.frames + lag, len(self._frames.poses) - 1
        self.read_ahead(range(lag, lag + 1))
        grey = np.array([[self._grey(frame) for frame in pair] for pair in frames.clip(0, last).tolist()], np.float32)
        grey = ndimage.gaussian_filter(grey, max(0.6, blur * max(self._size)), axes=(2, 3), truncate=2.5)
        # The root keeps one bright lamp from outweighing all other edges.
        gradient = np.sqrt(np.hypot(*np.gradient(grey[:, 1], axis=(1, 2))) + 0.05)
        gradient /= gradient.mean((1, 2), keepdims=True)
        return np.concatenate([grey, gradient[:, None]], 1), ((frames >= 0) & (frames <= last)).all(1)


def _outlines(depth: np.ndarray) -> np.ndarray:
    """Some of the pixels beside a jump in depth. The shadow that a sensor leaves there is filled, so that it shows."""
    step = max(1, depth.shape[1] // 160)
    sampled = np.s_[step // 2 :: step, step // 2 :: step]
    coarse, edges = depth[sampled], np.zeros(depth.shape, bool)
    edges[sampled] = depth_edges(np.where(coarse > 0, coarse, ndimage.maximum_filter(coarse, 5))) & (coarse > 0)
    return edges


@kernel
def _sample_at(image: np.ndarray, m: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Bilinearly, where the points land; NaN outside the image."""
    values = np.full(len(points), np.nan)
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        w = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
        u = (m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]) / w
        v = (m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]) / w
        if w > 0 and 0 <= u < image.shape[1] - 1 and 0 <= v < image.shape[0] - 1:
            column, row = int(u), int(v)
            right, down = u - column, v - row
            upper = image[row, column] * (1 - right) + image[row, column + 1] * right
            lower = image[row + 1, column] * (1 - right) + image[row + 1, column + 1] * right
            values[i] = upper * (1 - down) + lower * down
    return values


def _compare(images: np.ndarray, maps: np.ndarray, pairs: _Pairs) -> np.ndarray:
    """By pair: the error, the gradient at edges, the difference in grey levels, and the contrast."""
    rows = np.arange(len(images))
    grey = np.array([[_sample_at(images[i, j], maps[i, j], pairs.shared[i, j]) for j in (0, 1)] for i in rows])
    gradient = np.array([_sample_at(images[i, 2], maps[i, 1], pairs.edges[i]) for i in rows])
    seen = np.isfinite(grey).all(1, keepdims=True)
    count = np.maximum(seen.sum(2, keepdims=True), 1)
    grey = np.where(seen, grey, 0)
    # Each image's own mean and contrast take out a change of exposure.
    centred = (grey - grey.sum(2, keepdims=True) / count) * seen
    contrast = np.sqrt(np.square(centred).sum(2, keepdims=True) / count)
    scaled, count = centred / (contrast + 1), count[:, 0, 0]
    enough = count >= _LEAST_POINTS
    errors = np.where(enough, np.abs(scaled[:, 0] - scaled[:, 1]).sum(1) / count, _CHANCE)
    # A few edge pixels say little, so each pair also has some that are like any other pixel.
    at_edges = (np.nansum(gradient, 1) + 20) / (np.isfinite(gradient).sum(1) + 20)
    levels = np.abs(grey[:, 0] - grey[:, 1]).sum(1) / count
    return np.stack([errors, at_edges, levels, contrast.min(1)[:, 0] * enough], 1)
