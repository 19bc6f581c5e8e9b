"""Where one view's pixels land in another, and the IoU of two views.

Each loop comes in two halves: arithmetic that vectorises, then the depth look-ups that cannot.
"""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support.compiled import inlined, kernel

SAMPLES_PER_VIEW = 20_480
_BLOCK = 128
_TILE = 32


class Tolerance(NamedTuple):
    """Two depths agree if they differ by at most `metres + relative * depth`."""

    metres: float = 0.02
    relative: float = 0.02


class Samples(NamedTuple):
    """Some views' pixels with depth as (column z, row z, z), in blocks of neighbours with a bounding box each."""

    points: np.ndarray  # (views, blocks, 3, _BLOCK) float32, padded with NaN
    boxes: np.ndarray  # (views, 6, blocks) float32: centre, half size
    totals: np.ndarray  # (views,)


def project(depth_a: np.ndarray, depth_b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For each pixel of b, the flat index of the same surface point in a, or -1. `a_from_b` is a pixel map."""
    projection = np.empty(depth_b.shape, np.int32)
    _project(depth_a, depth_b, a_from_b, tolerance.metres * 1000.0, float(tolerance.relative), projection)
    return projection


def warp(image_a: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """View a's colours or labels as view b sees them; 0 where the projection is invalid."""
    warped = image_a.reshape(-1, *image_a.shape[2:])[projection]
    warped[projection < 0] = 0
    return warped


def iou_of_shares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x * y / np.maximum(x + y - x * y, 1e-300)


def sample_pixels(depths: np.ndarray) -> Samples:
    """An even, seeded sample of each view's pixels with depth; all of them if there are few."""
    blocks = -(-min(SAMPLES_PER_VIEW, depths[0].size) // _BLOCK)
    points = np.full((len(depths), blocks, 3, _BLOCK), np.nan, np.float32)
    boxes = np.full((len(depths), 6, blocks), np.nan, np.float32)
    scratch = np.empty(depths[0].size + 1, np.uint32)
    return Samples(
        points, boxes, np.array([_sample(*view, scratch) for view in zip(depths, points, boxes, strict=True)])
    )


def visible_shares(
    depths_a: np.ndarray, samples_b: Samples, a: np.ndarray, b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance
) -> np.ndarray:
    """For each pair of indices into the two stacks, the share of b's sampled pixels that are visible in a."""
    points, boxes, totals = samples_b
    # Pairs that look up the same depth map go together, while it is in the processor's cache.
    order = np.argsort(a, kind="stable")
    counts = _count_all(
        depths_a, points, boxes, a, b, a_from_b, order, tolerance.metres * 1000.0, float(tolerance.relative)
    )
    return counts / np.maximum(totals[b], 1)


def exact_visible_share(depth_a: np.ndarray, depth_b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance) -> float:
    """The share of all b's pixels with depth that are visible in a, in float64."""
    one_row = np.empty((1, depth_b.shape[1]), np.int32)
    visible, valid = _project(depth_a, depth_b, a_from_b, tolerance.metres * 1000.0, float(tolerance.relative), one_row)
    return visible / (valid or 1)


@kernel
def _project(
    depth_a: np.ndarray, depth_b: np.ndarray, m: np.ndarray, slack_mm: float, relative: float, out: np.ndarray
) -> tuple[int, int]:
    """Fills `out`, wrapping around its rows, and counts b's visible pixels and those with depth."""
    height_a, width_a = depth_a.shape
    flat_a = depth_a.ravel()
    width = depth_b.shape[1]
    z_in_a = np.empty(width, np.float64)
    index = np.empty(width, np.int32)
    xu, xt, yu, yt, zu, zt = m[0, 0], m[0, 3], m[1, 0], m[1, 3], m[2, 0], m[2, 3]
    visible = valid = 0
    for row in range(depth_b.shape[0]):
        x0, y0, z0 = m[0, 1] * row + m[0, 2], m[1, 1] * row + m[1, 2], m[2, 1] * row + m[2, 2]
        line, result = depth_b[row], out[row % out.shape[0]]
        first, last = np.int32(width), np.int32(-1)
        for column in range(width):
            d, c = np.float64(line[column]), np.int32(column)
            z = (zu * c + z0) * d + zt
            inverse = 1.0 / z
            u = np.floor(((xu * c + x0) * d + xt) * inverse + 0.5)
            v = np.floor(((yu * c + y0) * d + yt) * inverse + 0.5)
            lands = (d > 0) & (z > 0) & (u >= 0) & (u < width_a) & (v >= 0) & (v < height_a)
            index[column] = np.int32(v * width_a + u if lands else -1.0)
            z_in_a[column] = z
            result[column] = -1
            valid += d > 0
            first = min(first, c if lands else np.int32(width))
            last = max(last, c if lands else np.int32(-1))
        for i in range(np.uint64(first), np.uint64(last + 1)):
            found = np.float64(flat_a[np.uint32(max(index[i], 0))])
            agrees = (index[i] >= 0) & (found > 0) & (abs(z_in_a[i] - found) <= slack_mm + relative * found)
            result[i] = index[i] if agrees else -1
            visible += agrees
    return visible, valid


@kernel
def _sample(depth: np.ndarray, points: np.ndarray, boxes: np.ndarray, with_depth: np.ndarray) -> int:
    height, width = depth.shape
    valid = 0
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for row in range(top, min(top + _TILE, height)):
                line = depth[row, left : left + _TILE]
                for column in range(len(line)):
                    with_depth[np.uint64(valid)] = (row << 16) + left + column
                    valid += line[column] > 0
    total = min(valid, SAMPLES_PER_VIEW)
    state = 1
    for i in range(total):
        # One pixel at random from each equal stretch: a regular grid would beat against stripes in the depth.
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        pixel = with_depth[min(valid - 1, int((i + state / 2147483648.0) * (valid / total)))]
        row, column = pixel >> 16, pixel & 0xFFFF
        z = np.float32(depth[row, column])
        block, slot = i // _BLOCK, i % _BLOCK
        points[block, 0, slot], points[block, 1, slot], points[block, 2, slot] = column * z, row * z, z
    for block in range((total + _BLOCK - 1) // _BLOCK):
        for axis in range(3):
            low = high = points[block, axis, 0]
            for slot in range(min(_BLOCK, total - block * _BLOCK)):
                low, high = min(low, points[block, axis, slot]), max(high, points[block, axis, slot])
            boxes[axis, block], boxes[axis + 3, block] = (high + low) / 2, (high - low) * 0.501 + 1
    return total


@inlined
def _drop_boxes_behind(plane: np.ndarray, boxes: np.ndarray, kept: np.ndarray) -> None:
    a, b, c, d = plane[0], plane[1], plane[2], plane[3]
    for i in range(len(kept)):
        reach = abs(a) * boxes[3, i] + abs(b) * boxes[4, i] + abs(c) * boxes[5, i]
        kept[i] &= a * boxes[0, i] + b * boxes[1, i] + c * boxes[2, i] + d + reach >= 0


@kernel
def _count_visible(
    depth_a: np.ndarray, points: np.ndarray, boxes: np.ndarray, a_from_b: np.ndarray, slack_mm: float, relative: float
) -> int:
    height, width = np.float32(depth_a.shape[0]), np.float32(depth_a.shape[1])
    flat_a = depth_a.ravel()
    # Rows 0 to 2 project, with the half pixel of rounding folded in; rows 0, 1, 3 and 4 bound the frustum.
    m = np.empty((5, 4), np.float32)
    for j in range(4):
        x, y, z = a_from_b[0, j] + 0.5 * a_from_b[2, j], a_from_b[1, j] + 0.5 * a_from_b[2, j], a_from_b[2, j]
        m[0, j], m[1, j], m[2, j], m[3, j], m[4, j] = x, y, z, width * z - x, height * z - y
    kept = np.ones(len(points), np.bool_)
    for side in (0, 1, 3, 4):
        _drop_boxes_behind(m[side], boxes, kept)

    x0, x1, x2, x3, y0, y1, y2, y3 = m[0, 0], m[0, 1], m[0, 2], m[0, 3], m[1, 0], m[1, 1], m[1, 2], m[1, 3]
    z0, z1, z2, z3 = m[2, 0], m[2, 1], m[2, 2], m[2, 3]
    zero, one, slack, share = np.float32(0), np.float32(1), np.float32(slack_mm), np.float32(relative)
    index = np.empty(points.shape[2], np.uint32)
    z_in_a = np.empty(points.shape[2], np.float32)
    found = np.empty(points.shape[2], np.uint16)
    visible = 0
    for block in range(len(points)):
        if not kept[block]:
            continue
        for i in range(len(index)):
            p, q, r = points[block, 0, i], points[block, 1, i], points[block, 2, i]
            z = z0 * p + z1 * q + (z2 * r + z3)
            inverse = one / z
            u = np.floor((x0 * p + x1 * q + (x2 * r + x3)) * inverse)
            v = np.floor((y0 * p + y1 * q + (y2 * r + y3)) * inverse)
            lands = (z > zero) & (u >= zero) & (u < width) & (v >= zero) & (v < height)
            index[i] = np.int32(v * width + u if lands else zero)
            z_in_a[i] = z if lands else np.float32(np.inf)
        for i in range(len(index)):
            found[i] = flat_a[index[i]]
        for i in range(len(index)):
            d = np.float32(found[i])
            visible += (d > zero) & (abs(z_in_a[i] - d) <= slack + share * d)
    return visible


@kernel
def _count_all(
    depths_a: np.ndarray,
    points: np.ndarray,
    boxes: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    a_from_b: np.ndarray,
    order: np.ndarray,
    slack_mm: float,
    relative: float,
) -> np.ndarray:
    counts = np.empty(len(a), np.int64)
    for i in order:
        counts[i] = _count_visible(depths_a[a[i]], points[b[i]], boxes[b[i]], a_from_b[i], slack_mm, relative)
    return counts
