"""Which views are compared, and which of the scored pairs are kept."""

import math
from collections.abc import Iterator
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
_VIEWS_AT_ONCE = 256
# A view needs so many candidates for each pair that it may nominate, as most lie outside the band.
_CANDIDATES_A_PAIR, _LEAST_PAIRS = 8, 64
# A view's candidates are estimated from about so many, and one that is dealt keeps up to this share of the most.
_COUNTED, _DEALT_SHARE = 64, 0.75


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


def candidate_pairs(
    poses: np.ndarray, max_distance: float, max_angle: float, groups: np.ndarray | None = None
) -> Candidates:
    """Pairs a < b within both limits, sorted. Time and memory follow the number of near pairs.

    With `groups`, a pair's views are of one group, unless one of them is of group 0.
    """
    groups = np.zeros(len(poses), int) if groups is None else groups
    parts = [Candidates(*(np.empty(0, kind) for kind in (np.int32, np.int32, np.float32, np.float32)))]
    total = 0
    for group in np.unique(groups):
        partners = np.flatnonzero((groups == group) | (groups == 0) | (group == 0))
        for part in _near(poses, np.flatnonzero(groups == group), partners, max_distance, max_angle, np.less):
            parts.append(part)
            total += len(part.a)
            cure = "Lower --max-distance, or leave out --all-frames."
            limits.require_at_most(total, limits.CANDIDATE_PAIRS, "or more candidate pairs", "The scene", cure)
    found = Candidates(*map(np.concatenate, zip(*parts, strict=True)))
    # Each view's pairs are together, and sorted already.
    order = np.argsort(found.a, kind="stable")
    return Candidates(*(column[order] for column in found))


def crowd_groups(poses: np.ndarray, max_distance: float, max_angle: float, max_per_view: int) -> np.ndarray:
    """A group for each view, such that a view has no more candidates than it needs to choose its pairs from.

    In a crowded scene, the views with too many are dealt at random into groups from 1. Each is then like a sparser
    scene, whose depth maps stay cached while it is scored. All other views are of group 0.
    """
    count, groups, generator = len(poses), np.zeros(len(poses), int), np.random.default_rng(0)
    most = _CANDIDATES_A_PAIR * max(max_per_view, _LEAST_PAIRS)
    if not max_per_view or count <= most:
        return groups

    def candidates(views: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Of each view, as they would be among all."""
        found = [part.a for part in _near(poses, views, among, max_distance, max_angle, np.not_equal)]
        return np.bincount(np.concatenate(found), minlength=count)[views] * count / len(among)

    everyone, shuffled = np.arange(count), generator.permutation(count)
    typical = candidates(shuffled[:_VIEWS_AT_ONCE], everyone).mean()
    if typical <= most:
        return groups
    each = candidates(shuffled, shuffled[: round(count * _COUNTED / typical)])
    crowded = shuffled[each > most]
    dealt = math.ceil(each[each > most].sum() / max(1, len(crowded)) / (_DEALT_SHARE * most))
    groups[crowded] = 1 + np.arange(len(crowded)) % max(1, dealt)
    return groups


def _near(
    poses: np.ndarray, views: np.ndarray, among: np.ndarray, max_distance: float, max_angle: float, relation: np.ufunc
) -> Iterator[Candidates]:
    """Pairs of one of the views and one of `among`, whose indices are in that relation. Each part is sorted."""
    positions, directions = poses[:, :3, 3], poses[:, :3, 2]
    tree = KDTree(positions[among])
    for start in range(0, len(views), _VIEWS_AT_ONCE):
        own = views[start : start + _VIEWS_AT_ONCE]
        near = KDTree(positions[own]).sparse_distance_matrix(tree, max_distance + _METRES_SLACK, output_type="ndarray")
        a, b = own[near["i"]], among[near["j"]]
        kept = np.flatnonzero(relation(a, b))
        a, b, distance = a[kept], b[kept], near["v"][kept]
        angle = degrees_between(directions[a], directions[b])
        kept = np.flatnonzero(angle <= max_angle + _DEGREES_SLACK)
        kept = kept[np.argsort(a[kept] * len(poses) + b[kept])]
        indices, measures = (a[kept], b[kept]), (distance[kept], angle[kept])
        yield Candidates(*np.array(indices, np.int32), *np.array(measures, np.float32))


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
