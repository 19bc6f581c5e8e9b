"""Floors, ceilings and walls, with their doors and windows."""

from dataclasses import dataclass, field

import numpy as np

from mvseg_cli.sources.demo import furniture, shapes
from mvseg_cli.sources.demo.builder import Builder, Item
from mvseg_cli.sources.demo.lighting import Light

CEILING = 2.6
_HALF_WALL = 0.06
_DOOR_TOP, _SILL, _WINDOW_TOP = 2.05, 0.95, 2.2
_YAW = {"north": 0, "west": 90, "south": 180, "east": 270}


@dataclass(frozen=True)
class Opening:
    """`centre` is a world X for north and south walls, and a world Z for the others."""

    kind: str  # window, curtained window, doorway or door
    wall: str
    centre: float
    width: float


@dataclass(frozen=True)
class Room:
    """Bounded by the centre lines of its walls. North is -Z."""

    x: tuple[float, float]
    z: tuple[float, float]
    floor: str
    walls: str
    openings: list[Opening]
    accent_walls: dict[str, str] = field(default_factory=dict)


def build_room(builder: Builder, room: Room) -> list[Light]:
    (west, east), (north, south) = room.x, room.z
    width, depth, middle = east - west, south - north, ((west + east) / 2, (north + south) / 2)
    builder.place("floor", 0, 0).add(room.floor, [shapes.sheet((west, 0, south), (width, 0, 0), (0, 0, -depth))])
    builder.place("ceiling", 0, 0).add("white", [shapes.sheet((west, CEILING, north), (width, 0, 0), (0, 0, depth))])
    furniture.pendant(builder.place("lamp", *middle, y=CEILING))
    size = np.array([width, CEILING, depth])
    lights = [
        Light(np.array([middle[0], 1.9, middle[1]]), np.array([0.25, 0.1, 0.25]), (0.5, 0.45, 0.37), 8),
        # Light that has bounced about the room.
        Light(np.array([middle[0], 1.5, middle[1]]), size / 2 - [0.7, 0.75, 0.7], (0.85, 0.83, 0.8), 16),
    ]
    feet = {
        "north": (middle[0], north),
        "south": (middle[0], south),
        "west": (west, middle[1]),
        "east": (east, middle[1]),
    }
    for side, (x, z) in feet.items():
        axis = int(side in ("west", "east"))
        sign = 1 if side in ("north", "east") else -1
        openings = [(sign * (o.centre - middle[axis]), o) for o in room.openings if o.wall == side]
        wall = builder.place("wall", x, z, _YAW[side])
        _wall(wall, (width, depth)[axis], room.accent_walls.get(side, room.walls), sorted(openings, key=lambda o: o[0]))
        for _, opening in openings:
            if "window" in opening.kind:
                centre, spread = np.array([x, 1.6, z]), np.array([0.0, 0.5, 0.0])
                centre[2 * axis], spread[2 * axis] = opening.centre, opening.width / 2 - 0.15
                centre[2 - 2 * axis] += 0.4 if side in ("north", "west") else -0.4
                lights.append(Light(centre, spread, (0.3, 0.34, 0.4), 6))
    return lights


def _wall(wall: Item, length: float, finish: str, openings: list[tuple[float, Opening]]) -> None:
    def piece(left: float, right: float, bottom: float, top: float) -> None:
        wall.panel(finish, right - left, top - bottom, ((left + right) / 2, bottom, _HALF_WALL))
        if bottom == 0:
            wall.box("white", (right - left, 0.09, 0.016), ((left + right) / 2, 0, _HALF_WALL + 0.008))

    left = _HALF_WALL - length / 2
    for centre, opening in openings:
        start, stop = centre - opening.width / 2, centre + opening.width / 2
        bottom, top = (_SILL, _WINDOW_TOP) if "window" in opening.kind else (0, _DOOR_TOP)
        piece(left, start, 0, CEILING)
        piece(start, stop, top, CEILING)
        if bottom:
            piece(start, stop, 0, bottom)
        _fill(wall.place("window" if bottom else "door", (centre, bottom, 0)), opening, top - bottom)
        left = stop
    piece(left, length / 2 - _HALF_WALL, 0, CEILING)


def _fill(item: Item, opening: Opening, height: float) -> None:
    width = opening.width
    for x in (-width / 2, width / 2):
        item.box("white", (0.08, height - 0.04, 0.085), (x, 0, 0.0425))
    item.box("white", (width + 0.08, 0.08, 0.085), (0, height - 0.04, 0.0425))
    if opening.kind == "door":
        item.box("oak", (width, height, 0.04))
        for y, panel_height in ((0.15, 0.7), (1.0, 0.85)):
            item.box("oak", (width - 0.32, panel_height, 0.03), (0, y, 0.02), 0.014)
        item.box("steel", (0.13, 0.022, 0.05), (width / 2 - 0.14, 0.93, 0.05), 0.01)
    elif opening.kind != "doorway":
        item.panel("pane", width, height, (0, 0, 0))
        item.box("white", (width + 0.16, 0.04, 0.14), (0, -0.03, 0.07))
        item.box("white", (0.045, height, 0.03), (0, 0, 0.016))
        item.box("white", (width, 0.035, 0.026), (0, 0.65 * height, 0.014))
    if opening.kind == "curtained window":
        for x in (-width / 2 - 0.12, width / 2 + 0.12):
            item.place("curtain", (x, 0.08 - _SILL, 0.2)).add("curtain", [shapes.drape(0.46, 2.27)])
        item.place("curtain", (-width / 2 - 0.42, 2.36 - _SILL, 0.2)).rod("iron", 0.013, width + 0.84, tilt=90, yaw=90)
