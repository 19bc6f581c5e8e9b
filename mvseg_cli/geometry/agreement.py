"""How well pairs of depth images agree, once one is moved into the other's camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvseg_cli.support.compiled import inlined, kernel

_POINTS = 1000
_AGREE_RELATIVE, _AGREE_METRES = 0.03, 0.01
_LEAST_OVERLAP = 0.1


@dataclass(frozen=True)
class Agreement:
    pairs: int
    # In the typical pair: the share of overlapping pixels whose depths agree, and their median difference.
    share: float
    residual_metres: float
    # From 0 to 1. Unlike the share, it keeps rising as the differences shrink, so a fit can follow it.
    closeness: float = 0.0


class DepthSample:
    """A depth image in its file's unit, with a few of its pixels to move."""

    def __init__(self, depth: np.ndarray, intrinsics: np.ndarray) -> None:
        step = max(1, depth.shape[1] // 320)
        self.depth = depth[::step, ::step].astype(np.float32)
        self.camera = intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]] / step
        known = np.flatnonzero(self.depth)
        chosen = np.sort(np.random.default_rng(0).choice(known, min(_POINTS, len(known)), replace=False))
        rows, columns = np.divmod(chosen, self.depth.shape[1])
        self.points = np.column_stack([columns, rows, self.depth[rows, columns]]).astype(np.float64)


def agreement_of(
    pairs: Sequence[tuple[DepthSample, DepthSample]], a_from_b: np.ndarray, depth_scale: float, zoom: float, ray: bool
) -> Agreement:
    """`zoom` multiplies the focal lengths. With `ray`, depth is the distance from the camera."""
    differences, depths = np.full((2, len(pairs), _POINTS), np.inf)
    for i, (a, b) in enumerate(pairs):
        _compare(a.depth, a.camera, b.points, b.camera, a_from_b[i], depth_scale, zoom, ray, differences[i], depths[i])
    landed, moved = np.isfinite(differences).sum(1), np.array([len(b.points) for _, b in pairs])
    overlap = landed > _LEAST_OVERLAP * moved
    count = int(overlap.sum())
    # Views that face away from each other say nothing, unless nearly all do.
    if count <= len(pairs) / 4:
        return Agreement(len(pairs) if len(pairs) > 3 else 0, 0.0, np.inf)
    differences, landed = differences[overlap], landed[overlap]
    errors = differences / (_AGREE_METRES + _AGREE_RELATIVE * np.nan_to_num(depths[overlap], posinf=0))
    share = np.median((errors <= 1).sum(1) / landed)
    residual = np.median(np.sort(differences)[np.arange(count), landed // 2])
    closeness = (1 / (1 + np.square(4 * errors))).sum(1) / landed
    # Or a fit would gain by pushing its worst pairs out of view.
    counted = count + (len(pairs) - count) / 4
    return Agreement(count, float(share), float(residual), float(closeness.sum() / counted))


@inlined
def _depth_at(depth: np.ndarray, u: float, v: float) -> float:
    """Interpolated where the four pixels around have depth. Inverse depth is linear over a plane."""
    column, row = int(u), int(v)
    right, down = u - column, v - row
    a, b, c, d = depth[row, column], depth[row, column + 1], depth[row + 1, column], depth[row + 1, column + 1]
    if min(a, b, c, d) < 0.9 * max(a, b, c, d) or a == 0:
        return np.float64(depth[int(v + 0.5), int(u + 0.5)])
    return 1 / (((1 - right) / a + right / b) * (1 - down) + ((1 - right) / c + right / d) * down)


@kernel
def _compare(
    depth_a: np.ndarray,
    camera_a: np.ndarray,
    points_b: np.ndarray,
    camera_b: np.ndarray,
    m: np.ndarray,
    depth_scale: float,
    zoom: float,
    ray: bool,
    differences: np.ndarray,
    depths: np.ndarray,
) -> None:
    """For each of b's points that lands on depth in a: how far from it, and that depth, in metres."""
    for i in range(len(points_b)):
        x = (points_b[i, 0] - camera_b[2]) / (zoom * camera_b[0])
        y = (points_b[i, 1] - camera_b[3]) / (zoom * camera_b[1])
        z = points_b[i, 2] / depth_scale / (np.sqrt(1 + x * x + y * y) if ray else 1.0)
        x_a = (m[0, 0] * x + m[0, 1] * y + m[0, 2]) * z + m[0, 3]
        y_a = (m[1, 0] * x + m[1, 1] * y + m[1, 2]) * z + m[1, 3]
        z_a = (m[2, 0] * x + m[2, 1] * y + m[2, 2]) * z + m[2, 3]
        if not z_a > 1e-9:
            continue
        u, v = zoom * camera_a[0] * x_a / z_a + camera_a[2], zoom * camera_a[1] * y_a / z_a + camera_a[3]
        if 0 <= u < depth_a.shape[1] - 1 and 0 <= v < depth_a.shape[0] - 1:
            found = _depth_at(depth_a, u, v) / depth_scale
            if found > 0:
                differences[i] = abs((np.sqrt(x_a * x_a + y_a * y_a + z_a * z_a) if ray else z_a) - found)
                depths[i] = found
