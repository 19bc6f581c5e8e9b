"""The shapes that labelling tools draw, and painting them into a mask. Pixel (0, 0) lies between 0 and 1."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from skimage.draw import polygon

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.support import images, limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.fingerprint import fingerprint

Size = tuple[int, int]
_ELLIPSE_CORNERS = 180


class Outlines(NamedTuple):
    """Polygons of x and y."""

    rings: list[np.ndarray]

    def pixels(self, size: Size) -> np.ndarray:
        found = [polygon(ring[:, 1] - 0.5, ring[:, 0] - 0.5, size[::-1]) for ring in self.rings]
        pixels = np.concatenate([rows * size[0] + columns for rows, columns in found])
        return np.unique(pixels) if len(found) > 1 else pixels


class Runs(NamedTuple):
    """A box's pixels, as the lengths of runs that are outside and inside the shape in turn."""

    lengths: np.ndarray
    box: Size
    corner: tuple[int, int] = (0, 0)
    by_column: bool = False

    def pixels(self, size: Size) -> np.ndarray:
        inside = np.flatnonzero(np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths))
        x, y = np.divmod(inside, self.box[1]) if self.by_column else np.divmod(inside, self.box[0])[::-1]
        x, y = x + self.corner[0], y + self.corner[1]
        return (y * size[0] + x)[(x >= 0) & (x < size[0]) & (y >= 0) & (y < size[1])]


class Points(NamedTuple):
    """Of x and y. They count as clicks."""

    places: np.ndarray


Area = Outlines | Runs | Points


class Shape(NamedTuple):
    name: str
    area: Area


class Stray(Exception):
    """A shape that covers no area. Its argument says what it is."""


@contextmanager
def counting_strays(strays: Counter[str]) -> Iterator[None]:
    """One bad shape is no reason to lose the rest."""
    try:
        with reading("", "a shape"):
            yield
    except Stray as stray:
        strays[str(stray)[:40]] += 1
    except MvsegError:
        strays["broken shape"] += 1


def outlines(*rings: ArrayLike) -> Outlines:
    corners = [points(ring).places for ring in rings if np.size(ring)]
    if not any(len(ring) > 2 for ring in corners):
        raise Stray("line")
    return Outlines([ring for ring in corners if len(ring) > 2])


def points(places: object) -> Points:
    found = np.array(places, float).reshape(-1, 2)
    if not (len(found) and (np.abs(found) < 1e6).all()):
        raise ValueError("a point is not a number")
    return Points(found)


def box(x0: float, y0: float, x1: float, y1: float, degrees: float = 0, pivot: Sequence[float] = (0, 0)) -> Outlines:
    return _turned(np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]]), degrees, pivot)


def ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float = 0) -> Outlines:
    angles = (np.arange(_ELLIPSE_CORNERS) + 0.5) * 2 * np.pi / _ELLIPSE_CORNERS
    return _turned(np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre, degrees, centre)


def _turned(corners: np.ndarray, degrees: float, pivot: Sequence[float]) -> Outlines:
    """Clockwise on the screen."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return outlines((corners - pivot) @ [[cos, sin], [-sin, cos]] + pivot if degrees else corners)


def runs(lengths: Sequence[int], size: Size, corner: tuple[int, int] = (0, 0), by_column: bool = False) -> Runs:
    fits = min(size) > 0 and sum(lengths) == size[0] * size[1] <= limits.PHOTO_PIXELS and min(lengths) >= 0
    if not (fits and max(map(abs, corner)) < 1e6):
        raise ValueError("a run-length mask does not fit its image")
    return Runs(np.array(lengths, np.int32), size, corner, by_column)


def bitmap(inside: np.ndarray, corner: tuple[int, int] = (0, 0)) -> Runs:
    changes = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
    return runs(np.diff([0, *changes, inside.size]).tolist(), inside.shape[::-1], corner)


def drawn_mask(
    origin: Path,
    names: tuple[str, ...],
    size: Size,
    shapes: list[Shape],
    space: LabelSpace | None = None,
    smallest_on_top: bool = False,
) -> Mask:
    """Otherwise later shapes lie on top."""
    if min(size) < 1:
        raise MvsegError(f"{origin} gives no size for {names[-1]}. Export it again.")
    limits.require_at_most(size[0] * size[1], limits.PHOTO_PIXELS, "pixels", origin, "Check the image size in it.")
    space = space or LabelSpace.numbering(shape.name for shape in shapes)
    marked = [(name, place) for name, area in shapes if isinstance(area, Points) for place in area.places.tolist()]
    # A point on the far edge is in the last pixel.
    inside = [(name, x, y) for name, (x, y) in marked if 0 <= x <= size[0] and 0 <= y <= size[1]]
    if len(inside) < len(marked):
        say(f"{origin}: skipped {len(marked) - len(inside)} of the points of {names[-1]}, which lie outside it.")
    clicks = tuple((name, min(int(x), size[0] - 1), min(int(y), size[1] - 1)) for name, x, y in inside)
    draw, content = partial(_paint, size, shapes, space, smallest_on_top), images.Indexed(fingerprint(size, shapes))
    only_points = bool(shapes) and all(isinstance(area, Points) for _, area in shapes)
    return Mask(origin, names, space, draw, content, points=clicks, only_points=only_points)


def _paint(size: Size, shapes: list[Shape], space: LabelSpace, smallest_on_top: bool) -> np.ndarray:
    canvas = np.zeros(size[::-1], np.uint16)
    # By pixel, the area of the shape that has it.
    areas = np.full(canvas.size if smallest_on_top else 0, canvas.size, np.int32)
    for shape, value in zip(shapes, space.ids_of(shape.name for shape in shapes), strict=True):
        if isinstance(shape.area, Points):
            continue
        pixels = shape.area.pixels(size)
        if smallest_on_top:
            area, pixels = len(pixels), pixels[areas[pixels] >= len(pixels)]
            areas[pixels] = area
        canvas.flat[pixels] = value
    return canvas
