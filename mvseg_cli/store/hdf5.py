"""Self-checking HDF5 files that plain h5py opens.

The user block, which HDF5 skips, holds the file's format version, fingerprint, length and checksum. Files are built
in memory and images are compressed outside the HDF5 library, whose global lock would serialise the workers.
"""

import functools
import io
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import checksum, write_atomically
from mvseg_cli.support.version import FORMAT_VERSION

_HEADER_BYTES = 512
_MAGIC = b"mvseg "
# A room at 640x480 has about 300 files that pre-training reads.
_OPEN_FILES = min(512, os.sysconf("SC_OPEN_MAX") // 2)
_CHECKED_FILES = 1 << 16


@dataclass(frozen=True)
class Chunk:
    """One array as HDF5's shuffle and gzip filters would store it."""

    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype


# A compressed array, the bytes of a PNG or JPEG file, or nothing for a view that lacks this image.
Stored = Chunk | bytes | None


def compress(array: np.ndarray, aim_bytes: float = math.inf) -> Chunk:
    """A result over `aim_bytes` is made again with a slower and tighter compressor."""
    planes = np.ascontiguousarray(np.ascontiguousarray(array).view(np.uint8).reshape(-1, array.itemsize).T)
    data = isal_zlib.compress(planes, 2)
    return Chunk(data if len(data) <= aim_bytes else zlib.compress(planes.data, 5), array.shape, array.dtype)


def _decompress(data: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    planes = np.frombuffer(isal_zlib.decompress(data, bufsize=array.nbytes + 1), np.uint8).reshape(dtype.itemsize, -1)
    for byte, plane in enumerate(planes):
        array.reshape(-1).view(np.uint8)[byte :: dtype.itemsize] = plane
    return array


def write(
    path: Path,
    fingerprint: str,
    arrays: Mapping[str, np.ndarray | list[str]],
    stacks: Mapping[str, Sequence[Stored]] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    """`stacks` hold one image per row, and get the attributes as the file does."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_HEADER_BYTES) as file:
        file.attrs.update({"format_version": FORMAT_VERSION, "fingerprint": fingerprint, **(attributes or {})})
        for name, values in arrays.items():
            if isinstance(values, list):
                file[name] = np.array([text.encode(errors="replace") for text in values], "S")
            else:
                chunks = (min(len(values), 1 << 16), *values.shape[1:]) if values.size else None
                file.create_dataset(name, data=values, chunks=chunks, fletcher32=bool(chunks), track_times=False)
        for name, stack in (stacks or {}).items():
            _write_stack(file, name, stack).attrs.update(attributes or {})
    content = buffer.getbuffer()
    crc = isal_zlib.crc32(content[_HEADER_BYTES:])
    content[:_HEADER_BYTES] = _header_bytes(FORMAT_VERSION, fingerprint, len(content), crc)
    write_atomically(path, content)


def _header_bytes(version: int, fingerprint: str, size: int, crc: int) -> bytes:
    fields = {"format_version": version, "fingerprint": fingerprint, "bytes": size, "crc32": crc}
    return (_MAGIC + json.dumps(fields).encode()).ljust(_HEADER_BYTES)


def _write_stack(file: h5py.File, name: str, stack: Sequence[Stored]) -> h5py.HLObject:
    chunks = {row: item for row, item in enumerate(stack) if isinstance(item, Chunk)}
    if len({(c.shape, c.dtype) for c in chunks.values()}) == 1 and not any(isinstance(item, bytes) for item in stack):
        first = next(iter(chunks.values()))
        dataset = file.create_dataset(
            name, (len(stack), *first.shape), first.dtype, chunks=(1, *first.shape), compression="gzip", shuffle=True
        )
        for row, chunk in chunks.items():
            dataset.id.write_direct_chunk((row, *[0] * len(first.shape)), chunk.data)
        return dataset
    encoded = [
        images.encode_png(_decompress(item.data, item.shape, item.dtype)) if isinstance(item, Chunk) else item or b""
        for item in stack
    ]
    group = file.create_group(name)
    group["bytes"] = np.frombuffer(b"".join(encoded), np.uint8)
    group["start"] = np.cumsum([0, *map(len, encoded)])
    group["crc32"] = np.array([isal_zlib.crc32(item) for item in encoded], np.uint32)
    return group


def fault(path: Path, fingerprint: str, thorough: bool = False) -> str | None:
    """Why the file cannot be used, if so. Only a `thorough` check reads all of it."""
    try:
        with path.open("rb") as file:
            raw, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
        header = _read_header(raw)
        if header is None:
            return "truncated" if size < _HEADER_BYTES else "corrupt"
        version, stated_fingerprint, stated_size, stated_crc = header
        if stated_fingerprint != fingerprint:
            return "stale"
        if size < stated_size:
            return "truncated"
        crc = checksum(path, _HEADER_BYTES) if thorough else stated_crc
    except FileNotFoundError:
        return "missing"
    whole = 1 <= version <= FORMAT_VERSION and raw == _header_bytes(version, fingerprint, size, crc)
    return None if whole else "corrupt"


def _read_header(raw: bytes) -> tuple[int, str, int, int] | None:
    with suppress(ValueError):
        match json.loads(raw.removeprefix(_MAGIC)):
            case {"format_version": int(version), "fingerprint": str(name), "bytes": int(size), "crc32": int(crc)}:
                return version, name, size, crc
    return None


@functools.lru_cache(maxsize=_OPEN_FILES)
def _open(path: Path, fingerprint: str, thorough: bool, identity: tuple[int, ...]) -> tuple[h5py.File, dict[str, Any]]:
    """`identity` keeps a forked process, or a replaced file, from meeting an old handle."""
    _require_whole(str(path), fingerprint, thorough, identity)
    return h5py.File(path, "r"), {}


@functools.lru_cache(maxsize=_CHECKED_FILES)
def _require_whole(name: str, fingerprint: str, thorough: bool, identity: tuple[int, ...]) -> None:
    """A file that is opened again is not read through again."""
    if problem := fault(Path(name), fingerprint, thorough):
        raise FileNotFoundError(name) if problem == "missing" else _unusable(Path(name), problem)


def _unusable(path: Path, problem: str) -> MvsegError:
    return MvsegError(f"{path} is {problem}. `mvseg verify` names the command that repairs it.")


@dataclass(frozen=True)
class Reader:
    """Opens its file on first use in each process, so it can be sent to workers and loaders."""

    path: Path
    # Another command may move the file between the two paths at any time.
    other_path: Path
    fingerprint: str
    thorough: bool = False

    def array(self, name: str, rows: slice | int = slice(None)) -> np.ndarray:
        with self._item(name) as dataset:
            return dataset[rows]

    def has(self, name: str) -> bool:
        with self._item("/") as root:
            return name in root

    def texts(self, name: str) -> list[str]:
        return [text.decode() for text in self.array(name)]

    def image(self, name: str, row: int) -> np.ndarray | bytes:
        with self._item(name) as item:
            if isinstance(item, h5py.Dataset):
                shape, dtype = item.shape[1:], item.dtype
                return _decompress(item.id.read_direct_chunk((row, *[0] * len(shape)))[1], shape, dtype)
            start, stop = item["start"][row : row + 2]
            data = item["bytes"][start:stop].tobytes()
            if isal_zlib.crc32(data) != item["crc32"][row]:
                raise _unusable(self.path, "corrupt")
            return data

    def fault(self, thorough: bool) -> str | None:
        problem = fault(self.path, self.fingerprint, thorough)
        if problem == "missing" and self.other_path.exists():
            return fault(self.other_path, self.fingerprint, thorough)
        return problem

    @contextmanager
    def _item(self, name: str) -> Iterator[Any]:
        try:
            file, items = self._opened()
            if name not in items:
                items[name] = file[name]
            yield items[name]
        except MvsegError:
            raise
        except Exception as error:
            # HDF5 meets damage with any kind of error. Only the checksum can tell that from a bug.
            if problem := self.fault(thorough=True):
                raise _unusable(self.path, problem) from error
            raise

    def _opened(self) -> tuple[h5py.File, dict[str, Any]]:
        for path in (self.path, self.other_path, self.path):
            with suppress(FileNotFoundError):
                status = path.stat()
                identity = os.getpid(), status.st_ino, status.st_mtime_ns, status.st_size
                return _open(path, self.fingerprint, self.thorough, identity)
        raise _unusable(self.path, "missing")
