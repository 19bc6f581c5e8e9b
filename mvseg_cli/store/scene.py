"""One scene's folder, and whether what it holds is up to date."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store import hdf5
from mvseg_cli.store.locks import locked
from mvseg_cli.store.manifest import Manifest, Record, Split
from mvseg_cli.store.pairs import Pairs, PairsFile, ScorePieces, Shards
from mvseg_cli.store.series import Series, remove_files
from mvseg_cli.store.views import Cameras, Layer, Views
from mvseg_cli.support.console import command_line
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import checksum, write_atomically
from mvseg_cli.support.settings import fingerprint

_NOT_LAYERS = ("views", "pairs", "shards")


class Scene:
    """A scene in a workspace: `views`, `cameras`, `layer(name)`, `pairs()` and `shards`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.manifest_path = folder / "scene.json"
        self.skipped_path = folder / "skipped.csv"

    def __len__(self) -> int:
        return self.contents["views"].rows

    @functools.cached_property
    def manifest(self) -> Manifest:
        cure = "Delete it, then render or import the scene again with --overwrite."
        manifest = Manifest.load(self.manifest_path, cure)
        if "views" not in manifest.contents or not all(re.fullmatch("[a-z-]+", name) for name in manifest.contents):
            raise MvsegError(f"{self.manifest_path} is damaged. {cure}")
        return manifest

    @property
    def contents(self) -> dict[str, Record]:
        return self.manifest.contents

    @property
    def posed(self) -> bool:
        return self.manifest.size is not None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of a posed scene's views."""
        if self.manifest.size is None:
            raise MvsegError(f"{self.name} is a set of unposed photos. This needs a rendered or scanned scene.")
        return self.manifest.size

    @property
    def is_dms(self) -> bool:
        return bool(self.contents["views"].summary.get("is_dms"))

    @property
    def writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    @property
    def views(self) -> Views:
        return Views(*self._current_files("views"))

    @functools.cached_property
    def cameras(self) -> Cameras:
        return self.views.cameras()

    @property
    def shards(self) -> Shards:
        return Shards(*self._current_files("shards"))

    def pairs(self) -> Pairs:
        return PairsFile(*self._current_files("pairs")).read()

    def layer(self, name: str) -> Layer:
        return Layer(*self._current_files(name))

    def layer_names(self) -> list[str]:
        return [name for name in self.contents if name not in _NOT_LAYERS and self.has(name)]

    def space(self, layer: str) -> LabelSpace:
        return self.contents[layer].label_space

    def class_layer(self) -> str | None:
        """The layer of object classes to learn from: the user's masks if there are any, else the source's labels."""
        return next((name for name in ("given", "semantic") if name in self.contents), None)

    def views_given_masks(self) -> list[int]:
        """The views that `mvseg labels` has brought masks for."""
        layer = self.class_layer()
        return sorted(map(int, self.contents[layer].summary.get("masks", {}))) if layer else []

    def split(self, split: Split) -> np.ndarray:
        """The indices of a split's views."""
        if split != "train":
            return np.array(self.manifest.held_out.get(split, []), np.int64)
        return np.setdiff1d(np.arange(len(self)), self.held_out())

    def held_out(self) -> list[int]:
        return sorted(view for views in self.manifest.held_out.values() for view in views)

    def split_names(self) -> list[str]:
        names = ["train"] * len(self)
        for split, views in self.manifest.held_out.items():
            for view in views:
                names[view] = split
        return names

    def fingerprints(self, *names: str) -> dict[str, str]:
        """Of contents, or of `split`, to record as the inputs of something derived."""
        return {n: fingerprint(self.split("train")) if n == "split" else self.contents[n].fingerprint for n in names}

    def state(self, name: str) -> str:
        """`absent`, `unfinished`, `stale` or `current`, going by the manifest."""
        record = self.contents.get(name)
        if record is None:
            return "absent"
        sources_current = all(source == "split" or self.has(source) for source in record.inputs)
        if not sources_current or record.inputs != self.fingerprints(*record.inputs):
            return "stale"
        return "current" if record.complete else "unfinished"

    def has(self, name: str) -> bool:
        return self.state(name) == "current"

    def repair_command(self, name: str) -> str:
        return command_line(*self.contents[name].command, "-w", self.folder.parent.parent)

    def series(self, name: str) -> Series:
        """The files of a record in any state."""
        kinds: dict[str, type[Series]] = {"views": Views, "pairs": PairsFile, "shards": Shards}
        return kinds.get(name, Layer)(*self.files_of(name, self.contents[name]))

    def files_of(self, name: str, record: Record) -> tuple[Path, str, int]:
        return self._folder_of(name), record.fingerprint, record.rows

    def score_pieces(self, scores_fingerprint: str, count: int) -> ScorePieces:
        return ScorePieces(self.folder / ".scores", scores_fingerprint, count)

    def table_path(self, layer: str) -> Path:
        """Where remap leaves the table that it used."""
        return self.folder / f"{layer}-map.csv"

    def storey_picture(self, storey: int) -> Path:
        return self.folder / f"storey-{storey + 1}.png"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this for every change. Another command may have changed the scene first, so it is read afresh."""
        with locked(self.folder.parents[1], self.folder):
            for cached in ("manifest", "cameras"):
                vars(self).pop(cached, None)
            yield

    def save(self) -> None:
        self.manifest.save(self.manifest_path)

    def holds(self, name: str, record: Record, thorough: bool) -> bool:
        """Whether exactly this is already here, whole."""
        same = self.has(name) and self.contents[name].fingerprint == record.fingerprint
        return same and not self.series(name).faults(thorough)

    def begin(self, records: dict[str, Record]) -> list[int]:
        """Start or continue these records, which share their row count. Returns the files still to write."""
        for name, record in records.items():
            # A repair does not make whole data unfinished, which would let it be replaced unasked.
            record.complete = self.has(name) and self.contents[name].fingerprint == record.fingerprint
        self.contents.update(records)
        self.save()
        for name in records:
            self.series(name).remove_other_versions()
        return sorted({file for name in records for file in self.series(name).faults(thorough=True)})

    def finish(self, records: dict[str, Record]) -> None:
        for record in records.values():
            record.complete = True
        self.contents.update(records)
        self.save()
        for name in records:
            self.series(name).remove_other_versions()

    def write_side_file(self, path: Path, data: bytes) -> None:
        write_atomically(path, data)
        self.manifest.side_files[path.name] = checksum(path)

    def is_edited(self, side_file: Path) -> bool:
        return side_file.exists() and checksum(side_file) != self.manifest.side_files.get(side_file.name)

    def remove_side_files(self) -> None:
        """Those that the user has edited stay."""
        for path in self.folder.iterdir():
            if path.name in self.manifest.side_files and not self.is_edited(path):
                path.unlink()

    def remove_unlisted(self) -> None:
        """Delete the files that mvseg wrote for contents that the manifest no longer has."""
        for name in ("shards", *(folder.name for folder in (self.folder / "layers").glob("*/"))):
            if name not in self.contents:
                remove_files(self._folder_of(name))
        pairs = PairsFile(self.folder, "", 0).path(0)
        if "pairs" not in self.contents and pairs.exists() and hdf5.is_ours(pairs):
            pairs.unlink()

    def has_view_files(self) -> bool:
        return any((self.folder / "views").glob("*.h5"))

    def _folder_of(self, name: str) -> Path:
        if name == "pairs":
            return self.folder
        return self.folder / name if name in _NOT_LAYERS else self.folder / "layers" / name

    def _current_files(self, name: str) -> tuple[Path, str, int]:
        state = self.state(name)
        if state == "absent" and self.has("views"):
            raise MvsegError(f"{self.folder} has no {name!r} data. `mvseg status` lists what it holds.")
        if state != "current":
            name = name if self.has("views") else "views"
            raise MvsegError(
                f"{self.folder}: its {name!r} data is {self.state(name)}. Run: {self.repair_command(name)}"
            )
        return self.files_of(name, self.contents[name])
