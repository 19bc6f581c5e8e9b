"""Felzenszwalb and Huttenlocher's graph segmentation, with scikit-image's units and partition.

An edge is one uint64: the leading bits of its squared float64 cost, then its id. One sort orders them all.
"""

from typing import Any

import numpy as np

from mvseg_cli.support.compiled import inlined, kernel


def felzenszwalb(color: np.ndarray, scale: float, sigma: float, min_size: int) -> np.ndarray:
    """Region ids from 1, in order of first appearance, for an RGB uint8 image."""
    height, width = color.shape[:2]
    radius = int(4 * sigma + 0.5)
    weights = np.exp(-0.5 / sigma**2 * np.arange(-radius, radius + 1) ** 2) if radius else np.ones(1)
    rows, columns = (np.pad(np.arange(side), radius, "symmetric") for side in (height, width))
    planes = _blur(np.ascontiguousarray(color), weights / weights.sum(), rows, columns)
    id_mask = np.uint64((1 << (4 * height * width).bit_length()) - 1)
    parent = np.full(height * width, -1, np.int32)
    edges = _edges(planes, id_mask, parent)
    edges.sort()
    return _merge(edges, id_mask, parent, width, scale / 255.0, min_size).reshape(height, width)


@kernel
def _blur(color: np.ndarray, weights: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A Gaussian, as planes (rows, 3, columns). `rows` and `columns` index the image with its mirrored border."""
    height, width, _ = color.shape
    radius = len(weights) // 2
    flat = color.reshape(height, width * 3)
    planes = np.empty((height, 3, width))
    mixed, padded = np.empty(width * 3), np.empty(width + 2 * radius)
    unit = 1.0 / 255.0
    for row in range(height):
        line, weight = flat[row], weights[radius]
        for i in range(width * 3):
            mixed[i] = line[i] * unit * weight
        for tap in range(radius):
            above, below, weight = flat[rows[row + tap]], flat[rows[row + 2 * radius - tap]], weights[tap]
            for i in range(width * 3):
                mixed[i] += (above[i] * unit + below[i] * unit) * weight
        for channel in range(3):
            for i in range(len(padded)):
                padded[i] = mixed[np.uint64(columns[i] * 3 + channel)]
            out, middle, weight = planes[row, channel], padded[radius:], weights[radius]
            for i in range(width):
                out[i] = middle[i] * weight
            for tap in range(radius):
                left, right, weight = padded[tap:], padded[2 * radius - tap :], weights[tap]
                for i in range(width):
                    out[i] += (left[i] + right[i]) * weight
    return planes


@inlined
def root_of(parent: np.ndarray, pixel: Any) -> int:
    """A root holds minus its region's size."""
    root = pixel
    while parent[np.uint64(root)] >= 0:
        root = parent[np.uint64(root)]
    if root != pixel:
        parent[np.uint64(pixel)] = root
    return root


@inlined
def join_sets(parent: np.ndarray, a: int, b: int) -> int:
    larger, smaller = (a, b) if parent[np.uint64(a)] <= parent[np.uint64(b)] else (b, a)
    parent[np.uint64(larger)] += parent[np.uint64(smaller)]
    parent[np.uint64(smaller)] = larger
    return larger


@kernel
def _edges(planes: np.ndarray, id_mask: np.uint64, parent: np.ndarray) -> np.ndarray:
    """Edges to the right, lower, lower-right and lower-left neighbours. Those of no cost are joined here."""
    height, _, width = planes.shape
    edges = np.empty(4 * height * width, np.uint64)
    squared = np.empty(width)
    bits = squared.view(np.uint64)
    count = 0
    for row in range(height):
        for direction in range(4 if row + 1 < height else 1):
            down, right = min(direction, 1), (1, 0, 1, -1)[direction]
            start, length = max(0, -right), width - abs(right)
            red, green, blue = planes[row, 0, start:], planes[row, 1, start:], planes[row, 2, start:]
            other = planes[row + down]
            red2, green2, blue2 = other[0, start + right :], other[1, start + right :], other[2, start + right :]
            for i in range(length):
                squared[i] = (red[i] - red2[i]) ** 2 + (green[i] - green2[i]) ** 2 + (blue[i] - blue2[i]) ** 2
            first = row * width + start
            for i in range(length):
                if bits[i]:
                    edges[np.uint64(count)] = (bits[i] & ~id_mask) | np.uint64((first + i) * 4 + direction)
                    count += 1
                elif (
                    i == 0
                    or direction == 0
                    or bits[i - 1]
                    or red[i] != red[i - 1]
                    or green[i] != green[i - 1]
                    or blue[i] != blue[i - 1]
                ):
                    # Otherwise the edge before this one, and the two rows' own edges, join the same pixels.
                    a, b = root_of(parent, first + i), root_of(parent, first + i + down * width + right)
                    if a != b:
                        join_sets(parent, a, b)
    return edges[:count]


@kernel
def _merge(
    edges: np.ndarray, id_mask: np.uint64, parent: np.ndarray, width: int, scale: float, min_size: int
) -> np.ndarray:
    offsets = np.array([1, width, width + 1, width - 1])
    threshold = np.empty(len(parent), np.float32)
    for pixel in range(len(parent)):
        threshold[pixel] = scale / -parent[pixel]
    refused = 0
    for i in range(len(edges)):
        edge = edges[i]
        first = np.int64((edge & id_mask) >> np.uint64(2))
        a, b = root_of(parent, first), root_of(parent, first + offsets[edge & np.uint64(3)])
        if a != b:
            cost = np.sqrt(np.uint64(edge & ~id_mask).view(np.float64))
            if cost < min(threshold[np.uint64(a)], threshold[np.uint64(b)]):
                root = np.uint64(join_sets(parent, a, b))
                threshold[root] = cost + scale / -parent[root]
            else:
                edges[np.uint64(refused)] = np.uint64(a) << np.uint64(32) | np.uint64(b)
                refused += 1
    for i in range(refused):
        a, b = (
            root_of(parent, np.int64(edges[i] >> np.uint64(32))),
            root_of(parent, np.int64(edges[i] & np.uint64(0xFFFFFFFF))),
        )
        if a != b and max(parent[np.uint64(a)], parent[np.uint64(b)]) > -min_size:
            join_sets(parent, a, b)
    ids = np.zeros(len(parent), np.int32)
    count = 0
    for pixel in range(len(parent)):
        root = np.uint64(root_of(parent, pixel))
        if ids[root] == 0:
            count += 1
            ids[root] = count
        ids[pixel] = ids[root]
    return ids
