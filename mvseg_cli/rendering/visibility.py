"""Which triangle each pixel sees.

Triangles are rasterised in homogeneous coordinates: for corners p0, p1, p2 as (column z, row z, z), the cross
products of their pairs give three functions of the pixel that are positive inside, and whose sum is proportional
to 1/z. The near plane is then one more bound on each row's span, and two triangles that share an edge compute
the very same crossing, so no pixel falls between them.
"""

import math
from typing import NamedTuple

import numpy as np

from mvseg_cli.rendering import textures as tx
from mvseg_cli.rendering.clusters import CLUSTER_TRIANGLES, Clusters
from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel

ONE_SIDED, MASKED = 1, 2
_TILE_COLUMNS, _TILE_ROWS = lanes.WIDTH, 8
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
def _screen_bounds(
    boxes: np.ndarray, m: np.ndarray, width: int, height: int, near: float
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters that may cover a pixel centre, nearest first, and every cluster's (left, right, top, bottom, z)."""
    count = boxes.shape[1]
    bounds = np.empty((5, count), np.float32)
    x, y, z, dx, dy, dz = boxes[0], boxes[1], boxes[2], boxes[3], boxes[4], boxes[5]
    z0, z1, z2, z3, nearest_z = m[2, 0], m[2, 1], m[2, 2], m[2, 3], bounds[4]
    for i in range(count):
        nearest_z[i] = z0 * x[i] + z1 * y[i] + z2 * z[i] + z3 - (abs(z0) * dx[i] + abs(z1) * dy[i] + abs(z2) * dz[i])
    for axis in range(2):
        r0, r1, r2, r3, last = m[axis, 0], m[axis, 1], m[axis, 2], m[axis, 3], (width, height)[axis] - 1.0
        low, high = bounds[2 * axis], bounds[2 * axis + 1]
        for i in range(count):
            depth = z0 * x[i] + z1 * y[i] + z2 * z[i] + z3
            along = r0 * x[i] + r1 * y[i] + r2 * z[i] + r3
            centre = along / max(depth, near)
            reach = abs(r0 - centre * z0) * dx[i] + abs(r1 - centre * z1) * dy[i] + abs(r2 - centre * z2) * dz[i]
            reach = reach / nearest_z[i] + 0.01 if nearest_z[i] > near else np.inf
            before = along + abs(r0) * dx[i] + abs(r1) * dy[i] + abs(r2) * dz[i] < 0
            beyond = (
                along - last * depth
                > abs(r0 - last * z0) * dx[i] + abs(r1 - last * z1) * dy[i] + abs(r2 - last * z2) * dz[i]
            )
            outside = before | beyond | (2 * depth - nearest_z[i] < near)
            low[i] = max(np.ceil(centre - reach), 0.0)
            high[i] = -1.0 if outside else min(np.floor(centre + reach), last)
    # A counting sort on the leading bits of z, which grow as its logarithm does.
    bucket = np.empty(count, np.int32)
    starts = np.zeros(514, np.int64)
    for i in range(count):
        in_view = (bounds[0, i] <= bounds[1, i]) & (bounds[2, i] <= bounds[3, i])
        bits = int(np.float32(max(nearest_z[i], 0.0625)).view(np.int32))
        bucket[i] = min((bits - 0x3D800000) >> 18, 511) if in_view else 512
        starts[bucket[i] + 1] += in_view
    starts = np.cumsum(starts)
    order = np.empty(starts[512], np.int32)
    for i in range(count):
        if bucket[i] < 512:
            order[starts[bucket[i]]] = i
            starts[bucket[i]] += 1
    return order, bounds


@inlined
def _tiles_under(bounds: np.ndarray, cluster: int) -> tuple[int, int, int, int]:
    left, right, top, bottom = bounds[0, cluster], bounds[1, cluster], bounds[2, cluster], bounds[3, cluster]
    return int(left) // _TILE_COLUMNS, int(right) // _TILE_COLUMNS, int(top) // _TILE_ROWS, int(bottom) // _TILE_ROWS


@inlined
def _farthest_in_tile(flat_z: np.ndarray, width: int, row: int, column: int) -> float:
    start = row * _TILE_ROWS * width + column * _TILE_COLUMNS
    least = lanes.load(flat_z, start)
    for offset in range(start + width, min(start + _TILE_ROWS * width, len(flat_z)), width):
        values = lanes.load(flat_z, offset)
        least = lanes.where(values < least, values, least)
    return lanes.smallest(least)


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
    flat_z, flat_seen = inverse_z.ravel(), seen.ravel()
    # A lower bound on each tile's 1/z, made tight again only when that could hide a cluster.
    farthest = np.zeros((-(-height // _TILE_ROWS), -(-width // _TILE_COLUMNS)), np.float32)
    changed = np.zeros(farthest.shape, np.bool_)
    boxes, triangle_start, vertex_start, points, corners, triangle_ids = clusters
    flags, uv, triangles, (texels, levels, textures) = surfaces.flags, surfaces.uv, surfaces.triangles, pool
    material_of, material_texture, material_cutoff = (
        surfaces.material_of,
        surfaces.material_texture,
        surfaces.material_cutoff,
    )
    order, bounds = _screen_bounds(boxes, m, width, height, near)
    px, py, pz = np.empty(3 * CLUSTER_TRIANGLES), np.empty(3 * CLUSTER_TRIANGLES), np.empty(3 * CLUSTER_TRIANGLES)
    # Per vertex, the first pixel centres at or after it and the last at or before it, along each axis.
    after_x, before_x = np.empty(len(px), np.int32), np.empty(len(px), np.int32)
    after_y, before_y = np.empty(len(px), np.int32), np.empty(len(px), np.int32)
    survivors = np.empty(CLUSTER_TRIANGLES + 1, np.uint64)
    mx, my, mz = (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])
    shift_x, shift_y, shift_z = m[0, 3], m[1, 3], m[2, 3]
    nearer, level = np.float32(1 + _COPLANAR), np.float32(1 - _COPLANAR)

    for cluster in order:
        first_column, last_column, first_row, last_row = _tiles_under(bounds, cluster)
        closest = np.float32((1 + 10 * _COPLANAR) / max(bounds[4, cluster], 1e-9))
        row, column, hidden = first_row, first_column, True
        while hidden and row <= last_row:
            if farthest[row, column] <= closest and changed[row, column]:
                farthest[row, column], changed[row, column] = _farthest_in_tile(flat_z, width, row, column), False
            hidden = farthest[row, column] > closest
            row, column = (row, column + 1) if column < last_column else (row + 1, first_column)
        if hidden:
            continue
        first = np.uint64(vertex_start[cluster])
        count = np.uint64(vertex_start[cluster + 1]) - first
        for i in range(count):
            point = np.float64(points[0, first + i]), np.float64(points[1, first + i]), np.float64(points[2, first + i])
            px[i], py[i], pz[i] = dot(mx, point) + shift_x, dot(my, point) + shift_y, dot(mz, point) + shift_z
        for i in range(count):
            in_front, inverse = pz[i] >= near, 1.0 / pz[i]
            u, v = px[i] * inverse, py[i] * inverse
            after_x[i] = np.int32(min(max(np.ceil(u - 1e-6), 0.0), width) if in_front else 0.0)
            before_x[i] = np.int32(min(max(np.floor(u + 1e-6), -1.0), width - 1.0) if in_front else width - 1.0)
            after_y[i] = np.int32(min(max(np.ceil(v - 1e-6), 0.0), height) if in_front else 0.0)
            before_y[i] = np.int32(min(max(np.floor(v + 1e-6), -1.0), height - 1.0) if in_front else height - 1.0)
        # Most triangles of a fine mesh cover no pixel centre. Sifting them without branches is quicker.
        kept = 0
        for t in range(np.uint64(triangle_start[cluster]), np.uint64(triangle_start[cluster + 1])):
            a, b, c = corners[t, 0], corners[t, 1], corners[t, 2]
            survivors[np.uint64(kept)] = t
            kept += (min(after_x[a], after_x[b], after_x[c]) <= max(before_x[a], before_x[b], before_x[c])) & (
                min(after_y[a], after_y[b], after_y[c]) <= max(before_y[a], before_y[b], before_y[c])
            )

        for k in range(kept):
            t = survivors[k]
            a, b, c = corners[t, 0], corners[t, 1], corners[t, 2]
            p0, p1, p2 = (px[a], py[a], pz[a]), (px[b], py[b], pz[b]), (px[c], py[c], pz[c])
            volume = dot(p0, cross(p1, p2))
            # With y pointing down, a front face has a negative volume.
            if volume == 0 or (volume > 0 and flags[t] & ONE_SIDED) or max(p0[2], p1[2], p2[2]) < near:
                continue
            edges = (
                (cross(p1, p2), cross(p2, p0), cross(p0, p1))
                if volume > 0
                else (cross(p2, p1), cross(p0, p2), cross(p1, p0))
            )
            weight = 1.0 / abs(volume)
            plane = blend(edges, weight, weight, weight)
            clipped = min(p0[2], p1[2], p2[2]) < near
            before_near = -plane[0], -plane[1], 1.0 / near - plane[2]
            slopes = 1.0 / edges[0][0], 1.0 / edges[1][0], 1.0 / edges[2][0]
            left, right = min(after_x[a], after_x[b], after_x[c]), max(before_x[a], before_x[b], before_x[c])
            top, bottom = min(after_y[a], after_y[b], after_y[c]), max(before_y[a], before_y[b], before_y[c])
            triangle, step, masked = triangle_ids[t], np.float32(plane[0]), flags[t] & MASKED
            if masked:
                material = material_of[triangle]
                base, _, wrap_u, wrap_v, _ = tx.describe(textures, material_texture[material])
                image, cutoff = tx.level_of(levels, base), math.ceil(min(material_cutoff[material], 256.0))
                i0, i1, i2 = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
                u_of = blend(edges, uv[i0, 0] * weight, uv[i1, 0] * weight, uv[i2, 0] * weight)
                v_of = blend(edges, uv[i0, 1] * weight, uv[i1, 1] * weight, uv[i2, 1] * weight)
            for row in range(top, bottom + 1):
                low, high = _narrow(np.float64(left), np.float64(right), edges[0], slopes[0], row)
                low, high = _narrow(low, high, edges[1], slopes[1], row)
                low, high = _narrow(low, high, edges[2], slopes[2], row)
                if clipped:
                    low, high = _narrow(low, high, before_near, 1.0 / before_near[0], row)
                low = np.ceil(low)
                if not low <= high:
                    continue
                start, length = row * width + int(low), int(high) - int(low) + 1
                at_start = np.float32(plane[0] * low + plane[1] * row + plane[2])
                for done in range(0, length, lanes.WIDTH):
                    along = lanes.counting(np.float32) + done
                    new, old, holder = (
                        at_start + step * along,
                        lanes.load(flat_z, start + done),
                        lanes.load(flat_seen, start + done),
                    )
                    wins = (new > lanes.where(holder < triangle, old * level, old * nearer)) & (along < length)
                    if masked:
                        u, v = along_row(u_of, low, row, along) / new, along_row(v_of, low, row, along) / new
                        alpha = tx.nearest(texels, image, tx.wrap(u, wrap_u), tx.wrap(v, wrap_v)) >> 24
                        wins = wins & (alpha >= cutoff)
                    lanes.store(flat_z, start + done, lanes.where(wins, new, old))
                    lanes.store(flat_seen, start + done, lanes.where(wins, triangle, holder))
        if kept:
            for row in range(first_row, last_row + 1):
                for column in range(first_column, last_column + 1):
                    changed[np.uint64(row), np.uint64(column)] = True
