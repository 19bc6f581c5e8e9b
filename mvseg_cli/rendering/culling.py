"""Which clusters of triangles need drawing: those in view, and not behind what is drawn already."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel

_TILE_COLUMNS, _TILE_ROWS = lanes.WIDTH, 8


class Tiles(NamedTuple):
    # A lower bound on each tile's 1/z, made tight again only when that could hide a cluster.
    farthest: np.ndarray
    changed: np.ndarray


@kernel
def empty_tiles(width: int, height: int) -> Tiles:
    shape = -(-height // _TILE_ROWS), -(-width // _TILE_COLUMNS)
    return Tiles(np.zeros(shape, np.float32), np.zeros(shape, np.bool_))


@kernel
def screen_bounds(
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
def is_hidden(
    tiles: Tiles, bounds: np.ndarray, cluster: int, flat_z: np.ndarray, width: int, closest: np.float32
) -> bool:
    """Whether every tile under the cluster is covered by something with a 1/z above `closest`."""
    farthest, changed = tiles
    first_column, last_column, first_row, last_row = _tiles_under(bounds, cluster)
    for row in range(first_row, last_row + 1):
        for column in range(first_column, last_column + 1):
            if farthest[row, column] <= closest and changed[row, column]:
                farthest[row, column], changed[row, column] = _farthest_in_tile(flat_z, width, row, column), False
            if not farthest[row, column] > closest:
                return False
    return True


@inlined
def mark_changed(tiles: Tiles, bounds: np.ndarray, cluster: int) -> None:
    first_column, last_column, first_row, last_row = _tiles_under(bounds, cluster)
    for row in range(first_row, last_row + 1):
        for column in range(first_column, last_column + 1):
            tiles.changed[np.uint64(row), np.uint64(column)] = True
