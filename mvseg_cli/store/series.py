"""Rows spread over numbered files, each of which one task writes."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mvseg_cli.store import hdf5


@dataclass(frozen=True)
class Series:
    """The files lie in `folder` while they are the current variant, and otherwise in `variants_folder`.

    Readers look in both, so a command keeps its data when another makes a new variant.
    """

    folder: Path
    variants_folder: Path
    fingerprint: str
    count: int
    ROWS_PER_FILE: ClassVar[int] = 32
    # Whether a file's whole checksum is tested on opening. Large files rely on each image's own.
    THOROUGH: ClassVar[bool] = False

    def files(self) -> range:
        return range(-(-self.count // self.ROWS_PER_FILE))

    def rows(self, file: int) -> range:
        return range(file * self.ROWS_PER_FILE, min((file + 1) * self.ROWS_PER_FILE, self.count))

    def path(self, file: int) -> Path:
        return self.folder / self._name(file)

    def variant_path(self, file: int) -> Path:
        return self.variants_folder / self._name(file)

    def reader(self, file: int) -> hdf5.Reader:
        return hdf5.Reader(self.path(file), self.variant_path(file), self.fingerprint, self.THOROUGH)

    def locate(self, row: int) -> tuple[hdf5.Reader, int]:
        if not 0 <= row < self.count:
            raise IndexError(f"{self.folder} has rows 0 to {self.count - 1}, not {row}")
        file, offset = divmod(int(row), self.ROWS_PER_FILE)
        return self.reader(file), offset

    def faults(self, thorough: bool) -> dict[int, str]:
        found = {file: self.reader(file).fault(thorough) for file in self.files()}
        return {file: problem for file, problem in found.items() if problem}

    def lacks_files(self) -> bool:
        """Much quicker than `faults`, as it opens none."""
        present: set[str] = set()
        for folder in (self.folder, self.variants_folder):
            with suppress(FileNotFoundError):
                present.update(os.listdir(folder))
        return not all(self.path(file).name in present or self._name(file) in present for file in self.files())

    def size_on_disk(self) -> int:
        return sum(path.stat().st_size for path in map(self.path, self.files()) if path.exists())

    def put_aside(self) -> None:
        for file in self._files_in_folder():
            _move(self.path(file), self.variant_path(file))
        _remove_if_empty(self.folder)

    def bring_back(self) -> None:
        if self.variants_folder.exists():
            for file in self.files():
                if self.variant_path(file).exists():
                    _move(self.variant_path(file), self.path(file))
            _remove_if_empty(self.variants_folder, self.variants_folder.parent)

    def delete(self) -> None:
        for file in self._files_in_folder():
            self.path(file).unlink()
        for file in self.files():
            self.variant_path(file).unlink(missing_ok=True)
        _remove_if_empty(self.folder, self.variants_folder, self.variants_folder.parent)

    def _files_in_folder(self) -> list[int]:
        # A file with a fixed name may be the next variant's already.
        gone = ("missing", "stale")
        return [file for file in self.files() if hdf5.fault(self.path(file), self.fingerprint) not in gone]

    def _name(self, file: int) -> str:
        return f"{file:05d}-{self.fingerprint[:8]}.h5"


def _move(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Unlike a rename, this also works where a folder is a link to another disk.
    shutil.move(path, target)


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
