"""Which triangle each pixel sees.

Triangles are rasterised in homogeneous coordinates: for corners p0, p1, p2 as (column z, row z, z), the cross
products of their pairs give three functions of the pixel that are positive inside, and whose sum is proportional
to 1/z. The near plane is then one more bound on each row's span, and two triangles that share an edge compute
the very same crossing, so no pixel falls between them.
"""

import math
from typing import NamedTuple

import numpy as np

from mvseg_cli.rendering import culling
from mvseg_cli.rendering import textures as tx
from mvseg_cli.rendering.clusters import CLUSTER_TRIANGLES, Clusters
from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel

ONE_SIDED, MASKED = 1, 2
# Surfaces closer than this share of their depth count as one, and the later triangle wins in every view.
_COPLANAR = 1e-5

Vector = tuple[float, float, float]


class Surfaces(NamedTuple):
    """The mesh as the kernels read it."""

    vertices: np.ndarray
    triangles: np.ndarray
    colors: np.ndarray  # empty without vertex colours
    uv: np.ndarray
    material_of: np.ndarray
    material_color: np.ndarray  # (materials, 3)
    material_texture: np.ndarray  # -1 for none
    material_cutoff: np.ndarray  # alpha, of 255
    flags: np.ndarray  # ONE_SIDED and MASKED, per triangle in cluster order


class _Canvas(NamedTuple):
    """The two images being drawn, flat."""

    inverse_z: np.ndarray
    seen: np.ndarray
    width: int
    height: int


class _Vertices(NamedTuple):
    """One cluster's, as (column z, row z, z)."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    # The first pixel centre at or after each vertex, and the last at or before it.
    after_x: np.ndarray
    before_x: np.ndarray
    after_y: np.ndarray
    before_y: np.ndarray


class _Cutout(NamedTuple):
    """A triangle's texture, where its alpha cuts holes."""

    image: tx.Level
    wrap_u: int
    wrap_v: int
    cutoff: int
    u_over_z: Vector
    v_over_z: Vector


_NO_CUTOUT = _Cutout((0, 0, 0), 0, 0, 0, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def blend(edges: tuple[Vector, Vector, Vector], a: float, b: float, c: float) -> Vector:
    """The function of the pixel that weighs three corner values by the edge functions."""
    e0, e1, e2 = edges
    return a * e0[0] + b * e1[0] + c * e2[0], a * e0[1] + b * e1[1] + c * e2[1], a * e0[2] + b * e1[2] + c * e2[2]


@inlined
def along_row(function: Vector, start: float, row: int, offsets: lanes.Lanes) -> lanes.Lanes:
    """A function of the pixel at columns `start + offsets`. Only the small steps are taken in float32."""
    return function[0] * start + function[1] * row + function[2] + function[0] * offsets


@kernel
def rasterize(
    clusters: Clusters,
    surfaces: Surfaces,
    pool: tx.TexturePool,
    m: np.ndarray,
    near: float,
    inverse_z: np.ndarray,
    seen: np.ndarray,
) -> None:
    """Fill `inverse_z` (0 for none) and `seen` (the triangle, or -1). `m` takes points to (column z, row z, z)."""
    height, width = seen.shape
    inverse_z[:], seen[:] = 0, -1
    canvas, tiles = _Canvas(inverse_z.ravel(), seen.ravel(), width, height), culling.empty_tiles(width, height)
    order, bounds = culling.screen_bounds(clusters.boxes, m, width, height, near)
    vertices, covering = _empty_vertices(), np.empty(CLUSTER_TRIANGLES + 1, np.uint64)
    for cluster in order:
        closest = np.float32((1 + 10 * _COPLANAR) / max(bounds[4, cluster], 1e-9))
        if culling.is_hidden(tiles, bounds, cluster, canvas.inverse_z, width, closest):
            continue
        _project(clusters, cluster, m, near, canvas, vertices)
        count = _find_covering(clusters, cluster, vertices, covering)
        for k in range(count):
            _draw_triangle(clusters, covering[k], vertices, surfaces, pool, near, canvas)
        if count:
            culling.mark_changed(tiles, bounds, cluster)


@kernel
def _empty_vertices() -> _Vertices:
    most = 3 * CLUSTER_TRIANGLES
    x, y, z = np.empty(most), np.empty(most), np.empty(most)
    after_x, before_x = np.empty(most, np.int32), np.empty(most, np.int32)
    after_y, before_y = np.empty(most, np.int32), np.empty(most, np.int32)
    return _Vertices(x, y, z, after_x, before_x, after_y, before_y)


@inlined
def _project(clusters: Clusters, cluster: int, m: np.ndarray, near: float, canvas: _Canvas, out: _Vertices) -> None:
    """In two loops without branches, which the compiler vectorises."""
    points, (x, y, z, after_x, before_x, after_y, before_y) = clusters.points, out
    first = np.uint64(clusters.vertex_start[cluster])
    count = np.uint64(clusters.vertex_start[cluster + 1]) - first
    mx, my, mz = (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])
    shift_x, shift_y, shift_z = m[0, 3], m[1, 3], m[2, 3]
    for i in range(count):
        point = np.float64(points[0, first + i]), np.float64(points[1, first + i]), np.float64(points[2, first + i])
        x[i], y[i], z[i] = dot(mx, point) + shift_x, dot(my, point) + shift_y, dot(mz, point) + shift_z
    for i in range(count):
        in_front, inverse = z[i] >= near, 1.0 / z[i]
        after_x[i], before_x[i] = _centres_around(x[i] * inverse, canvas.width, in_front)
        after_y[i], before_y[i] = _centres_around(y[i] * inverse, canvas.height, in_front)


@inlined
def _centres_around(position: float, length: int, in_front: bool) -> tuple[np.int32, np.int32]:
    """A triangle with a corner behind the near plane may reach any pixel."""
    after = min(max(np.ceil(position - 1e-6), 0.0), length) if in_front else 0.0
    before = min(max(np.floor(position + 1e-6), -1.0), length - 1.0) if in_front else length - 1.0
    return np.int32(after), np.int32(before)


@inlined
def _box(vertices: _Vertices, a: int, b: int, c: int) -> tuple[int, int, int, int]:
    """The first and last column, and the first and last row, of the pixel centres that a triangle may cover."""
    _, _, _, after_x, before_x, after_y, before_y = vertices
    left, right = min(after_x[a], after_x[b], after_x[c]), max(before_x[a], before_x[b], before_x[c])
    top, bottom = min(after_y[a], after_y[b], after_y[c]), max(before_y[a], before_y[b], before_y[c])
    return left, right, top, bottom


@inlined
def _find_covering(clusters: Clusters, cluster: int, vertices: _Vertices, covering: np.ndarray) -> int:
    """Most triangles of a fine mesh cover no pixel centre. Sifting them without branches is quicker."""
    corners, count = clusters.corners, 0
    for t in range(np.uint64(clusters.triangle_start[cluster]), np.uint64(clusters.triangle_start[cluster + 1])):
        left, right, top, bottom = _box(vertices, corners[t, 0], corners[t, 1], corners[t, 2])
        covering[np.uint64(count)] = t
        count += (left <= right) & (top <= bottom)
    return count


@inlined
def _draw_triangle(
    clusters: Clusters,
    t: int,
    vertices: _Vertices,
    surfaces: Surfaces,
    pool: tx.TexturePool,
    near: float,
    canvas: _Canvas,
) -> None:
    """`t` counts in the clusters' order."""
    a, b, c = clusters.corners[t, 0], clusters.corners[t, 1], clusters.corners[t, 2]
    x, y, z = vertices.x, vertices.y, vertices.z
    p0, p1, p2 = (x[a], y[a], z[a]), (x[b], y[b], z[b]), (x[c], y[c], z[c])
    volume = dot(p0, cross(p1, p2))
    # With y pointing down, a front face has a negative volume.
    if volume == 0 or (volume > 0 and surfaces.flags[t] & ONE_SIDED) or max(p0[2], p1[2], p2[2]) < near:
        return
    if volume > 0:
        edges = cross(p1, p2), cross(p2, p0), cross(p0, p1)
    else:
        edges = cross(p2, p1), cross(p0, p2), cross(p1, p0)
    weight = 1.0 / abs(volume)
    plane = blend(edges, weight, weight, weight)
    clipped, before_near = min(p0[2], p1[2], p2[2]) < near, (-plane[0], -plane[1], 1.0 / near - plane[2])
    slopes = 1.0 / edges[0][0], 1.0 / edges[1][0], 1.0 / edges[2][0]
    triangle, masked = clusters.triangle[t], surfaces.flags[t] & MASKED
    cutout = _cutout_of(surfaces, pool, triangle, edges, weight) if masked else _NO_CUTOUT

    left, right, top, bottom = _box(vertices, a, b, c)
    for row in range(top, bottom + 1):
        low, high = _narrow(np.float64(left), np.float64(right), edges[0], slopes[0], row)
        low, high = _narrow(low, high, edges[1], slopes[1], row)
        low, high = _narrow(low, high, edges[2], slopes[2], row)
        if clipped:
            low, high = _narrow(low, high, before_near, 1.0 / before_near[0], row)
        low = np.ceil(low)
        if low <= high:
            _fill_span(canvas, row, low, int(high) - int(low) + 1, plane, triangle, masked, cutout, pool.texels)


@inlined
def _cutout_of(
    surfaces: Surfaces, pool: tx.TexturePool, triangle: int, edges: tuple[Vector, Vector, Vector], weight: float
) -> _Cutout:
    material, uv = surfaces.material_of[triangle], surfaces.uv
    first_level, _, wrap_u, wrap_v, _ = tx.describe(pool.textures, surfaces.material_texture[material])
    a, b, c = surfaces.triangles[triangle, 0], surfaces.triangles[triangle, 1], surfaces.triangles[triangle, 2]
    u_over_z = blend(edges, uv[a, 0] * weight, uv[b, 0] * weight, uv[c, 0] * weight)
    v_over_z = blend(edges, uv[a, 1] * weight, uv[b, 1] * weight, uv[c, 1] * weight)
    cutoff = math.ceil(min(surfaces.material_cutoff[material], 256.0))
    return _Cutout(tx.level_of(pool.levels, first_level), wrap_u, wrap_v, cutoff, u_over_z, v_over_z)


@inlined
def _fill_span(
    canvas: _Canvas,
    row: int,
    first_column: float,
    length: int,
    plane: Vector,
    triangle: int,
    masked: int,
    cutout: _Cutout,
    texels: np.ndarray,
) -> None:
    """Give the triangle the pixels where its `plane` of 1/z is the nearest so far."""
    nearer, level = np.float32(1 + _COPLANAR), np.float32(1 - _COPLANAR)
    start = row * canvas.width + int(first_column)
    at_start, step = np.float32(plane[0] * first_column + plane[1] * row + plane[2]), np.float32(plane[0])
    for done in range(0, length, lanes.WIDTH):
        along = lanes.counting(np.float32) + done
        new, old = at_start + step * along, lanes.load(canvas.inverse_z, start + done)
        holder = lanes.load(canvas.seen, start + done)
        wins = (new > lanes.where(holder < triangle, old * level, old * nearer)) & (along < length)
        if masked:
            u = tx.wrap(along_row(cutout.u_over_z, first_column, row, along) / new, cutout.wrap_u)
            v = tx.wrap(along_row(cutout.v_over_z, first_column, row, along) / new, cutout.wrap_v)
            wins = wins & (tx.nearest(texels, cutout.image, u, v) >> 24 >= cutout.cutoff)
        lanes.store(canvas.inverse_z, start + done, lanes.where(wins, new, old))
        lanes.store(canvas.seen, start + done, lanes.where(wins, triangle, holder))


@inlined
def _narrow(low: float, high: float, edge: Vector, inverse_slope: float, row: int) -> tuple[float, float]:
    """The part of a row's span where an edge function is not negative."""
    rest = edge[1] * row + edge[2]
    crossing = -rest * inverse_slope
    if edge[0] > 0:
        low = max(low, crossing)
    elif edge[0] < 0:
        high = min(high, crossing)
    elif rest < 0:
        high = -1.0
    return low, high
