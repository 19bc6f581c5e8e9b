"""Checkpoints are safetensors files, so reading one runs no code. mvseg's own carry a checksum in their metadata."""

import json
import re
from pathlib import Path

from isal import isal_zlib

from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.version import FORMAT_VERSION, require_known_version

_CRC_FIELD = re.compile(rb'"crc32":"([0-9a-f]{8})"')


def own_metadata(**fields: str) -> dict[str, str]:
    """The metadata to serialise a checkpoint with. `with_checksum` then fills in the checksum."""
    return {"format_version": str(FORMAT_VERSION), **fields, "crc32": "0" * 8}


def with_checksum(serialized: bytes) -> memoryview:
    content = bytearray(serialized)
    field = _crc_field(content)
    content[field] = b"%08x" % _crc_without(content, field)
    return memoryview(content)


def read_metadata(path: Path) -> dict[str, str]:
    """Of any safetensors file."""
    cure = "Only whole safetensors files are read, as pickled ones (.pt, .pth, .ckpt) can run code."
    with reading(path, "safetensors", cure), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(path.stat().st_size, 100_000_000):
            raise ValueError("bad header")
        header = shaped(dict[str, object], json.loads(file.read(length)))
        metadata = shaped(dict[str, str], header.get("__metadata__") or {})
        if "crc32" in metadata:
            require_known_version(int(metadata["format_version"]), path)
    return metadata


def is_ours(path: Path) -> bool:
    return "crc32" in read_metadata(path)


def read_checked(path: Path) -> bytes:
    """The bytes of one of our checkpoints, checked against its checksum."""
    cure = "Restore it from a copy, or train again with --overwrite."
    read_metadata(path)
    with reading(path, "a checkpoint", cure):
        content = path.read_bytes()
        field = _crc_field(content)
    if content[field] != b"%08x" % _crc_without(content, field):
        raise MvsegError(f"{path} is corrupt. {cure}")
    return content


def _crc_field(content: bytes | bytearray) -> slice:
    match = _CRC_FIELD.search(content, 8, 8 + int.from_bytes(content[:8], "little") % len(content))
    if match is None:
        raise ValueError("no checksum")
    return slice(*match.span(1))


def _crc_without(content: bytes | bytearray, field: slice) -> int:
    return isal_zlib.crc32(memoryview(content)[field.stop :], isal_zlib.crc32(content[: field.start]))
