"""Where one view's pixels land in another, and the IoU of two views."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.landing import land_all
from mvseg_cli.support import lanes
from mvseg_cli.support.compiled import inlined, kernel
from mvseg_cli.support.lanes import Lanes

SAMPLES_PER_VIEW = 20_480
_BLOCK = 128
_TILE = 32
_NO_IDS = np.empty((0, 0), np.uint16)


class Tolerance(NamedTuple):
    """Two depths agree if they differ by at most `metres + relative * depth`."""

    metres: float = 0.02
    relative: float = 0.02


class Samples(NamedTuple):
    """Some views' pixels with depth, in blocks of neighbours."""

    pixels: np.ndarray  # (views, blocks, 3, _BLOCK) uint16: column, row, depth; padded with no depth
    boxes: np.ndarray  # (views, 6, blocks) float32: centre and half size of (column z, row z, z); padded with NaN
    totals: np.ndarray  # (views,)


def project(depth_a: np.ndarray, depth_b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For each pixel of b, the flat index of the same surface point in a, or -1. `a_from_b` is a pixel map."""
    projection, depth_b = np.empty(depth_b.shape, np.int32), np.ascontiguousarray(depth_b)
    land_all(depth_a, depth_b, pair_constants(depth_a.shape, a_from_b, tolerance), projection, 1, _NO_IDS)
    return projection


def with_ids(depth: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """A depth map with label ids in its upper bits, so that one look-up finds both."""
    return (ids.astype(np.uint32) << 16 | depth).view(np.int32)


def project_with_ids(a: np.ndarray, b: np.ndarray, constants: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """For a `with_ids` and b's depth: the projection of the pixels `[stride // 2 :: stride]`, and a's ids warped."""
    rows, warped = np.empty((len(b[stride // 2 :: stride]), b.shape[1]), np.int32), np.empty(b.shape, np.uint16)
    land_all(a, b, constants, rows, stride, warped)
    return rows[:, stride // 2 :: stride], warped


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
    pixels = np.zeros((len(depths), blocks, 3, _BLOCK), np.uint16)
    boxes = np.full((len(depths), 6, blocks), np.nan, np.float32)
    scratch = np.empty(depths[0].size + 1, np.int32)
    totals = [_sample(*view, scratch) for view in zip(depths, pixels, boxes, strict=True)]
    return Samples(pixels, boxes, np.array(totals))


def visible_shares(
    depths_a: np.ndarray, samples_b: Samples, a: np.ndarray, b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance
) -> np.ndarray:
    """For each pair of indices into the two stacks, the share of b's sampled pixels that are visible in a."""
    pixels, boxes, totals = samples_b
    # Pairs that look up the same depth map go together, while it is in the processor's cache.
    order = np.argsort(a, kind="stable")
    counts = _count_sampled(
        depths_a, pixels, boxes, a, b, pair_constants(depths_a.shape[1:], a_from_b, tolerance, np.float32), order
    )
    return counts / np.maximum(totals[b], 1)


def exact_visible_shares(
    depths_a: np.ndarray, depths_b: np.ndarray, a: np.ndarray, b: np.ndarray, a_from_b: np.ndarray, tolerance: Tolerance
) -> np.ndarray:
    """As `visible_shares`, over all b's pixels with depth."""
    shares = np.empty(len(a))
    for pair in np.argsort(a, kind="stable").tolist():
        depth_b = depths_b[b[pair]]
        visible = project(depths_a[a[pair]], depth_b, a_from_b[pair], tolerance) >= 0
        shares[pair] = np.count_nonzero(visible) / (np.count_nonzero(depth_b) or 1)
    return shares


def pair_constants(
    shape_a: tuple[int, ...], a_from_b: np.ndarray, tolerance: Tolerance, dtype: type = float
) -> np.ndarray:
    """Pixel maps (..., 4, 4) with the half pixel of rounding folded in, over a row of a's size and the tolerance."""
    constants: np.ndarray = np.empty((*a_from_b.shape[:-2], 4, 4), dtype)
    # On a grid, whole walls land exactly between two pixels. They round up, and not as rounding errors fall.
    half = 0.5 + max(1e-8, 4 * float(np.finfo(dtype).eps) * max(shape_a))
    constants[..., :2, :] = a_from_b[..., :2, :] + half * a_from_b[..., 2:, :]
    constants[..., 2, :] = a_from_b[..., 2, :]
    constants[..., 3, :] = *shape_a[::-1], tolerance.metres * 1000, tolerance.relative
    return constants


@inlined
def _row(m: np.ndarray, row: int) -> tuple[float, float, float, float]:
    return m[row, 0], m[row, 1], m[row, 2], m[row, 3]


@inlined
def _land(constants: tuple, column: Lanes, row: Lanes, depth: Lanes) -> tuple[Lanes, Lanes]:
    """The flat index in view a, or -1 outside it, and the depth there."""
    x, y, z, (width, height, _, _) = constants
    z_in_a = (z[0] * column + (z[1] * row + z[2])) * depth + z[3]
    inverse = 1 / z_in_a
    u = lanes.floor(((x[0] * column + (x[1] * row + x[2])) * depth + x[3]) * inverse)
    v = lanes.floor(((y[0] * column + (y[1] * row + y[2])) * depth + y[3]) * inverse)
    inside = (depth > 0) & (z_in_a > 0) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    return lanes.convert(lanes.where(inside, v * width + u, -1), np.int32), z_in_a


@inlined
def _agrees(constants: tuple, index: Lanes, z_in_a: Lanes, found: Lanes) -> Lanes:
    _, _, slack, relative = constants[3]
    return (index >= 0) & (found > 0) & (lanes.absolute(z_in_a - found) <= slack + relative * found)


@kernel
def _sample(depth: np.ndarray, pixels: np.ndarray, boxes: np.ndarray, with_depth: np.ndarray) -> int:
    height, width = depth.shape
    flat, valid = depth.ravel(), 0
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for row in range(top, min(top + _TILE, height)):
                for start in range(left, min(left + _TILE, width), lanes.WIDTH):
                    inside = lanes.counting(np.int32) + start < width
                    known = lanes.bits((lanes.load(flat, row * width + start) > 0) & inside)
                    if known == 0xFFFF:
                        lanes.store(with_depth, valid, lanes.counting(np.int32) + ((row << 16) + start))
                        valid, known = valid + lanes.WIDTH, 0
                    while known:
                        with_depth[np.uint64(valid)] = (row << 16) + start + lanes.lowest_bit(known)
                        valid, known = valid + 1, known & (known - 1)
    total = min(valid, SAMPLES_PER_VIEW)
    state = 1
    for block in range((total + _BLOCK - 1) // _BLOCK):
        low, high = (1 << 40, 1 << 40, 1 << 40), (0, 0, 0)
        for slot in range(min(_BLOCK, total - block * _BLOCK)):
            # One pixel at random from each equal stretch: a regular grid would beat against stripes in the depth.
            state = (state * 1103515245 + 12345) & 0x7FFFFFFF
            pixel = int(with_depth[min(valid - 1, int((block * _BLOCK + slot + state / 2**31) * (valid / total)))])
            row, column = pixel >> 16, pixel & 0xFFFF
            z = int(np.int64(depth[row, column]))
            pixels[block, 0, slot], pixels[block, 1, slot], pixels[block, 2, slot] = column, row, z
            low = min(low[0], column * z), min(low[1], row * z), min(low[2], z)
            high = max(high[0], column * z), max(high[1], row * z), max(high[2], z)
        for axis in range(3):
            boxes[axis, block], boxes[axis + 3, block] = (
                (high[axis] + low[axis]) / 2,
                (high[axis] - low[axis]) * 0.501 + 1,
            )
    return total


@inlined
def _reaches(plane: tuple, box: tuple) -> Lanes:
    """Whether some of each box lies on the plane's positive side."""
    reach = abs(plane[0]) * box[3] + abs(plane[1]) * box[4] + abs(plane[2]) * box[5]
    return plane[0] * box[0] + plane[1] * box[1] + plane[2] * box[2] + plane[3] + reach >= 0


@inlined
def _far_side(size: float, along: tuple, z: tuple) -> tuple:
    return size * z[0] - along[0], size * z[1] - along[1], size * z[2] - along[2], size * z[3] - along[3]


@kernel
def _count_sampled(
    depths_a: np.ndarray,
    pixels: np.ndarray,
    boxes: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    maps: np.ndarray,
    order: np.ndarray,
) -> np.ndarray:
    counts, blocks = np.zeros(len(a), np.int64), boxes.shape[2]
    indices, z_in_a = np.empty(lanes.WIDTH * _BLOCK, np.int32), np.empty(lanes.WIDTH * _BLOCK, np.float32)
    for pair in order:
        m, flat_a, own, box_table = (
            maps[pair],
            depths_a[a[pair]].ravel(),
            pixels[b[pair]].ravel(),
            boxes[b[pair]].ravel(),
        )
        constants = x, y, z, (width, height, _, _) = _row(m, 0), _row(m, 1), _row(m, 2), _row(m, 3)
        for first in range(0, blocks, lanes.WIDTH):
            box = (
                lanes.load(box_table, first),
                lanes.load(box_table, first + blocks),
                lanes.load(box_table, first + 2 * blocks),
                lanes.load(box_table, first + 3 * blocks),
                lanes.load(box_table, first + 4 * blocks),
                lanes.load(box_table, first + 5 * blocks),
            )
            in_frustum = (
                _reaches(x, box)
                & _reaches(y, box)
                & _reaches(_far_side(width, x, z), box)
                & _reaches(_far_side(height, y, z), box)
            )
            kept, landed = lanes.bits(in_frustum & (lanes.counting(np.int32) + first < blocks)), 0
            while kept:
                block, kept = first + lanes.lowest_bit(kept), kept & (kept - 1)
                for start in range(3 * _BLOCK * block, 3 * _BLOCK * block + _BLOCK, lanes.WIDTH):
                    column = lanes.convert(lanes.load(own, start), np.float32)
                    row = lanes.convert(lanes.load(own, start + _BLOCK), np.float32)
                    index, depth = _land(
                        constants, column, row, lanes.convert(lanes.load(own, start + 2 * _BLOCK), np.float32)
                    )
                    lanes.store(indices, landed, index)
                    lanes.store(z_in_a, landed, depth)
                    landed += lanes.WIDTH * (lanes.bits(index >= 0) != 0)
            for start in range(0, landed, lanes.WIDTH):
                index = lanes.load(indices, start)
                found = lanes.convert(lanes.gather(flat_a, lanes.where(index >= 0, index, 0), 0), np.float32)
                counts[pair] += lanes.count_bits(
                    lanes.bits(_agrees(constants, index, lanes.load(z_in_a, start), found))
                )
    return counts
