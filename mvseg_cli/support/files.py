"""Finding users' files, and writing ours so that none is ever seen half-written."""

import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from mvseg_cli.support.errors import MvsegError, reading

_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.mvseg-tmp")


def write_atomically(path: Path, data: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable) as file:
        file.write(data)


@contextmanager
def replacing(path: Path, durable: bool) -> Iterator[BinaryIO]:
    """Write under a temporary name, then rename. `durable` also survives a power cut."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.mvseg-tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> MvsegError:
    return MvsegError(
        f"Cannot write {path}: {error.strerror}. Free some space or fix the path and its permissions, "
        "then run the same command again."
    )


def is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a folder that was made read-only is meant to stay as it is."""
    return os.access(folder, os.W_OK) and bool(folder.stat().st_mode & 0o222)


def remove_unfinished(folder: Path, recursive: bool = True) -> None:
    """Delete the temporary files that a killed writer left under `folder`."""
    for path in folder.glob("**/" * recursive + ".*.mvseg-tmp"):
        if _UNFINISHED.fullmatch(path.name):
            path.unlink(missing_ok=True)


def checksum(path: Path, start: int = 0) -> int:
    crc = 0
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(1 << 20):
            crc = isal_zlib.crc32(block, crc)
    return crc


def content_signature(path: Path) -> tuple[int, int]:
    with reading(path, "a file", "Check the path."):
        return path.stat().st_size, checksum(path)


def natural_key(path: Path) -> list[tuple[str, float]]:
    """Sorts numbers as numbers: frame2 before frame10, and time 1.25 before 1.5."""
    stem = path.stem.casefold()
    return [(text, float(number or -1)) for text, number in re.findall(r"([^0-9]*)([0-9]+(?:\.[0-9]+)?)?", stem)]


def _entries(folder: Path | None, wanted: Callable[[os.DirEntry[str]], bool]) -> list[Path]:
    """In natural order, without hidden and system files."""
    if folder is None or not folder.is_dir():
        return []
    with os.scandir(folder) as listing:
        paths = [Path(e.path) for e in listing if not e.name.startswith(".") and e.name != "__MACOSX" and wanted(e)]
    return sorted(paths, key=lambda path: (natural_key(path), path.name))


def files_in(folder: Path | None, suffixes: Collection[str]) -> list[Path]:
    return _entries(folder, lambda entry: os.path.splitext(entry.name)[1].lower() in suffixes)


def folders_in(folder: Path | None) -> list[Path]:
    return _entries(folder, os.DirEntry.is_dir)


def search_folders(root: Path, matches: Callable[[Path], bool], depth: int) -> list[Path]:
    """Matching folders at or under `root`, at most `depth` down, and not inside another match."""
    if not os.access(root, os.R_OK | os.X_OK):
        return []
    if matches(root):
        return [root]
    return [found for child in folders_in(root) for found in search_folders(child, matches, depth - 1)] if depth else []


def find(folder: Path | None, *names: str) -> Path | None:
    """The first of `names` in `folder`, in any letter case."""
    if folder is None or not folder.is_dir():
        return None
    present = {name.casefold(): name for name in os.listdir(folder)}
    for name in names:
        if (folder / name).exists():
            return folder / name
        if name.casefold() in present:
            return folder / present[name.casefold()]
    return None


def by_stem(paths: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if found.setdefault(path.stem.casefold(), path) != path:
            raise MvsegError(f"{path} and {found[path.stem.casefold()].name} have the same name. Remove one.")
    return found


def by_number(paths: list[Path], prefix: str = "") -> dict[int, Path]:
    """Those that are named by a whole number, after the prefix."""
    matches = ((re.fullmatch(f"{prefix}([0-9]+)", path.stem.lower()), path) for path in paths)
    return {int(match[1]): path for match, path in matches if match}


def _relative(reference: str) -> Path:
    return Path(os.path.normpath(reference.replace("\\", "/")))


def stays_inside(reference: str) -> bool:
    """Whether a path that a file names leads to somewhere under that file's folder."""
    relative = _relative(reference)
    return not (relative.is_absolute() or ".." in relative.parts or re.match(r"[A-Za-z][\w+.-]*:", reference))


def named_inside(folder: Path, reference: str, origin: Path) -> Path:
    """Resolve a path that the file `origin` names, which must stay under `folder`."""
    if not stays_inside(reference):
        raise MvsegError(
            f"{origin} refers to {reference!r}, outside its folder. Copy that file under {folder} and correct the path."
        )
    path = folder
    for part in _relative(reference).parts:
        path = path / part if (path / part).exists() else find(path, part) or path / part
    return path
