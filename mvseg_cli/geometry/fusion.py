"""Fusing views into a surface. Only sums are kept, so memory follows the surface's area and not the views."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.depth import depth_edges
from mvseg_cli.geometry.segments import segment_cells
from mvseg_cli.geometry.surface import Grid, Surface, find_keys

_CELL_METRES = 0.03
# Views are thinned to about this focal length, at which neighbouring pixels are a cell apart at 5 m.
_FOCAL = 160
# A view adds nothing once this share of it falls on cells that so many views have seen.
_KNOWN_SHARE, _ENOUGH_VIEWS = 0.97, 6


class Sums(NamedTuple):
    """What some views saw, by cell in order of key."""

    keys: np.ndarray
    # Rows of: position from the grid's origin, normal and colour, each summed over pixels; the pixels; the views.
    values: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, values: np.ndarray) -> "Sums":
        cells, cell_of = np.unique(keys, return_inverse=True)
        return cls(cells, np.stack([np.bincount(cell_of, own, len(cells)).astype(np.float32) for own in values.T], 1))

    @classmethod
    def empty(cls) -> "Sums":
        return cls(np.empty(0, np.int64), np.empty((0, 11), np.float32))

    @classmethod
    def joined(cls, parts: Iterable["Sums"]) -> "Sums":
        return cls.of(*map(np.concatenate, zip(*parts, strict=True)))


def _pixel_step(camera: Camera) -> int:
    return max(1, round(camera.intrinsics[0, 0] / _FOCAL))


def cell_size(depths: Iterable[tuple[np.ndarray, Camera]]) -> float:
    """Larger than usual where a pixel of the typical view is, or the cells would not touch."""
    pixels = [np.median(depth[depth > 0]) / 1000 * _pixel_step(own) / own.intrinsics[0, 0] for depth, own in depths]
    return round(max(_CELL_METRES, 1.5 * float(np.median(pixels))), 3)


def adds_to(sums: Sums, depth: np.ndarray, camera: Camera, grid: Grid) -> bool:
    points = camera.lift(depth, max(1, min(depth.shape) // 24)).reshape(-1, 3)
    cells = find_keys(sums.keys, grid.keys(points[np.isfinite(points[:, 0])]))
    known = int(np.count_nonzero(sums.values[cells[cells >= 0], -1] >= _ENOUGH_VIEWS))
    return known <= _KNOWN_SHARE * len(cells)


def view_sums(color: np.ndarray, depth: np.ndarray, camera: Camera, grid: Grid) -> Sums:
    step = _pixel_step(camera)
    sampled = np.s_[step // 2 :: step, step // 2 :: step]
    points = camera.lift(depth, step) - grid.origin
    # At a jump in depth a sensor reports points that lie on neither side, and the colour may be the other side's.
    points[depth_edges(depth[sampled])] = np.nan
    normals = np.cross(_slope(points, 0), _slope(points, 1))
    lengths = np.linalg.norm(normals, axis=2, keepdims=True)
    kept = lengths[..., 0] > 0
    points, normals = points[kept], normals[kept] / lengths[kept]
    values = np.column_stack([points, normals, color[sampled][kept], np.ones((len(points), 2))])
    sums = Sums.of(grid.keys(points + grid.origin), values)
    sums.values[:, -1] = 1
    return sums


def _slope(points: np.ndarray, axis: int) -> np.ndarray:
    """To both neighbours along an image axis, or to the one that has a point. 0 if neither has."""
    steps = np.nan_to_num(np.diff(points, axis=axis, prepend=np.nan, append=np.nan))
    return np.delete(steps, 0, axis) + np.delete(steps, -1, axis)


def fused(sums: Sums, grid: Grid) -> Surface:
    offsets, normals, colors, pixels, views = np.split(sums.values, [3, 6, 9, 10], axis=1)
    normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-6)
    offsets, colors = offsets / pixels, np.rint(colors / pixels).astype(np.uint8)
    segments = segment_cells(sums.keys, normals, colors)
    kept = segments >= 0
    arrays = sums.keys, offsets, normals, colors, pixels[:, 0], views[:, 0], segments
    return Surface(grid, *(own[kept] for own in arrays))
