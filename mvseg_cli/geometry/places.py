"""Places: patches of a scene's surface that are close in position and colour, and so the same in every view."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.support.compiled import kernel

# Black lies this far from white in each channel, so places stop at the edges of objects.
_COLOR_METRES = 8.0
_CELL = np.array([0.15] * 3 + [1.0] * 3)
_POINTS_PER_VIEW = 2000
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


def find_places(views: Iterable[tuple[np.ndarray, np.ndarray, Camera]], count: int) -> Places:
    """At most `count` places, by k-means over views of (colour, depth, camera). Some view must have depth."""
    cells, pixels = _surface_cells([_sample(*view) for view in views])
    generator = np.random.default_rng(0)
    fitted = generator.permutation(cells)[:_MOST_CELLS]
    centres = _spread_seeds(fitted, count, generator)
    for _ in range(_ROUNDS):
        centres = _group_means(fitted, _nearest(fitted, centres))
    seen = np.bincount(_nearest(cells, centres), pixels, len(centres))
    weights = (seen + 1) ** -_BALANCE
    return Places(centres, weights * seen.sum() / (weights * seen).sum())


def _sample(color: np.ndarray, depth: np.ndarray, camera: Camera) -> np.ndarray:
    rows, columns = np.nonzero(depth)
    taken = np.random.default_rng(len(rows)).choice(len(rows), min(len(rows), _POINTS_PER_VIEW), replace=False)
    rows, columns = rows[taken], columns[taken]
    return describe(camera.lift_pixels(depth, rows, columns), color[rows, columns])


def _surface_cells(samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each small cell, and its pixels. Clustering cells and not pixels gives clutter its share."""
    described = np.concatenate(samples)
    # The odd offset keeps cell borders off walls at round coordinates.
    corners = np.floor(described / _CELL + 0.371).astype(np.int64)
    corners -= corners.min(0)
    keys = np.ravel_multi_index(tuple(corners.T), (1 << 16,) * 3 + (16,) * 3, mode="wrap")
    _, cell_of, pixels = np.unique(keys, return_inverse=True, return_counts=True)
    views = np.zeros(len(pixels), np.int32)
    for own in np.split(cell_of, np.cumsum([len(sample) for sample in samples])):
        views[own] += 1
    # What one view alone sees is often a sensor's stray point.
    kept = views >= min(2, views.max())
    return _group_means(described, cell_of)[kept], pixels[kept]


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
