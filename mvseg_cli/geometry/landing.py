"""The kernel that lands every pixel of view b in view a.

Its results are those of float64. A row is worked in float32, and the few pixels that lie within its rounding error of
another result are then done again. Each step is a short loop of its own, which the compiler vectorises.

`m` is a pixel map, over a row of a's width, its height and the tolerance.
"""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel

_UNSEEN, _DOUBTFUL = np.int32(-1), np.int32(-2)
# No result has more than seven roundings, each of 2 ** -24 of its terms' size.
_ROUNDING = 8 * 2.0**-24
_DEPTH_BITS = 0xFFFF
# Plain numbers would turn the arithmetic into float64.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class _Row(NamedTuple):
    """One value for each pixel in a row of b."""

    column: np.ndarray
    # Where it lies in a.
    u: np.ndarray
    v: np.ndarray
    z: np.ndarray
    # How far it can lie from the middle of one of a's pixels, and be surely in it.
    reach: np.ndarray
    # That pixel's flat index, and its value.
    landed: np.ndarray
    found: np.ndarray
    # The same index, where the depths agree.
    visible: np.ndarray


@kernel
def land_all(
    a: np.ndarray, depth_b: np.ndarray, m: np.ndarray, indices: np.ndarray, stride: int, warped: np.ndarray
) -> None:
    """Fills `indices` from each `stride`th row. `warped`, unless empty, gets the ids that `a` holds over its depth."""
    flat_a, width = a.ravel(), depth_b.shape[1]
    real, whole = np.empty((4, width), np.float32), np.empty((3, width), np.int32)
    own = _Row(np.arange(width).astype(np.float32), real[0], real[1], real[2], real[3], whole[0], whole[1], whole[2])
    for row in range(len(depth_b)):
        depths = depth_b[row]
        _move(m, row, depths, own)
        _round(m, depths, own)
        for i in range(width):
            own.found[i] = flat_a[np.uint32(max(own.landed[i], np.int32(0)))]
        _compare(m, row, own)
        _settle_doubts(m, flat_a, row, depths, own)
        if row % stride == stride // 2:
            line = indices[row // stride]
            for i in range(width):
                line[i] = own.visible[i]
        if len(warped):
            ids = warped[row]
            for i in range(width):
                found_id = np.uint16(own.found[i] >> 16)
                ids[i] = found_id if own.visible[i] >= 0 else 0


@inlined
def _along_row(m: np.ndarray, axis: int, row: int) -> tuple:
    return np.float32(m[axis, 0]), np.float32(m[axis, 1] * row + m[axis, 2]), np.float32(m[axis, 3])


@inlined
def _move(m: np.ndarray, row: int, depths: np.ndarray, own: _Row) -> None:
    x, y, z = _along_row(m, 0, row), _along_row(m, 1, row), _along_row(m, 2, row)
    # The error in u or v is at most (growing * depth + fixed) / z.
    side = max(m[3, 0], m[3, 1]) + 1
    slope = max(abs(x[0]), abs(y[0])) + side * abs(z[0])
    growing = np.float32(_ROUNDING * (slope * len(depths) + max(abs(x[1]), abs(y[1])) + side * abs(z[1])))
    fixed = np.float32(_ROUNDING * (max(abs(x[2]), abs(y[2])) + side * abs(z[2])))
    for i in range(len(depths)):
        column, depth = own.column[i], np.float32(depths[i])
        z_in_a = (z[0] * column + z[1]) * depth + z[2]
        inverse = _ONE / z_in_a
        own.u[i] = ((x[0] * column + x[1]) * depth + x[2]) * inverse
        own.v[i] = ((y[0] * column + y[1]) * depth + y[2]) * inverse
        own.z[i] = z_in_a
        own.reach[i] = _HALF - (growing * depth + fixed) * abs(inverse)


@inlined
def _round(m: np.ndarray, depths: np.ndarray, own: _Row) -> None:
    width, height = np.float32(m[3, 0]), np.float32(m[3, 1])
    for i in range(len(depths)):
        u, v, reach = own.u[i], own.v[i], own.reach[i]
        left, top = np.floor(u), np.floor(v)
        sure = (abs(u - left - _HALF) < reach) & (abs(v - top - _HALF) < reach)
        inside = (own.z[i] > _ZERO) & (u >= _ZERO) & (u < width) & (v >= _ZERO) & (v < height)
        index = np.int32(top * width + left)
        index = index if inside else _UNSEEN
        index = index if sure else _DOUBTFUL
        own.landed[i] = index if depths[i] > 0 else _UNSEEN


@inlined
def _compare(m: np.ndarray, row: int, own: _Row) -> None:
    slack, relative = np.float32(m[3, 2]), np.float32(m[3, 3])
    z = _along_row(m, 2, row)
    steepest = abs(z[0]) * len(own.visible) + abs(z[1])
    error = np.float32(_ROUNDING * ((steepest + 1 + relative) * _DEPTH_BITS + abs(z[2]) + slack))
    for i in range(len(own.visible)):
        landed, found = own.landed[i], np.float32(np.int32(own.found[i] & _DEPTH_BITS))
        excess = abs(own.z[i] - found) - (slack + relative * found)
        index = landed if (excess < _ZERO) & (found > _ZERO) else _UNSEEN
        index = index if abs(excess) > error else _DOUBTFUL
        own.visible[i] = index if landed >= 0 else landed


@inlined
def _settle_doubts(m: np.ndarray, flat_a: np.ndarray, row: int, depths: np.ndarray, own: _Row) -> None:
    for start in range(0, len(depths), lanes.WIDTH):
        doubts = lanes.bits(lanes.load(own.visible, start) == _DOUBTFUL)
        while doubts:
            column, doubts = start + lanes.lowest_bit(doubts), doubts & (doubts - 1)
            index = _land_exactly(m, flat_a, column, row, depths[column])
            own.visible[column], own.found[column] = index, flat_a[max(index, 0)]


@inlined
def _land_exactly(m: np.ndarray, flat_a: np.ndarray, column: int, row: int, depth: int) -> int:
    width, height, slack, relative = m[3, 0], m[3, 1], m[3, 2], m[3, 3]
    z = (m[2, 0] * column + (m[2, 1] * row + m[2, 2])) * depth + m[2, 3]
    u = ((m[0, 0] * column + (m[0, 1] * row + m[0, 2])) * depth + m[0, 3]) * (1 / z)
    v = ((m[1, 0] * column + (m[1, 1] * row + m[1, 2])) * depth + m[1, 3]) * (1 / z)
    if not (z > 0 and 0 <= u < width and 0 <= v < height):
        return -1
    index = int(v) * int(width) + int(u)
    found = flat_a[index] & _DEPTH_BITS
    return index if found > 0 and abs(z - found) <= slack + relative * found else -1
