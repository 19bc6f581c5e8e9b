"""Which views are compared, and which of the scored pairs are kept."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mvseg_cli.geometry.camera import degrees_between
from mvseg_cli.support import limits

KEYFRAME_METRES = 0.1
KEYFRAME_DEGREES = 10.0
CHECKED_PAIRS = 20
# On a grid, very many pairs sit exactly at a limit, where rounding must not decide.
_METRES_SLACK = 1e-6
_DEGREES_SLACK = 1e-4
_IOU_SLACK = 1e-7


class Candidates(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    distance: np.ndarray
    angle: np.ndarray


def keyframes(poses: np.ndarray) -> np.ndarray:
    """Indices of the views that are not within both 0.1 m and 10 degrees of an earlier keyframe."""
    positions, directions = poses[:, :3, 3], poses[:, :3, 2]
    tree = KDTree(positions)
    covered = np.zeros(len(poses), bool)
    chosen = []
    for view in range(len(poses)):
        if not covered[view]:
            chosen.append(view)
            near = np.array(tree.query_ball_point(positions[view], KEYFRAME_METRES + _METRES_SLACK))
            degrees = degrees_between(directions[near], directions[view])
            covered[near[degrees <= KEYFRAME_DEGREES + _DEGREES_SLACK]] = True
    return np.array(chosen, np.int64)


def candidate_pairs(poses: np.ndarray, max_distance: float, max_angle: float) -> Candidates:
    """Pairs a < b within both limits, sorted. Time and memory follow the number of near pairs."""
    positions, directions = poses[:, :3, 3], poses[:, :3, 2]
    tree = KDTree(positions)
    parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.float32))]
    total = 0
    for start in range(0, len(poses), 256):
        near = KDTree(positions[start : start + 256]).sparse_distance_matrix(
            tree, max_distance + _METRES_SLACK, output_type="ndarray"
        )
        near = near[near["i"] + start < near["j"]]
        angle = degrees_between(directions[near["i"] + start], directions[near["j"]])
        kept = np.flatnonzero(angle <= max_angle + _DEGREES_SLACK)
        kept = kept[np.argsort(near["i"][kept] * len(poses) + near["j"][kept])]
        a, b = (near["i"][kept] + start).astype(np.int32), near["j"][kept].astype(np.int32)
        parts.append((a, b, near["v"][kept].astype(np.float32), angle[kept].astype(np.float32)))
        total += len(kept)
        cure = "Lower --max-distance, or leave out --all-frames."
        limits.require_at_most(total, limits.CANDIDATE_PAIRS, "or more candidate pairs", "The scene", cure)
    return Candidates(*map(np.concatenate, zip(*parts, strict=True)))


def spread_frames(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, CHECKED_PAIRS).astype(int)).tolist() if count else []


def checking_pairs(poses: np.ndarray) -> list[tuple[int, int]]:
    """A few pairs from all over a scan, each far enough apart to show a mistake and near enough to overlap."""
    pairs = []
    for b in spread_frames(len(poses)):
        distance = np.linalg.norm(poses[:, :3, 3] - poses[b, :3, 3], axis=1)
        angle = degrees_between(poses[:, :3, 2], poses[b, :3, 2])
        # Only a shift shows a wrong unit, and only a turn with it shows wrong axes.
        cost = np.abs(np.log((distance + 1e-3) / 0.35)) + np.abs(angle - 15) / 40 + 2.0 * (angle < 6)
        cost[(angle > 50) | ((distance < 0.08) & (angle < 6))] = np.inf
        if np.isfinite(cost.min()):
            pairs.append((int(cost.argmin()), b))
    return pairs


def in_band(iou: np.ndarray, band: tuple[float, float]) -> np.ndarray:
    return (iou >= band[0] - _IOU_SLACK) & (iou <= band[1] + _IOU_SLACK)


def select_pairs(
    a: np.ndarray, b: np.ndarray, iou: np.ndarray, band: tuple[float, float], max_per_view: int
) -> np.ndarray:
    """In-band pairs that either view nominates. A view with too many draws one from each stretch of its IoUs."""
    inside = in_band(iou, band)
    if max_per_view == 0:
        return inside
    pairs = np.tile(np.flatnonzero(inside), 2)
    views = np.concatenate([a[inside], b[inside]])
    order = np.lexsort((iou[pairs], views))
    selected = np.zeros(len(iou), bool)
    generator = np.random.default_rng(0)
    for own in np.split(pairs[order], np.flatnonzero(np.diff(views[order])) + 1):
        if len(own) > max_per_view:
            bounds = np.arange(max_per_view + 1) * len(own) // max_per_view
            own = own[generator.integers(bounds[:-1], bounds[1:])]
        selected[own] = True
    return selected


def spatial_ranks(positions: np.ndarray) -> np.ndarray:
    """Each view's rank in an order that keeps neighbours together."""
    return np.argsort(KDTree(positions, leafsize=8).indices)
