"""From a label image to the objects in it, and their outlines. Pixel (0, 0) lies between 0 and 1."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import measure

from mvseg_cli.labels.spaces import ID_COUNT

# An outline runs just inside its pixels' edges. Tools that test centres and tools that round down then both agree.
_LEVEL = 0.6


@dataclass(frozen=True)
class Objects:
    # Each pixel's object, from 1, or 0 where it has no class.
    image: np.ndarray
    # Of each object in turn. The instance is 0 where none is known.
    classes: list[int]
    instances: list[int]

    @classmethod
    def of(cls, ids: np.ndarray, instances: np.ndarray | None = None) -> "Objects":
        """All the pixels of a class that have no instance are one object."""
        codes = ids.astype(np.uint32) * ID_COUNT + (0 if instances is None else instances * (ids > 0))
        flat = codes.ravel()
        # Sorting runs is many times quicker than sorting pixels.
        starts = run_starts(flat)
        found, of_run = np.unique(np.append(flat[starts], 0), return_inverse=True)
        image = np.repeat(of_run[:-1].astype(np.int32), np.diff(starts, append=flat.size)).reshape(ids.shape)
        return cls(image, *(own.tolist() for own in np.divmod(found[1:], ID_COUNT)))

    def masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each object's pixels within its box, and the x and y of that box's corner."""
        return _masks(self.image)


def run_starts(flat: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))


def connected_parts(mask: np.ndarray, corner: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((part, corner + offset) for part, offset in _masks(ndimage.label(mask)[0]))


def _masks(image: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for number, (rows, columns) in enumerate(ndimage.find_objects(image), 1):
        yield image[rows, columns] == number, np.array([columns.start, rows.start])


def rings_of(mask: np.ndarray, corner: np.ndarray) -> list[np.ndarray]:
    """The x and y of the corners of each outline and hole. A ring ends where it began."""
    rings = []
    for ring in measure.find_contours(np.pad(mask, 1), _LEVEL):
        turns = np.abs(np.diff(ring, 2, axis=0)).sum(1) > 1e-9
        rings.append(ring[np.concatenate([[True], turns, [True]]), ::-1] + corner - 0.5)
    return rings


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon that goes out to each smaller ring, around it, and back along the same line."""
    main, *others = sorted(rings, key=len, reverse=True)
    tree, detours = KDTree(main), []
    for ring in others:
        distances, nearest = tree.query(ring[:-1])
        start = int(distances.argmin())
        detours.append((int(nearest[start]), np.concatenate([ring[start:-1], ring[: start + 1]])))
    pieces, done = [], 0
    for place, ring in sorted(detours, key=lambda detour: detour[0]):
        pieces += [main[done : place + 1], ring]
        done = place
    return np.concatenate([*pieces, main[done:]])[:-1]
