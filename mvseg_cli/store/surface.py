"""A scene's surface, and its segments' features. Each is one file."""

from dataclasses import fields

import numpy as np

from mvseg_cli.geometry.surface import Grid, Surface
from mvseg_cli.store import hdf5
from mvseg_cli.store.series import Series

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
