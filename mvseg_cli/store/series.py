"""Rows spread over numbered files, each of which one task writes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from mvseg_cli.store import hdf5

_OUR_NAME = re.compile(r"\d{5,}-[0-9a-f]{8}\.h5")


@dataclass(frozen=True)
class Series:
    """File names carry the fingerprint, so a new version can be written in full before the old one goes."""

    folder: Path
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
        return self.folder / f"{file:05d}-{self.fingerprint[:8]}.h5"

    def reader(self, file: int) -> hdf5.Reader:
        return hdf5.Reader(self.path(file), self.fingerprint, self.THOROUGH)

    def locate(self, row: int) -> tuple[hdf5.Reader, int]:
        if not 0 <= row < self.count:
            raise IndexError(f"{self.folder} has rows 0 to {self.count - 1}, not {row}")
        file, offset = divmod(int(row), self.ROWS_PER_FILE)
        return self.reader(file), offset

    def faults(self, thorough: bool) -> dict[int, str]:
        found = {file: hdf5.fault(self.path(file), self.fingerprint, thorough) for file in self.files()}
        return {file: problem for file, problem in found.items() if problem}

    def remove_other_versions(self) -> None:
        remove_files(self.folder, keep={self.path(file) for file in self.files()})


def remove_files(folder: Path, keep: set[Path] | None = None) -> None:
    """Delete the numbered files that mvseg wrote in `folder`, and the folder if that empties it."""
    for path in folder.glob("*.h5"):
        if path not in (keep or ()) and _OUR_NAME.fullmatch(path.name) and hdf5.is_ours(path):
            path.unlink()
    if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()
