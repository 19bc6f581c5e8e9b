"""Places: patches of a scene's surface that are close in position and colour, and so the same in every view."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.surface import Surface
from mvseg_cli.support.compiled import kernel

# Black lies this far from white in each channel, so places stop at the edges of objects.
_COLOR_METRES = 8.0
_MOST_CELLS = 40_000
_ROUNDS = 10
# At 0 every pixel would count alike, which favours walls; at 1 every place would, however rarely it is seen.
_BALANCE = 0.75


def describe(points: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Rows of position and colour. The root keeps dark colours apart."""
    return np.concatenate([points, np.sqrt(colors / 255) * _COLOR_METRES], -1)


@dataclass(frozen=True)
class Places:
    # Rows as `describe` gives them.
    centres: np.ndarray
    # What one pixel of each place is worth; the mean over the scene's pixels is 1.
    weights: np.ndarray

    def nearest(self, described: np.ndarray) -> np.ndarray:
        return _nearest(described, self.centres)


def find_places(surface: Surface, count: int) -> Places:
    """At most `count` places, by k-means over the surface's cells."""
    # What one view alone sees is often a sensor's stray point.
    kept = np.flatnonzero(surface.views >= min(2, surface.views.max()))
    generator, sizes = np.random.default_rng(0), np.bincount(surface.segments)[surface.segments[kept]]
    # Cells of small segments are favoured, which gives clutter its share beside the walls.
    fitted = kept[np.argsort(generator.exponential(size=len(kept)) * np.sqrt(sizes))[:_MOST_CELLS]]
    counted = generator.permutation(kept)[: 4 * _MOST_CELLS]
    fitted_rows, counted_rows = (
        describe(surface.grid.origin + surface.offsets[own], surface.colors[own]) for own in (fitted, counted)
    )
    centres = _spread_seeds(fitted_rows, count, generator)
    for _ in range(_ROUNDS):
        centres = _group_means(fitted_rows, _nearest(fitted_rows, centres))
    seen = np.bincount(_nearest(counted_rows, centres), surface.pixels[counted], len(centres))
    weights = (seen + 1) ** -_BALANCE
    return Places(centres, weights * seen.sum() / (weights * seen).sum())


def _spread_seeds(rows: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """k-means++. SciPy's takes time that grows with the square of `count`."""
    chosen, columns = [0], np.ascontiguousarray(rows.T)
    distance = np.full(len(rows), np.inf)
    for _ in range(min(count, len(rows)) - 1):
        distance = np.minimum(distance, np.square(columns - rows[chosen[-1], :, None]).sum(0))
        chosen.append(int(generator.choice(len(rows), p=distance / distance.sum())))
    return rows[chosen]


def _nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    # A scan's world origin can be too far away for float32.
    columns = np.ascontiguousarray((rows - centres[0]).T, np.float32)
    return _nearest_columns(columns, (centres - centres[0]).astype(np.float32))


@kernel
def _nearest_columns(columns: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """In six dimensions, trying every centre with vector instructions is quicker than a tree."""
    least, nearest = np.full(columns.shape[1], np.inf, np.float32), np.zeros(columns.shape[1], np.int32)
    for place in range(len(centres)):
        centre = centres[place].copy()
        for i in range(len(least)):
            distance = np.float32(0)
            for axis in range(6):
                distance += (columns[axis, i] - centre[axis]) ** 2
            nearest[i] = place if distance < least[i] else nearest[i]
            least[i] = min(distance, least[i])
    return nearest


def _group_means(rows: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Empty groups are left out."""
    sizes = np.bincount(group)
    return np.stack([np.bincount(group, column) for column in rows.T], 1)[sizes > 0] / sizes[sizes > 0, None]
