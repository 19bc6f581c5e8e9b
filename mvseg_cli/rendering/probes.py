"""Questions about a mesh's free space: what a vertical line meets, what lies near a point, and what surrounds it."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, level_pose
from mvseg_cli.rendering.clusters import Clusters
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.rendering.visibility import ONE_SIDED, Vector, cross, dot
from mvseg_cli.support.compiled import inlined, kernel

_PROBE_SIZE = (24, 7)
_PROBE_INTRINSICS = intrinsics_from_hfov(_PROBE_SIZE, 90)
_PROBE_INTRINSICS[1, 1] = 4.0


class Hits(NamedTuple):
    """Where vertical lines meet the mesh, sorted by line and then upwards."""

    line: np.ndarray
    y: np.ndarray
    # Near level, and drawn when seen from above.
    supports: np.ndarray


def vertical_hits(rasterizer: Rasterizer, corner: np.ndarray, spacing: float, shape: tuple[int, int]) -> Hits:
    """Line i * shape[1] + j stands at x, z = corner + (i, j) * spacing."""
    # The nudge keeps the lines off the edges of meshes that are modelled on the same grid.
    start = corner - rasterizer.origin[::2] + [1.37e-4, 2.91e-4]
    surfaces = rasterizer.surfaces
    arguments = (
        surfaces.vertices,
        surfaces.triangles,
        rasterizer.clusters.triangle,
        surfaces.flags,
        start,
        spacing,
        shape,
    )
    hits = np.empty((_vertical_hits(*arguments, np.empty((0, 3))), 3))
    _vertical_hits(*arguments, hits)
    line, y, supports = hits[np.lexsort((hits[:, 1], hits[:, 0]))].T
    return Hits(line.astype(np.int64), y + rasterizer.origin[1], supports > 0)


@inlined
def _offset(vertices: np.ndarray, index: int, origin: Vector) -> Vector:
    return vertices[index, 0] - origin[0], vertices[index, 1] - origin[1], vertices[index, 2] - origin[2]


@inlined
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def _vertical_hits(
    vertices: np.ndarray,
    triangles: np.ndarray,
    order: np.ndarray,
    flags: np.ndarray,
    start: np.ndarray,
    spacing: float,
    shape: tuple[int, int],
    hits: np.ndarray,
) -> int:
    """Counts the hits, and stores as many as fit."""
    count = 0
    origin = start[0], 0.0, start[1]
    for t in range(len(order)):
        i0, i1, i2 = triangles[order[t], 0], triangles[order[t], 1], triangles[order[t], 2]
        a, b, c = _offset(vertices, i0, origin), _offset(vertices, i1, origin), _offset(vertices, i2, origin)
        normal = cross(_minus(b, a), _minus(c, a))
        if normal[1] == 0:
            continue
        supports = normal[1] ** 2 > 0.75 * dot(normal, normal) and (normal[1] > 0 or not flags[t] & ONE_SIDED)
        for i in range(
            max(0, int(np.ceil(min(a[0], b[0], c[0]) / spacing))),
            min(shape[0], int(max(a[0], b[0], c[0]) / spacing) + 1),
        ):
            for j in range(
                max(0, int(np.ceil(min(a[2], b[2], c[2]) / spacing))),
                min(shape[1], int(max(a[2], b[2], c[2]) / spacing) + 1),
            ):
                line = i * spacing, 0.0, j * spacing
                p, q, r = _minus(a, line), _minus(b, line), _minus(c, line)
                wa, wb, wc = cross(q, r)[1] / normal[1], cross(r, p)[1] / normal[1], cross(p, q)[1] / normal[1]
                if min(wa, wb, wc) >= 0:
                    if count < len(hits):
                        hits[count, 0], hits[count, 1], hits[count, 2] = (
                            i * shape[1] + j,
                            wa * a[1] + wb * b[1] + wc * c[1],
                            supports,
                        )
                    count += 1
    return count


def is_clear(rasterizer: Rasterizer, point: np.ndarray, radius: float) -> bool:
    """Whether every surface is at least `radius` from the point."""
    x, y, z = point - rasterizer.origin
    surfaces = rasterizer.surfaces
    return _is_clear(rasterizer.clusters, surfaces.vertices, surfaces.triangles, (x, y, z), radius - 1e-6)


@inlined
def _squared_distance_to_edge(a: Vector, b: Vector) -> float:
    edge = _minus(b, a)
    along = min(max(-dot(a, edge) / (dot(edge, edge) + 1e-300), 0.0), 1.0)
    return dot(a, a) + 2 * along * dot(a, edge) + along**2 * dot(edge, edge)


@kernel
def _is_clear(clusters: Clusters, vertices: np.ndarray, triangles: np.ndarray, point: Vector, radius: float) -> bool:
    boxes = clusters.boxes
    for cluster in range(boxes.shape[1]):
        gap = max(
            abs(boxes[0, cluster] - point[0]) - boxes[3, cluster],
            abs(boxes[1, cluster] - point[1]) - boxes[4, cluster],
            abs(boxes[2, cluster] - point[2]) - boxes[5, cluster],
        )
        if gap > radius:
            continue
        for t in clusters.triangle[clusters.triangle_start[cluster] : clusters.triangle_start[cluster + 1]]:
            a, b, c = (
                _offset(vertices, triangles[t, 0], point),
                _offset(vertices, triangles[t, 1], point),
                _offset(vertices, triangles[t, 2], point),
            )
            normal = cross(_minus(b, a), _minus(c, a))
            if min(dot(normal, cross(a, b)), dot(normal, cross(b, c)), dot(normal, cross(c, a))) > 0:
                squared = dot(normal, a) ** 2 / dot(normal, normal)
            else:
                squared = min(
                    _squared_distance_to_edge(a, b), _squared_distance_to_edge(b, c), _squared_distance_to_edge(c, a)
                )
            if squared < radius**2:
                return False
    return True


class Surroundings(NamedTuple):
    filled: float  # the share of all directions that meet a surface
    walled: float  # the same, of level directions
    area: float  # square metres in sight at eye level
    backs: float  # the share of the surfaces met that face away


class SurroundingsProbe:
    def __init__(self, rasterizer: Rasterizer) -> None:
        self._rasterizer = rasterizer
        self._two_sided = rasterizer.surfaces._replace(flags=rasterizer.surfaces.flags & ~np.uint8(ONE_SIDED))

    def __call__(self, point: np.ndarray) -> Surroundings:
        cameras = [Camera(_PROBE_INTRINSICS, level_pose(point, yaw)) for yaw in (0, 90, 180, 270)]
        views = [self._rasterizer.visibility(camera, _PROBE_SIZE, surfaces=self._two_sided) for camera in cameras]
        inverse_z, seen = map(np.array, zip(*views, strict=True))
        level = inverse_z[:, _PROBE_SIZE[1] // 2]
        # Each level pixel spans a triangle of height z and base z / focal length.
        area = (np.maximum(level, 0.1) ** -2.0).sum() / (2 * _PROBE_INTRINSICS[0, 0])
        corners = self._two_sided.vertices[self._two_sided.triangles[seen[seen >= 0]]] - (
            point - self._rasterizer.origin
        )
        backs = np.count_nonzero(np.linalg.det(corners) > 0) / max(1, len(corners))
        return Surroundings(float((seen >= 0).mean()), float((level > 0).mean()), float(area), backs)
