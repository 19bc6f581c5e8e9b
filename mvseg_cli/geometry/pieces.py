"""Fitting the labels of a surface's segments to one photo.

A scan's segments are ragged, and dark or shiny things have none. So the photo is cut into regions of like colour, and
those into a piece for each segment. A region weighs its segments' labels and its neighbours', and a piece both its
region's and its own segment's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.clicked import Clicked
from mvseg_cli.geometry.completion import Guess
from mvseg_cli.geometry.felzenszwalb import felzenszwalb
from mvseg_cli.geometry.surface import Surface
from mvseg_cli.support.images import shrunk, size_within

_SIDE = 320
# Felzenszwalb's scale and least size: for pieces, and for what a click fills where there is no surface to go by.
_FINE, _COARSE = (20.0, 6), (120.0, 60)
# A border weighs this many pixels for each of its own, and falls to 1 / e at this difference in colour.
_SMOOTHING, _EDGE = 30.0, 12.0
# A piece that is all of its segment in the view goes by that segment this much. The others are often spill.
_OWN_SEGMENT = 0.6
# A click weighs this much against its region's pixels, or against so many, or one on a speck would do nothing.
_PIN, _PIN_PIXELS = 4.0, 300
# What holds a region's score down, as a share of its pixels, so that labels fade with the distance from any surface.
_FADING = 0.01
# How far a click looks for surface, in pixels, as sensors leave lines and specks without depth.
_REACH = 2
# A piece is odd if it is under this share of its segment in the view, and its colour this far from the segment's.
_ODD_SHARE, _ODD_COLOR = 0.3, 30.0


class Pin(NamedTuple):
    """A click, at shares of its view's width and height."""

    x: float
    y: float
    class_id: int


class Pieces(NamedTuple):
    # Each pixel's piece and cell, at a size of their own.
    image: np.ndarray
    cells: np.ndarray
    # By piece. A piece with no depth has the segment -1, and `shares` are of its segment's pixels.
    regions: np.ndarray
    segments: np.ndarray
    pixels: np.ndarray
    shares: np.ndarray
    is_odd: np.ndarray
    # Between regions: the length of their border, less where it is a strong edge.
    borders: sparse.csr_array

    def at(self, x: float, y: float) -> int:
        rows, columns = _around(x, y, self.image.shape)
        near = self.image[rows, columns]
        return int(near[np.argmax(self.segments[near] >= 0)])


def pixel_at(x: float, y: float, shape: tuple[int, ...]) -> tuple[int, int]:
    """The row and the column, from shares of the width and the height."""
    return min(int(y * shape[0]), shape[0] - 1), min(int(x * shape[1]), shape[1] - 1)


def color_regions(color: np.ndarray, coarse: bool = False) -> np.ndarray:
    """Ids from 0, at a size of their own."""
    scale, least = _COARSE if coarse else _FINE
    return felzenszwalb(shrunk(color, _SIDE), scale, 0.5, least) - 1


def cell_under(surface: Surface, depth: np.ndarray, camera: Camera, x: float, y: float) -> int:
    """It lies in the piece at this place. -1 for none."""
    shape = _working_shape(depth.shape)
    near = _cells_at(surface, depth, camera, *_around(x, y, shape))
    return int(near[np.argmax(near >= 0)])


def cut(surface: Surface, color: np.ndarray, depth: np.ndarray, camera: Camera) -> Pieces:
    small = shrunk(color, _SIDE)
    regions = color_regions(small)
    cells = _cells_at(surface, depth, camera, *np.indices(regions.shape))
    segments = np.where(cells < 0, -1, surface.segments[cells])
    count = surface.segment_count + 1
    keys = regions.astype(np.int64) * count + segments + 1
    keys, image, pixels = np.unique(keys, return_inverse=True, return_counts=True)
    own_regions, group = np.divmod(keys, count)
    totals = np.bincount(group, pixels)[group]
    sums = np.stack([np.bincount(image.ravel(), channel) for channel in small.reshape(-1, 3).T])
    segment_sums = np.stack([np.bincount(group, channel)[group] for channel in sums])
    off_color = np.linalg.norm(sums / pixels - segment_sums / totals, axis=0)
    is_odd = (pixels < _ODD_SHARE * totals) & (off_color > _ODD_COLOR)
    image = image.reshape(regions.shape).astype(np.int32)
    return Pieces(image, cells, own_regions, group - 1, pixels, pixels / totals, is_odd, _borders(regions, small))


def fitted(pieces: Pieces, guess: Guess, clicked: Clicked, pins: Sequence[Pin]) -> tuple[Guess, np.ndarray]:
    """Each piece's label, and whether a click gave it. `guess` is for the segments that were not clicked."""
    own = Guess(*(np.append(values, values.dtype.type(0))[pieces.segments] for values in guess))
    own_clicks = _commonest(pieces, clicked.at(pieces.cells))
    own = own.under(own_clicks)
    pinned = {pieces.at(pin.x, pin.y): pin.class_id for pin in pins}
    ids = np.union1d(own.ids, [0, *pinned.values()]).astype(np.uint16)
    own_scores = (own.ids[:, None] == ids) * own.confidence[:, None]
    to_region = np.where(pieces.segments < 0, 1, 1 - _OWN_SEGMENT * pieces.shares)[:, None]
    scores = to_region * _region_scores(pieces, own_scores, ids, pinned)[pieces.regions] + (1 - to_region) * own_scores
    result = Guess(ids[scores.argmax(1)], scores.max(1).astype(np.float32))
    result.ids[list(pinned)] = list(pinned.values())
    is_given = (result.ids == own_clicks) & (own_clicks > 0)
    # A sensor leaves specks without depth in a clicked surface.
    is_mostly_given = np.bincount(pieces.regions, pieces.pixels * np.where(is_given, 1, -1)) > 0
    is_given |= is_mostly_given[pieces.regions] & (pieces.segments < 0)
    for piece, class_id in pinned.items():
        is_given |= (pieces.regions == pieces.regions[piece]) & (result.ids == class_id)
    return result, is_given


def _commonest(pieces: Pieces, ids: np.ndarray) -> np.ndarray:
    """Of each piece's pixels; 0 only where all are."""
    known, result = ids > 0, np.zeros(len(pieces.pixels), np.uint16)
    keys, counts = np.unique(pieces.image[known].astype(np.int64) << 16 | ids[known], return_counts=True)
    keys = keys[np.argsort(counts, kind="stable")]
    result[keys >> 16] = keys & 0xFFFF
    return result


def _region_scores(pieces: Pieces, own_scores: np.ndarray, ids: np.ndarray, pinned: dict[int, int]) -> np.ndarray:
    """Each is the weighted mean of its pieces', its clicks' and its neighbours', which is one linear system."""
    areas, has_segment = np.bincount(pieces.regions, pieces.pixels), pieces.segments >= 0
    members = sparse.csr_array((pieces.pixels * has_segment, (pieces.regions, np.arange(len(has_segment)))))
    sums, weights = members @ own_scores.astype(float), members.sum(1) + _FADING * areas
    for piece, class_id in pinned.items():
        region = pieces.regions[piece]
        weight = _PIN * max(areas[region], _PIN_PIXELS)
        sums[region, np.searchsorted(ids, class_id)] += weight
        weights[region] += weight
    borders = _SMOOTHING * pieces.borders
    return splu(sparse.csc_array(sparse.diags_array(weights + borders.sum(1)) - borders)).solve(sums)


def _borders(regions: np.ndarray, color: np.ndarray) -> sparse.csr_array:
    count, color = int(regions.max()) + 1, color.astype(np.int16)
    total = sparse.csr_array((count, count))
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        apart = regions[first] != regions[second]
        strength = np.exp(-np.abs(color[first][apart] - color[second][apart]).sum(1) / _EDGE)
        total += sparse.csr_array((strength, (regions[first][apart], regions[second][apart])), total.shape)
    return total + total.T


def _working_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return size_within(shape, _SIDE)[::-1]


def _around(x: float, y: float, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns within reach, from the nearest."""
    offsets = np.indices((2 * _REACH + 1,) * 2).reshape(2, -1) - _REACH
    rows, columns = offsets[:, np.argsort(np.hypot(*offsets), kind="stable")] + np.c_[list(pixel_at(x, y, shape))]
    return rows.clip(0, shape[0] - 1), columns.clip(0, shape[1] - 1)


def _cells_at(surface: Surface, depth: np.ndarray, camera: Camera, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """At pixels of the working size."""
    down, across = np.divide(depth.shape, _working_shape(depth.shape))
    pixels = ((rows + 0.5) * down).astype(int), ((columns + 0.5) * across).astype(int)
    return surface.cells_at(camera.lift_pixels(depth, *pixels))
