"""Grouping a surface's cells into segments of one shape and colour, by Felzenszwalb's method on their neighbours."""

import numpy as np

from mvseg_cli.geometry.felzenszwalb import join_sets, root_of
from mvseg_cli.geometry.surface import NEIGHBOURS, find_keys
from mvseg_cli.support.compiled import kernel

_SCALE, _LEAST_CELLS = 0.3, 8


def segment_cells(keys: np.ndarray, normals: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Each cell's segment, from 0. A speck that touches nothing else is a sensor's noise, and gets -1."""
    firsts, seconds, costs = [], [], []
    for offset in NEIGHBOURS[NEIGHBOURS > 0]:
        found = find_keys(keys, keys + offset)
        a = np.flatnonzero(found >= 0).astype(np.int32)
        b = found[a].astype(np.int32)
        bend = 1 - (normals[a] * normals[b]).sum(1)
        costs.append(bend + np.linalg.norm(colors[a] - colors[b].astype(np.float32), axis=1) / 255)
        firsts.append(a)
        seconds.append(b)
    a, b, cost = map(np.concatenate, (firsts, seconds, costs))
    order = np.argsort(cost, kind="stable")
    roots = _merge(a[order], b[order], cost[order], len(keys), _SCALE, _LEAST_CELLS)
    sizes = np.bincount(roots, minlength=1)
    # Where there is nothing but specks, the largest stay.
    is_kept = sizes >= max(1, min(_LEAST_CELLS, sizes.max()))
    return np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)[roots]


@kernel
def _merge(first: np.ndarray, second: np.ndarray, cost: np.ndarray, count: int, scale: float, least: int) -> np.ndarray:
    parent, threshold = np.full(count, -1, np.int32), np.full(count, scale, np.float32)
    for i in range(len(cost)):
        a, b = root_of(parent, first[i]), root_of(parent, second[i])
        if a != b and cost[i] < min(threshold[a], threshold[b]):
            root = join_sets(parent, a, b)
            threshold[root] = cost[i] + scale / -parent[root]
    for i in range(len(cost)):
        a, b = root_of(parent, first[i]), root_of(parent, second[i])
        if a != b and max(parent[a], parent[b]) > -least:
            join_sets(parent, a, b)
    return np.array([root_of(parent, np.int32(cell)) for cell in range(count)], np.int32)
