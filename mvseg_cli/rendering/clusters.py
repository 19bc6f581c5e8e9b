"""Triangles in small, compact clusters, which the rasteriser skips when they are out of view or hidden."""

from typing import NamedTuple

import numpy as np

from mvseg_cli.support.compiled import kernel

CLUSTER_TRIANGLES = 64


class Clusters(NamedTuple):
    boxes: np.ndarray  # (6, clusters) float32: centre, half size
    triangle_start: np.ndarray  # (clusters + 1,)
    vertex_start: np.ndarray  # (clusters + 1,)
    points: np.ndarray  # (3, cluster vertices) float32
    corners: np.ndarray  # (triangles, 3) uint8, within the cluster
    triangle: np.ndarray  # (triangles,) int32, the index in the mesh


def build_clusters(vertices: np.ndarray, triangles: np.ndarray) -> Clusters:
    keys = _sort_keys(vertices, triangles)
    order = np.argsort(keys, kind="stable").astype(np.int32)
    starts = _split(keys[order])
    boxes, vertex_start, points, corners = _gather(vertices, triangles, order, starts)
    return Clusters(boxes, starts, vertex_start, points, corners, order)


@kernel
def _sort_keys(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """A size class, so that a wall never swells the box of a teaspoon, then the Morton code of the centre."""
    reach = np.abs(vertices).max() + 1e-6
    keys = np.zeros(len(triangles), np.int64)
    for t in range(len(triangles)):
        size = 0.0
        for axis in range(3):
            a, b, c = vertices[triangles[t, 0], axis], vertices[triangles[t, 1], axis], vertices[triangles[t, 2], axis]
            size = max(size, max(a, b, c) - min(a, b, c))
            cell = min(int(((a + b + c) / 3 / reach + 1) * 2**19), 2**20 - 1)
            cell = (cell | cell << 32) & 0x1F00000000FFFF
            cell = (cell | cell << 16) & 0x1F0000FF0000FF
            cell = (cell | cell << 8) & 0x100F00F00F00F00F
            cell = (cell | cell << 4) & 0x10C30C30C30C30C3
            keys[t] |= ((cell | cell << 2) & 0x1249249249249249) << axis
        keys[t] |= (int(size > 0.06) + int(size > 0.25) + int(size > 1.0)) << 60
    return keys


@kernel
def _split(keys: np.ndarray) -> np.ndarray:
    """Cut sorted keys at their highest differing bit until each piece is one small cluster of one size class."""
    starts = [0]
    pending = [(0, len(keys))]
    while pending:
        start, stop = pending.pop()
        differing = keys[start] ^ keys[stop - 1]
        if differing >> 60 == 0 and stop - start <= CLUSTER_TRIANGLES >> (keys[start] >> 60):
            starts.append(stop)
            continue
        middle = (start + stop) // 2
        if differing:
            bit = 0
            while differing >> (bit + 1):
                bit += 1
            middle = start + np.searchsorted(keys[start:stop], keys[stop - 1] >> bit << bit)
        pending.append((middle, stop))
        pending.append((start, middle))
    return np.array(starts, np.int64)


@kernel
def _gather(
    vertices: np.ndarray, triangles: np.ndarray, order: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    count = len(starts) - 1
    corners = np.empty((len(order), 3), np.uint8)
    vertex_start = np.zeros(count + 1, np.int64)
    used = np.empty(3 * len(order), np.int32)
    slot = np.full(len(vertices), -1, np.int32)
    total = 0
    for cluster in range(count):
        for t in range(starts[cluster], starts[cluster + 1]):
            for corner in range(3):
                vertex = triangles[order[t], corner]
                if slot[vertex] < vertex_start[cluster]:
                    slot[vertex], used[total] = total, vertex
                    total += 1
                corners[t, corner] = slot[vertex] - vertex_start[cluster]
        vertex_start[cluster + 1] = total
    points, boxes = np.empty((3, total), np.float32), np.empty((6, count), np.float32)
    for axis in range(3):
        for cluster in range(count):
            low, high = np.inf, -np.inf
            for i in range(vertex_start[cluster], vertex_start[cluster + 1]):
                points[axis, i] = vertices[used[i], axis]
                low, high = min(low, points[axis, i]), max(high, points[axis, i])
            boxes[axis, cluster], boxes[axis + 3, cluster] = (high + low) / 2, (high - low) / 2 + 1e-4
    return boxes, vertex_start, points, corners
