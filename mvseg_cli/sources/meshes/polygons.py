"""Cutting a mesh's polygons into triangles."""

from typing import NamedTuple

import mapbox_earcut
import numpy as np

_TRIANGLES_AT_ONCE = 1 << 18


class Triangles(NamedTuple):
    # Each one's three corners, as places in the list of all polygons' corners; and its polygon.
    corners: np.ndarray
    polygon: np.ndarray
    any_concave: bool


def triangulate(corner_counts: np.ndarray, indices: np.ndarray, vertices: np.ndarray) -> Triangles:
    """`indices` holds the polygons' vertices, corner after corner. Convex ones become fans, as in habitat-sim."""
    counts = corner_counts.astype(np.int32)
    sizes = np.maximum(counts - 2, 0)
    first_corner, first_triangle = np.cumsum(counts, dtype=np.int32) - counts, np.cumsum(sizes, dtype=np.int32) - sizes
    polygon = np.repeat(np.arange(len(counts), dtype=np.int32), sizes)
    first = first_corner[polygon]
    second = first + np.arange(1, len(polygon) + 1, dtype=np.int32) - first_triangle[polygon]
    corners = np.stack([first, second, second + 1], 1)

    any_concave = False
    for own in _folded_fans(corners, polygon, indices, vertices).tolist():
        start = first_corner[own]
        cut = _cut_ears(vertices[indices[start : start + counts[own]]].astype(np.float64))
        if len(cut):
            # Corners in a line need no triangle, and their places get ones with no area.
            corners[first_triangle[own] :][: sizes[own]] = start + np.pad(cut, ((0, sizes[own] - len(cut)), (0, 0)))
            any_concave = True
    return Triangles(corners, polygon, any_concave)


def _folded_fans(corners: np.ndarray, polygon: np.ndarray, indices: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """The polygons whose fans have triangles that face opposite ways, and so cover what the polygon does not."""
    rows = np.flatnonzero(np.bincount(polygon)[polygon] > 1).astype(np.int32)
    normals = np.empty((len(rows), 3), np.float32)
    for start in range(0, len(rows), _TRIANGLES_AT_ONCE):
        a, b, c = vertices[indices[corners[rows[start : start + _TRIANGLES_AT_ONCE]].T]].astype(np.float64)
        normals[start : start + _TRIANGLES_AT_ONCE] = np.cross(b - a, c - a)
    # A triangle with no area faces no way.
    has_area = normals.any(1)
    normals, owners = normals[has_area], polygon[rows[has_area]]
    turns_back = np.einsum("ij,ij->i", normals[:-1], normals[1:]) < 0
    return np.unique(owners[1:][turns_back & (owners[:-1] == owners[1:])])


def _cut_ears(points: np.ndarray) -> np.ndarray:
    """Triangles that face as the polygon does."""
    points = points - points[0]
    normal = np.cross(points[:-1], points[1:]).sum(0)
    flat = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), 1))
    cut = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3).astype(np.int32)
    a, b, c = points[cut.T]
    backwards = np.cross(b - a, c - a) @ normal < 0
    cut[backwards] = cut[backwards, ::-1]
    return cut[: len(points) - 2]
