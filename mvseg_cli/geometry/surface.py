"""A scene's surface: its views fused into small cubic cells, which are grouped into segments."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from mvseg_cli.support.fingerprint import fingerprint

# A cell's key holds its three coordinates. Those past the range wrap around, 60 km away.
_BITS = 21
_AXES = np.array([1 << 2 * _BITS, 1 << _BITS, 1])
# The keys of a cell's 26 neighbours, less its own, from the nearest.
NEIGHBOURS = np.array(sorted(itertools.product((-1, 0, 1), repeat=3), key=lambda own: np.abs(own).sum())[1:]) @ _AXES


@dataclass(frozen=True)
class Grid:
    origin: np.ndarray
    cell_metres: float

    def keys(self, points: np.ndarray) -> np.ndarray:
        # The odd offset keeps cell borders off walls at round coordinates.
        cubes = np.floor((points - self.origin) / self.cell_metres + 0.371).astype(np.int64)
        return ((cubes + (1 << _BITS - 1)) & ((1 << _BITS) - 1)) @ _AXES


@dataclass(frozen=True)
class Surface:
    """One row a cell, in order of key."""

    grid: Grid
    keys: np.ndarray
    # From the grid's origin, as a scan's own can be too far away for float32.
    offsets: np.ndarray
    normals: np.ndarray
    colors: np.ndarray
    # How many of the fused pixels and views showed it.
    pixels: np.ndarray
    views: np.ndarray
    segments: np.ndarray

    @property
    def positions(self) -> np.ndarray:
        return self.grid.origin + self.offsets

    @functools.cached_property
    def identity(self) -> str:
        return fingerprint(self.grid.origin, self.keys, self.segments)

    @functools.cached_property
    def segment_count(self) -> int:
        return int(self.segments.max(initial=-1)) + 1

    def cells_at(self, points: np.ndarray) -> np.ndarray:
        """The cell that holds each point (..., 3), or else one that touches it, or else -1."""
        cells, known = np.full(points.shape[:-1], -1, np.int32), np.isfinite(points[..., 0])
        keys, key_of = np.unique(self.grid.keys(points[known]), return_inverse=True)
        found = find_keys(self.keys, keys)
        for offset in NEIGHBOURS:
            missing = np.flatnonzero(found < 0)
            found[missing] = find_keys(self.keys, keys[missing] + offset)
        cells[known] = found[key_of]
        return cells

    def segments_at(self, points: np.ndarray) -> np.ndarray:
        cells = self.cells_at(points)
        return np.where(cells < 0, -1, self.segments[cells].astype(np.int64))

    def segment_means(self, values: np.ndarray) -> np.ndarray:
        """Of a row of values for each cell."""
        cells = np.bincount(self.segments)
        return np.stack([np.bincount(self.segments, column) / cells for column in values.T], 1)


def find_keys(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted key's index among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    index = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[index] == wanted, index, -1)
