"""pairs.h5, the pieces that it is scored in, and the shards."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.overlap import Overlaps
from mvseg_cli.store import hdf5
from mvseg_cli.store.series import Series

# Noisy depth compresses badly. This holds the mean pair under 20 KB at 640x480 and stride 4.
_AIM_BYTES_PER_CELL = 0.85


@dataclass(frozen=True)
class Pairs:
    """One row per candidate pair, with a < b."""

    a: np.ndarray
    b: np.ndarray
    distance: np.ndarray
    angle: np.ndarray
    iou: np.ndarray
    selected: np.ndarray


class PairsFile(Series):
    ROWS_PER_FILE = 1
    THOROUGH = True

    def path(self, file: int) -> Path:
        return self.folder / "pairs.h5"

    def read(self) -> Pairs:
        return Pairs(*(self.reader(0).array(column.name) for column in fields(Pairs)))

    def write(self, pairs: Pairs) -> None:
        hdf5.write(self.path(0), self.fingerprint, vars(pairs))


class ScorePieces(Series):
    """Scores saved as they are made, one piece a file, so that an interrupted run continues."""

    ROWS_PER_FILE = 1
    THOROUGH = True
    _FOLDER = ".scores"

    @classmethod
    def of(cls, scene_folder: Path, fingerprint: str, count: int) -> "ScorePieces":
        return cls(scene_folder / cls._FOLDER, scene_folder / cls._FOLDER, fingerprint, count)

    @classmethod
    def remove_all(cls, scene_folder: Path) -> None:
        shutil.rmtree(scene_folder / cls._FOLDER, ignore_errors=True)

    def read(self, piece: int) -> np.ndarray:
        return self.reader(piece).array("iou")

    def write(self, piece: int, iou: np.ndarray) -> None:
        hdf5.write(self.path(piece), self.fingerprint, {"iou": iou})


@dataclass(frozen=True)
class ShardRow:
    """Cell (i, j) of `projection` belongs to pixel (i * stride + stride // 2, j * stride + stride // 2) of view b."""

    a: int
    b: int
    projection: np.ndarray
    overlaps: Overlaps


class Shards(Series):
    ROWS_PER_FILE = 128
    THOROUGH = True

    def read(self, pair: int) -> ShardRow:
        reader, row = self.locate(pair)
        own = slice(*reader.array("overlap_start", slice(row, row + 2)))
        overlaps = Overlaps(*(reader.array(f"overlap_{name}", own) for name in Overlaps._fields))
        projection = np.asarray(reader.image("projection", row))
        return ShardRow(int(reader.array("a", row)), int(reader.array("b", row)), projection, overlaps)

    def write(self, file: int, rows: Iterable[ShardRow], stride: int) -> None:
        packed, allowance = [], 0.0
        for row in rows:
            allowance += _AIM_BYTES_PER_CELL * row.projection.size
            chunk = hdf5.compress(row.projection, allowance)
            allowance -= len(chunk.data)
            packed.append((row.a, row.b, chunk, row.overlaps))
        a, b, projections, overlaps = zip(*packed, strict=True)
        arrays = {
            "a": np.array(a, np.int32),
            "b": np.array(b, np.int32),
            "overlap_start": np.cumsum([0, *(len(overlap.iou) for overlap in overlaps)]),
            "overlap_region_a": np.concatenate([overlap.region_a for overlap in overlaps]),
            "overlap_region_b": np.concatenate([overlap.region_b for overlap in overlaps]),
            "overlap_iou": np.concatenate([overlap.iou for overlap in overlaps]).astype(np.float32),
        }
        hdf5.write(self.path(file), self.fingerprint, arrays, {"projection": projections}, {"stride": stride})
