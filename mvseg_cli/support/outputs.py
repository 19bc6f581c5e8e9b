"""The one guard of users' files: mvseg replaces or deletes a file only if it still is what mvseg wrote."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from isal import isal_zlib

from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import cannot_write, checksum, replacing

_LEDGERS = ".mvseg-files"


def ledgers_in(folder: Path) -> list[str]:
    return [path.name for path in (folder / _LEDGERS).glob("*")]


def _stays_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts


class OutputFolder:
    """A folder in which people may add and edit files beside mvseg's.

    A hidden ledger gets each file's checksum before the file is written, so a kill leaves no file unaccounted for.
    Writers that work at the same time each name their own `ledger`. Somebody's file in the way is an error, unless
    the folder is `in_workspace`: there the user cannot choose another folder, so the file is renamed.
    """

    def __init__(self, path: Path, ledger: str = "files", in_workspace: bool = False) -> None:
        self.path = path
        self._in_workspace = in_workspace
        self._ledger = path / _LEDGERS / ledger
        # By name and checksum, the version that the writer gave.
        self._written: dict[str, dict[int, str]] = defaultdict(dict)
        for line in self._ledger.read_bytes().splitlines() if self._ledger.exists() else []:
            # A kill or a full disk can cut a line short.
            with suppress(ValueError):
                match json.loads(line):
                    case [str(name), int(crc), str(version)] if _stays_inside(name):
                        self._written[name][crc] = version

    def names(self) -> list[str]:
        """Of the files that were written here and still exist, edited or not."""
        return [name for name, written in self._written.items() if written and (self.path / name).exists()]

    def version(self, name: str) -> str | None:
        """What the file was written as, or last was before somebody edited it. None if there is no such file."""
        written = self._written[name]
        if not (written and self._holds_data(name)):
            return None
        return written.get(checksum(self.path / name), list(written.values())[-1])

    def is_theirs(self, name: str) -> bool:
        """Whether somebody made or edited this file."""
        return self._holds_data(name) and checksum(self.path / name) not in self._written[name]

    def require_free(self, names: Iterable[str]) -> None:
        """Find a clash before any work."""
        for name in filter(self.is_theirs, names):
            raise MvsegError(
                f"{self.path / name} exists, and mvseg did not write it as it is. "
                "Move it away, or choose another folder."
            )

    def write(self, name: str, data: bytes | Iterable[bytes], version: str = "") -> Path:
        """A large file can come in pieces."""
        path, crc = self.path / name, 0
        with replacing(path, durable=False) as file:
            for piece in [data] if isinstance(data, bytes) else data:
                file.write(piece)
                crc = isal_zlib.crc32(piece, crc)
            if self.is_theirs(name) and checksum(path) != crc:
                self._make_way(name)
            self.claim(name, crc, version)
        return path

    def replace_all(self, files: Mapping[str, bytes]) -> None:
        """Write these in the stead of all that this ledger's writers left before."""
        if not self._in_workspace:
            self.require_free(name for name, data in files.items() if not self._holds(name, data))
        for name in set(self.names()) - files.keys():
            self.remove(name)
        for name, data in files.items():
            self.write(name, data)

    def claim(self, name: str, crc: int, version: str = "") -> None:
        """Note that a file with this checksum is mvseg's."""
        if self._written[name].get(crc) == version:
            return
        try:
            self._ledger.parent.mkdir(parents=True, exist_ok=True)
            with self._ledger.open("a") as file:
                file.write("\n" + json.dumps([name, crc, version]))
        except OSError as error:
            raise cannot_write(self.path / name, error) from error
        self._written[name][crc] = version

    def remove(self, name: str) -> None:
        """A file that somebody made or edited stays."""
        if not self.is_theirs(name):
            (self.path / name).unlink(missing_ok=True)

    def _holds(self, name: str, data: bytes) -> bool:
        return self._holds_data(name) and (self.path / name).read_bytes() == data

    def _holds_data(self, name: str) -> bool:
        # A power cut can leave a file that was not flushed empty.
        path = self.path / name
        return path.exists() and path.stat().st_size > 0

    def _make_way(self, name: str) -> None:
        if not self._in_workspace:
            self.require_free([name])
        path = self.path / name
        candidates = (path.with_stem(f"{path.stem}-kept-{number}") for number in itertools.count(1))
        kept = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
        say(f"{path} is not as this mvseg wrote it, so it is kept as {kept.name}.")
