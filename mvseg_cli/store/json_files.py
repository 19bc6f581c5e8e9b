"""mvseg's own JSON files. Each holds its format version and a checksum of the rest."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.version import FORMAT_VERSION, require_known_version

Json = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Damaged(MvsegError):
    """A file of mvseg's own that is missing or corrupt."""


def encode(model: BaseModel, indent: int | None = 1) -> bytes:
    content = {"format_version": FORMAT_VERSION, **model.model_dump(mode="json")}
    return json.dumps({**content, "checksum": fingerprint(content)}, indent=indent).encode()


def decode(data: bytes | str, origin: Path) -> Json:
    with suppress(ValueError, RecursionError):
        match json.loads(data):
            case {"format_version": int(version)} as content:
                require_known_version(version, origin)
                stated = content.pop("checksum", None)
                # Format 1 had no checksum.
                if stated == fingerprint(content) or (version == 1 and stated is None):
                    return content
    raise Damaged(f"{origin} is corrupt")


def read(path: Path) -> Json:
    try:
        return decode(path.read_bytes(), path)
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None


def fault(path: Path) -> str | None:
    try:
        read(path)
    except Damaged as error:
        return str(error)
    return None


class TwoCopies:
    """A file with a hidden spare, for what cannot be worked out again."""

    def __init__(self, path: Path, indent: int | None = 1) -> None:
        self.path, self._indent = path, indent
        self._spare = path.with_name(f".spare-{path.name}")

    def exists(self) -> bool:
        return self.path.exists() or self._spare.exists()

    def read(self) -> Json:
        try:
            return read(self.path)
        except Damaged as error:
            with suppress(Damaged):
                content = read(self._spare)
                # A first save that is still under way has written only the spare.
                if self.path.exists():
                    say(f"{error}; reading its spare copy.")
                return content
            raise

    def write(self, model: BaseModel) -> None:
        """The spare goes first, so that it is never the older."""
        data = encode(model, self._indent)
        for path in (self._spare, self.path):
            if not path.exists() or path.read_bytes() != data:
                write_atomically(path, data)
