"""Which parts of a surface some clicks label."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from mvseg_cli.geometry.likeness import squared_distances
from mvseg_cli.geometry.surface import Surface

# A click within so many cells of an earlier one on its segment takes that one's place.
_SAME_SPOT = 2.5
# In a divided segment, these differences count the same: in metres, in the normal, and in colour.
_METRES, _NORMAL, _COLOR = 0.5, 0.5, 40.0


class Clicked:
    """The last click on a segment labels all of it.

    But some segments span two things, such as a door and its wall. That shows when a class is clicked back after
    another has replaced it. Then each cell goes by the click that is nearest and most like it.
    """

    def __init__(self, surface: Surface, cells: Sequence[int], ids: Sequence[int]) -> None:
        """Of the clicks in their order. One with the cell -1 labels no surface."""
        self._surface, self._cells, self._ids = surface, np.array(cells, int), np.array(ids, np.uint16)
        # By segment, the last click's id; and by click, whether it still holds.
        self.ids, self.holds = np.zeros(surface.segment_count, np.uint16), self._cells < 0
        self._divided: dict[int, list[int]] = {}
        by_segment = defaultdict(list)
        for click in np.flatnonzero(self._cells >= 0).tolist():
            by_segment[int(surface.segments[cells[click]])].append(click)
        for segment, clicks in by_segment.items():
            self.ids[segment], clicks = ids[clicks[-1]], self._without_replaced(clicks)
            turns = [class_id for class_id, _ in itertools.groupby(self._ids[clicks].tolist())]
            if len(set(turns)) < len(turns):
                self._divided[segment] = clicks
            self.holds[clicks] = segment in self._divided or self._ids[clicks] == self.ids[segment]

    def at(self, cells: np.ndarray) -> np.ndarray:
        """The id of each cell; 0 for one that no click labels, and for -1."""
        segments = np.where(cells < 0, -1, self._surface.segments[cells])
        ids = np.append(self.ids, np.uint16(0))[segments]
        for segment in self._divided.keys() & set(np.unique(segments[ids > 0]).tolist()):
            clicks, inside = self._divided[segment], segments == segment
            distances = squared_distances(self._described(cells[inside]), self._described(self._cells[clicks]))
            ids[inside] = self._ids[clicks][distances.argmin(1)]
        return ids

    def shares(self, id_count: int) -> sparse.csr_array:
        """By segment and id, the share of its clicks that hold."""
        counting = self.holds & (self._cells >= 0)
        segments = self._surface.segments[self._cells[counting]]
        parts = (1 / np.bincount(segments)[segments]).astype(np.float32)
        return sparse.csr_array((parts, (segments, self._ids[counting])), (len(self.ids), id_count))

    def _without_replaced(self, clicks: list[int]) -> list[int]:
        if len(set(self._ids[clicks].tolist())) == 1:
            return clicks
        places = self._surface.offsets[self._cells[clicks]] / self._surface.grid.cell_metres
        replaced = {earlier for earlier, _ in KDTree(places).query_pairs(_SAME_SPOT)}
        return [click for index, click in enumerate(clicks) if index not in replaced]

    def _described(self, cells: np.ndarray) -> np.ndarray:
        surface = self._surface
        return np.hstack(
            [surface.offsets[cells] / _METRES, surface.normals[cells] / _NORMAL, surface.colors[cells] / _COLOR]
        )
