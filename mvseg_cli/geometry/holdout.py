"""Choosing the views that training never sees, and finding the others that are too like them."""

import math

import numpy as np
from scipy.spatial import KDTree

from mvseg_cli.geometry.camera import degrees_between
from mvseg_cli.geometry.pairing import keyframes

# A turn of 1 degree counts as a step of 1 cm.
_METRES_PER_RADIAN = 0.01 / math.radians(1)
# Distances between viewpoints. The first takes in all within 10 cm and 10 degrees, the second within 2 cm and 2.
NEAR, VERY_NEAR = 0.1 * math.sqrt(2), 0.02 * math.sqrt(2)
# Grey levels, root mean square, between thumbnails.
ALIKE = 3.0
# With less contrast than this, a thumbnail says nothing: one bare wall is like any other.
_LEAST_CONTRAST = 8.0


def viewpoints(poses: np.ndarray) -> np.ndarray:
    """Rows of position and viewing direction, scaled so that plain distance weighs both."""
    return np.hstack([poses[:, :3, 3], poses[:, :3, 2] * _METRES_PER_RADIAN])


def nearest_viewpoints(points: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each viewpoint, the metres and the degrees to the nearest one of `among`."""
    nearest = among[KDTree(among).query(points)[1]]
    metres = np.linalg.norm(points[:, :3] - nearest[:, :3], axis=1)
    return metres, degrees_between(points[:, 3:] / _METRES_PER_RADIAN, nearest[:, 3:] / _METRES_PER_RADIAN)


def held_out_views(poses: np.ndarray, fraction: float) -> np.ndarray:
    """Whole camera positions of a grid; otherwise the views around a few spots, on every pass through them."""
    count = len(poses)
    if fraction in (0, 1):
        return np.arange(count if fraction else 0)
    points = _filled(viewpoints(poses))
    at_grid_points = _at_grid_points(points)
    positions, position_of = np.unique(np.round(at_grid_points[:, :3], 3) + 0.0, axis=0, return_inverse=True)
    if _is_grid(at_grid_points, positions):
        held = np.random.default_rng(0).permutation(len(positions))[: _share_of(len(positions), fraction)]
        return np.flatnonzero(np.isin(position_of, held))

    total = _share_of(count, fraction)
    # Each spot costs the views around it too, so a short route gets few, however many frames it has.
    distinct = len(keyframes(poses[np.isfinite(poses[:, 0, 3])]))
    spots = int(np.clip(min(total // 10, distinct * fraction // 5), 1, 8))
    # The direction only settles ties, as for a camera on a tripod.
    points[:, 3:] *= 0.1
    is_held = np.zeros(count, bool)
    for spot in range(spots):
        distance = np.linalg.norm(points - points[(2 * spot + 1) * count // (2 * spots)], axis=1)
        distance[is_held] = np.inf
        is_held[np.argsort(distance, kind="stable")[: total * (spot + 1) // spots - is_held.sum()]] = True
    return np.flatnonzero(is_held)


def held_out_photos(count: int, fraction: float) -> np.ndarray:
    total = round(count * fraction) if fraction in (0, 1) else _share_of(count, fraction)
    return np.sort(np.random.default_rng(0).permutation(count)[:total])


def nearest_position(poses: np.ndarray, views: np.ndarray, among: np.ndarray, metres: float) -> np.ndarray:
    """For each of `views`, the nearest of `among` that stands within `metres`, or -1."""
    positions = _filled(viewpoints(poses))[:, :3]
    found = KDTree(positions[among]).query(positions[views], distance_upper_bound=metres)[1]
    return np.append(among, -1)[found]


def near_views(poses: np.ndarray, views: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """Which of `views` lie within `reach` of one of the `others`."""
    points = _filled(viewpoints(poses))
    return np.isfinite(KDTree(points[others]).query(points[views], distance_upper_bound=reach)[0])


def nearest_thumbnails(thumbnails: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each thumbnail, the grey levels to the nearest and the next nearest of `among`; infinite for a bare one."""
    rows = thumbnails.reshape(len(thumbnails), -1).astype(np.float32) - 128
    best = np.full((len(rows), 2), np.inf, np.float32)
    block = max(1, 4_000_000 // max(1, len(rows)))
    for start in range(0, len(among), block):
        others = among[start : start + block].reshape(-1, rows.shape[1]).astype(np.float32) - 128
        squares = np.square(rows).sum(1)[:, None] - 2 * rows @ others.T + np.square(others).sum(1)
        best = np.partition(np.hstack([best, squares]), 1, axis=1)[:, :2]
    has_contrast = thumbnails.std((1, 2)).max(1) >= _LEAST_CONTRAST
    return np.where(has_contrast[:, None], np.sqrt(best.clip(0) / rows.shape[1]), np.inf)


def _at_grid_points(points: np.ndarray) -> np.ndarray:
    """A varied view follows its grid point's views, and stands above or below them. It is moved to that point."""
    headings = np.degrees(np.arctan2(points[:, 3], points[:, 5])).round(6)
    is_grid_view = (points[:, 4] == 0) & (headings % 45 == 0)
    latest = np.maximum.accumulate(np.where(is_grid_view, np.arange(len(points)), 0))
    is_varied = is_grid_view[latest] & (points[:, [0, 2]] == points[latest][:, [0, 2]]).all(1)
    return np.hstack([np.where(is_varied[:, None], points[latest, :3], points[:, :3]), points[:, 3:]])


def _is_grid(points: np.ndarray, positions: np.ndarray) -> bool:
    """Several headings at most positions, which lie well apart. A frame that is logged twice is one heading."""
    distinct = np.unique(np.round(points, 3) + 0.0, axis=0)
    headings = np.unique(distinct[:, :3], axis=0, return_counts=True)[1]
    if len(positions) < 2 or np.median(headings) < 2:
        return False
    return bool(np.median(KDTree(positions).query(positions, 2)[0][:, 1]) > NEAR)


def _filled(points: np.ndarray) -> np.ndarray:
    """A frame that lost its pose is taken to be where the last one before it was."""
    has_pose = np.isfinite(points[:, 0])
    return points[np.maximum.accumulate(np.where(has_pose, np.arange(len(points)), has_pose.argmax()))]


def _share_of(count: int, fraction: float) -> int:
    """At least one, and never all."""
    return min(count - 1, max(1, round(count * fraction)))
