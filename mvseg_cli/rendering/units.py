"""Telling a home in feet from a larger building in metres, by the heights of its doors and ceilings."""

import numpy as np

from mvseg_cli.labels.layers import INSTANCE, SEMANTIC
from mvseg_cli.labels.names import plain_words
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.rendering.probes import vertical_hits
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.support.errors import MvsegError

_DOOR_METRES, _DOOR_FEET = (1.7, 3.2), (5.5, 10.0)
_CEILING_FEET = (6.5, 14.0)
_LINES_PER_SIDE = 64


def door_height(mesh: Mesh, up: np.ndarray) -> float | None:
    """The typical height of the objects that are labelled as doors."""
    if not (SEMANTIC in mesh.spaces and INSTANCE in mesh.labels):
        return None
    names = mesh.spaces[SEMANTIC].classes
    doors = [i for i, name in names.items() if plain_words(name).split()[-1:] == ["door"]]
    triangles = np.flatnonzero(np.isin(mesh.labels[SEMANTIC], doors)) if doors else np.empty(0, int)
    if not len(triangles):
        return None
    heights, instance = mesh.vertices[mesh.triangles[triangles]] @ up, mesh.labels[INSTANCE][triangles]
    # Cupboards have doors too, and lower ones.
    return float(np.quantile([np.ptp(heights[instance == own]) for own in np.unique(instance)[:200]], 0.75))


def require_not_feet(rasterizer: Rasterizer, doors: float | None, origin: object) -> None:
    if doors and _DOOR_METRES[0] <= doors <= _DOOR_METRES[1]:
        return
    if doors and _DOOR_FEET[0] <= doors <= _DOOR_FEET[1]:
        sign = f"Its doors are {doors:.1f} high"
    elif _CEILING_FEET[0] <= (rooms := _room_height(rasterizer)) <= _CEILING_FEET[1]:
        sign = f"Its rooms are {rooms:.1f} high"
    else:
        return
    raise MvsegError(f"{origin} looks to be in feet. {sign}. Pass --scale 0.3048, or --scale 1 if that is in metres.")


def _room_height(rasterizer: Rasterizer) -> float:
    """The typical room above a surface, or with no ceiling the height of the walls."""
    low, high = rasterizer.low[::2], rasterizer.high[::2]
    spacing = float((high - low).max()) / _LINES_PER_SIDE
    hits = vertical_hits(rasterizer, low + spacing / 2, spacing, (_LINES_PER_SIDE, _LINES_PER_SIDE))
    tallest = np.zeros(_LINES_PER_SIDE**2)
    same_line = hits.line[1:] == hits.line[:-1]
    np.maximum.at(tallest, hits.line[1:][same_line], np.diff(hits.y)[same_line])
    rooms = tallest[tallest > 1.9]
    height = float(rasterizer.high[1] - rasterizer.low[1])
    # With no ceiling, the only gaps are within and under furniture.
    has_ceiling = len(rooms) > 0.05 * len(np.unique(hits.line)) and np.quantile(rooms, 0.75) > 0.15 * height
    return float(np.quantile(rooms, 0.75)) if has_ceiling else height
