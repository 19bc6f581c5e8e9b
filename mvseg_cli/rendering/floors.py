"""Telling a scene's floors from its beds, tables, stairs and roofs."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mvseg_cli.rendering.probes import vertical_hits
from mvseg_cli.rendering.rasterizer import Rasterizer

_CELL_METRES = 0.1
_MOST_CELLS = 9_000_000
# Between neighbouring cells of one surface: a rug or a threshold, but not a stair.
_STEP_METRES = 0.05
_SAME_LEVEL_METRES = 0.1
_STOREY_METRES = 1.9
# Square metres, away from the edges: the least for a floor, and the most for a piece of furniture.
_LOWEST_FLOOR_AREA = 0.3
_UPPER_FLOOR_AREA = 1.5
_FURNITURE_AREA = 6.0
_STAGE_AREA = 16.0


@dataclass(frozen=True)
class Floor:
    """Grid points on floors, with the storey of each."""

    points: np.ndarray
    storey: np.ndarray
    roofed: np.ndarray
    # Whether the floor goes on for a cell in every direction.
    inner: np.ndarray


class Footholds:
    """Every cell of level surface with room above it, on a fine grid that contains the cameras' grid."""

    def __init__(self, rasterizer: Rasterizer, grid: float, headroom: float) -> None:
        low, high = rasterizer.low[::2], rasterizer.high[::2]
        finest = max(_CELL_METRES, math.sqrt(np.prod(high - low) / _MOST_CELLS))
        per_grid = max(1, round(grid / finest))
        self._spacing = grid / per_grid
        first = np.floor(low / self._spacing).astype(np.int64) - 1
        shape = np.ceil(high / self._spacing).astype(np.int64) + 2 - first
        self._hits = hits = vertical_hits(
            rasterizer, first * self._spacing, self._spacing, (int(shape[0]), int(shape[1]))
        )

        # Surfaces within 2 cm of each other are one, such as a floor and the ceiling of the storey below.
        top = np.flatnonzero((np.diff(hits.line, append=-1) != 0) | (np.diff(hits.y, append=np.inf) > 0.02))
        supports = np.diff(np.cumsum(hits.supports)[top], prepend=0) > 0
        line, y = hits.line[top], hits.y[top]
        roofed = np.diff(line, append=-1) == 0
        free = supports & (~roofed | (np.diff(y, append=np.inf) >= headroom))
        self._line, self._y, self.roofed, self._columns = line[free], y[free], roofed[free], int(shape[1])
        cells = np.stack(np.divmod(self._line, self._columns), 1) + first
        self._on_grid = (cells % per_grid == 0).all(1)
        self._xz = cells // per_grid * grid

    def floor(self, roofed_only: bool) -> Floor:
        usable = np.flatnonzero(self.roofed | (not roofed_only))
        line, y = self._line[usable], self._y[usable]
        offsets = [i * self._columns + j for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
        neighbours = np.array([_find(line, y, line + offset, y, _STEP_METRES) for offset in offsets])
        inner = neighbours.min(0) >= 0
        _, cell = np.nonzero(neighbours >= 0)
        links = coo_array((np.ones(len(cell), bool), (cell, neighbours[neighbours >= 0])), shape=(len(y), len(y)))
        _, patch = connected_components(links, directed=False)
        levels = self._floor_levels(line, y, patch, inner)

        chosen = np.flatnonzero(self._on_grid[usable])
        if not levels:
            return Floor(np.empty((0, 3)), np.empty(0, int), np.empty(0, bool), np.empty(0, bool))
        heights = np.array(list(levels.values()))
        nearest = np.abs(y[chosen, None] - heights).argmin(1)
        on_level = np.abs(y[chosen] - heights[nearest]) <= _SAME_LEVEL_METRES
        kept = on_level | np.isin(patch[chosen], list(levels))
        chosen, nearest, on_level = chosen[kept], nearest[kept], on_level[kept]
        storey_of_level = np.cumsum(np.diff(heights, prepend=heights[0]) > _STOREY_METRES / 2)
        # A rug does not lift the camera, but a sloping floor does.
        floor_y = np.where(on_level, heights[nearest], y[chosen])
        x, z = self._xz[usable[chosen]].T
        return Floor(np.stack([x, floor_y, z], 1), storey_of_level[nearest], self.roofed[usable[chosen]], inner[chosen])

    def _floor_levels(self, line: np.ndarray, y: np.ndarray, patch: np.ndarray, inner: np.ndarray) -> dict[int, float]:
        """The height of each connected patch that is a floor, from the lowest up."""
        area = np.bincount(patch, inner) * self._spacing**2
        cells = {int(p): np.flatnonzero(patch == p) for p in np.flatnonzero(area >= _LOWEST_FLOOR_AREA)}
        heights = {p: round(float(np.median(y[own])), 4) for p, own in cells.items()}
        large = [heights[p] for p in cells if area[p] >= _FURNITURE_AREA]
        levels: dict[int, float] = {}
        for p in sorted(cells, key=heights.__getitem__):
            rise = heights[p] - np.array(list(levels.values()))
            below = (rise > _SAME_LEVEL_METRES) & (rise < _STOREY_METRES)
            if (rise <= _SAME_LEVEL_METRES).any():
                heights[p] = next(h for h in levels.values() if heights[p] - h <= _SAME_LEVEL_METRES)
                is_floor = True
            elif below.any():
                # A split level is large, and has no lower floor running on beneath it.
                under = np.full(len(cells[p]), heights[p] - rise[below].max())
                stands_on_floor = (_find(self._hits.line, self._hits.y, line[cells[p]], under, 0.05) >= 0).mean() > 0.5
                # The ground runs on beneath a raised house too, but then the house is no small part of it.
                lower_area = area[list(levels)][below].sum()
                is_floor = area[p] >= (
                    np.clip(lower_area / 2, _FURNITURE_AREA, _STAGE_AREA) if stands_on_floor else _FURNITURE_AREA
                )
            else:
                # A small patch just under a large one is a pit or a step, and must not make furniture of the rooms.
                overlooked = any(_SAME_LEVEL_METRES < height - heights[p] < _STOREY_METRES for height in large)
                is_floor = area[p] >= _UPPER_FLOOR_AREA or not (levels or overlooked)
            if is_floor:
                levels[p] = heights[p]
        return levels


def _find(line: np.ndarray, y: np.ndarray, wanted_line: np.ndarray, wanted_y: np.ndarray, reach: float) -> np.ndarray:
    """The index of a surface on each wanted line within `reach` of the wanted height, or -1."""
    if not len(line):
        return np.full(len(wanted_line), -1)
    span = np.ptp(y) + 10
    keys, wanted = line * span + y, wanted_line * span + wanted_y
    found = np.minimum(np.searchsorted(keys, wanted - reach), len(keys) - 1)
    return np.where(np.abs(keys[found] - wanted) <= reach, found, -1)
