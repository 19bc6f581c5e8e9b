"""Choosing the few views that between them show the most of a surface."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.likeness import BLOCK, squared_distances
from mvseg_cli.geometry.surface import Surface

_POINTS_PER_VIEW = 16_000
# A segment that fills this share of a view is large enough there to label.
_CLEAR_SHARE = 0.003
# The squared distance at which two segments' likeness has fallen to 1 / e.
_ALIKE = 0.17
# How much of the doubt about a segment goes when it has been looked at and left alone.
_CHECKED = 0.9
_MOST_TARGETS, _NEAREST = 8000, 64


def sight(surface: Surface, depth: np.ndarray, camera: Camera) -> sparse.csr_array:
    """One row, with each segment's share of the view."""
    segments = surface.segments_at(camera.lift(depth, max(1, round((depth.size / _POINTS_PER_VIEW) ** 0.5))))
    found, pixels = np.unique(segments[segments >= 0], return_counts=True)
    shares = (pixels / segments.size).astype(np.float32)
    return sparse.csr_array((shares, found, [0, len(found)]), (1, surface.segment_count))


def closest_views(sightings: sparse.csr_array, count: int) -> list[int]:
    """Up to `count` views that show the segments largest, and more while 1% of all that is in view is in none."""
    quality, shown = _quality(sightings, 1.0), sightings.sum(0)
    seen = np.zeros(len(shown), bool)
    chosen: list[int] = []
    for view in _greedy(quality, np.sqrt(shown), ()):
        if len(chosen) >= count and shown[seen].sum() >= 0.99 * shown.sum():
            break
        chosen.append(view)
        seen[quality[[view]].indices] = True
    return chosen


def views_to_label(sightings: sparse.csr_array, described: np.ndarray, already: Sequence[int]) -> Iterator[int]:
    """Best first. Labelling a segment also serves those like it, and large and small kinds of thing count alike.

    So a view is worth what it shows that is unlike anything in the views before it, and in those `already` labelled.
    """
    shown = sightings.sum(0)
    targets = np.flatnonzero(shown)
    targets = np.sort(np.random.default_rng(0).permutation(targets)[:_MOST_TARGETS])
    worth, nearest, likeness = [np.empty(0)], [], []
    for block in np.split(targets, range(BLOCK // 8, len(targets), BLOCK // 8)):
        alike = np.exp(-squared_distances(described[block], described) / _ALIKE) * (shown > 0)
        worth.append(shown[block] / np.maximum(alike @ shown, shown[block]))
        nearest.append(np.argpartition(-alike, min(_NEAREST, len(shown)) - 1, axis=1)[:, :_NEAREST].copy())
        likeness.append(np.take_along_axis(alike, nearest[-1], 1))
    neighbours, weights, quality = np.concatenate(nearest), np.concatenate(likeness), _quality(sightings, _CLEAR_SHARE)
    served = []
    for view in range(sightings.shape[0]):
        own = (quality[[view]].toarray()[0][neighbours] * weights).max(1)
        served.append(sparse.csr_array(np.where(own > 0.01, own, 0)[None]))
    return _greedy(sparse.vstack(served, "csr"), np.concatenate(worth), already)


def neediest_views(sightings: sparse.csr_array, sure: np.ndarray, already: np.ndarray) -> np.ndarray:
    """From the one that shows the most in doubt. What the views `already` looked at showed clearly counts less."""
    quality = _quality(sightings, _CLEAR_SHARE)
    checked = quality[already].max(0).toarray().ravel() if len(already) else 0
    doubt = (1 - sure) ** 2 * (1 - _CHECKED * checked)
    return np.argsort(-(sightings.sqrt() @ doubt), kind="stable")


def seen_share(sightings: sparse.csr_array, views: Sequence[int]) -> float:
    """Of all that is in view, the share on segments that these views see."""
    shown = sightings.sum(0)
    return float(shown[np.unique(sightings[list(views)].indices)].sum() / max(shown.sum(), 1e-9))


def _quality(sightings: sparse.csr_array, enough: float) -> sparse.csr_array:
    """From 0 to 1, which a view has for a segment that fills `enough` of it, or that no view shows larger."""
    quality, largest = sightings.copy(), sightings.max(0).toarray().ravel()
    quality.data = np.sqrt(np.minimum(1, quality.data / np.minimum(enough, largest[quality.indices])))
    return quality


def _greedy(quality: sparse.csr_array, worth: np.ndarray, already: Sequence[int]) -> Iterator[int]:
    """The rows in the order that raises the columns' best quality the most, by their worth."""
    best = np.zeros(len(worth), np.float32)

    def row(view: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(*quality.indptr[view : view + 2])
        return quality.indices[own], quality.data[own]

    for view in already:
        np.maximum.at(best, *row(view))
    # A view's gain only ever falls, so a stale one is a bound and few need computing again.
    queue = [(-np.inf, view) for view in sorted(set(range(quality.shape[0])) - set(already))]
    while queue:
        _, view = heapq.heappop(queue)
        columns, values = row(view)
        gain = float(worth[columns] @ np.maximum(values - best[columns], 0))
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, view))
        else:
            np.maximum.at(best, columns, values)
            yield view
