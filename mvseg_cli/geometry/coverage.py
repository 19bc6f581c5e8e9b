"""Choosing the views that together see the most surface, from depth alone."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.camera import Camera

_CELL_METRES = 0.15
_POINTS_PER_VIEW = 5000
# A surface seen from nearer than this counts in full.
_NEAR_METRES = 2.0


class Sighting(NamedTuple):
    """The surface cells that one view sees. A cell is a small cube with one of six facings, so clutter has many."""

    cells: np.ndarray
    pixels: np.ndarray
    quality: np.ndarray


def sight(depth: np.ndarray, camera: Camera) -> Sighting:
    points = camera.lift(depth, max(1, round((depth.size / _POINTS_PER_VIEW) ** 0.5)))
    normals = np.cross(points[1:, :-1] - points[:-1, :-1], points[:-1, 1:] - points[:-1, :-1]).reshape(-1, 3)
    known = np.isfinite(normals[:, 0])
    points, normals = points[:-1, :-1].reshape(-1, 3)[known], normals[known]
    axis = np.abs(normals).argmax(1)
    facing = 2 * axis + (normals[np.arange(len(axis)), axis] > 0)
    # The odd offset keeps cell borders off walls at round coordinates.
    cube = np.floor(points / _CELL_METRES + 0.371).astype(np.int64) & 0xFFFFF
    keys = cube[:, 0] << 43 | cube[:, 1] << 23 | cube[:, 2] << 3 | facing
    cells, cell_of, pixels = np.unique(keys, return_inverse=True, return_counts=True)
    distance = np.bincount(cell_of, np.linalg.norm(points - camera.world_from_camera[:3, 3], axis=1)) / pixels
    return Sighting(cells, pixels.astype(np.uint16), np.sqrt(np.minimum(1, _NEAR_METRES / distance)).astype(np.float16))


def choose_views(sightings: Sequence[Sighting], count: int, already: Sequence[int] = ()) -> tuple[list[int], float]:
    """Greedily, beyond those `already` chosen. Also gives the share of all pixels whose surface is then seen."""
    cells = np.unique(
        np.concatenate(
            [
                np.unique(np.concatenate([s.cells for s in sightings[i : i + 256]]))
                for i in range(0, len(sightings), 256)
            ]
        )
    )
    seen = [np.searchsorted(cells, sighting.cells).astype(np.int32) for sighting in sightings]
    pixels = np.zeros(len(cells))
    for own, sighting in zip(seen, sightings, strict=True):
        pixels[own] += sighting.pixels
    # The root lies between counting pixels, which favours walls, and counting cells, which favours stray corners.
    worth, best = np.sqrt(pixels), np.zeros(len(cells), np.float32)

    def take(view: int) -> None:
        best[seen[view]] = np.maximum(best[seen[view]], sightings[view].quality)

    for view in already:
        take(view)
    chosen: list[int] = []
    # A view's gain only ever falls, so a stale one is a bound and few need computing again.
    queue = [(-np.inf, view) for view in sorted(set(range(len(sightings))) - set(already))]
    while queue and len(chosen) < count:
        _, view = heapq.heappop(queue)
        gain = float((worth[seen[view]] * np.maximum(sightings[view].quality - best[seen[view]], 0)).sum())
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, view))
        else:
            chosen.append(view)
            take(view)
    return chosen, float(pixels[best > 0].sum() / max(1, pixels.sum()))
