"""A scene's surface, its segments' features, and the views that show them. Each is one file."""

from dataclasses import fields
from typing import TYPE_CHECKING

import numpy as np

from mvseg_cli.geometry.surface import Grid, Surface
from mvseg_cli.store import hdf5
from mvseg_cli.store.series import Series

if TYPE_CHECKING:
    from scipy import sparse

_ARRAYS = [field.name for field in fields(Surface) if field.name != "grid"]


class SurfaceFile(Series):
    ROWS_PER_FILE = 1
    THOROUGH = True

    def read(self) -> Surface:
        reader = self.reader(0)
        grid = Grid(reader.array("origin"), float(reader.array("cell_metres", 0)))
        return Surface(grid, *map(reader.array, _ARRAYS))

    def write(self, surface: Surface) -> None:
        grid = {"origin": surface.grid.origin, "cell_metres": np.array([surface.grid.cell_metres])}
        hdf5.write(self.path(0), self.fingerprint, grid | {name: getattr(surface, name) for name in _ARRAYS})


class FeaturesFile(Series):
    ROWS_PER_FILE = 1
    THOROUGH = True

    def read(self) -> np.ndarray:
        return self.reader(0).array("features")

    def write(self, features: np.ndarray) -> None:
        hdf5.write(self.path(0), self.fingerprint, {"features": features})


class SightingsFile(Series):
    ROWS_PER_FILE = 1
    THOROUGH = True

    def read(self, segments: int) -> tuple[np.ndarray, "sparse.csr_array"]:
        from scipy import sparse  # slow to import

        views, *parts = map(self.reader(0).array, ("views", "shares", "segments", "starts"))
        return views, sparse.csr_array(tuple(parts), (len(views), segments))

    def write(self, views: np.ndarray, rows: "sparse.csr_array") -> None:
        arrays = {"views": views, "shares": rows.data, "segments": rows.indices, "starts": rows.indptr}
        hdf5.write(self.path(0), self.fingerprint, arrays)
