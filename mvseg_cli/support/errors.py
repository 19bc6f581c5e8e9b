"""The one exception that users see, and the translation of parser failures into it."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class MvsegError(Exception):
    """A fault that the user can fix. The message names the file and the cure."""


class SomeFailed(MvsegError):
    """Some of a command's scenes or photos failed. `results` are those of the others."""

    def __init__(self, message: str, results: Sequence[object] = ()) -> None:
        super().__init__(message)
        self.results = results


# What bad bytes make a right parser raise. A TypeError or an AttributeError is the parser's own bug, so it shows.
_MALFORMED = (ArithmeticError, EOFError, LookupError, OSError, RecursionError, ValueError, struct.error, zlib.error)


@contextmanager
def reading(
    path: Path | str, kind: str, cure: str = "Replace it with a complete copy.", also: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Report a malformed file as one short message. `also` is for what another library's parser raises."""
    try:
        yield
    except FileNotFoundError as error:
        raise MvsegError(f"{error.filename or path} does not exist. {cure}") from error
    except _MALFORMED + also as error:
        detail = f"no {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0][:160]
        raise MvsegError(f"{path} cannot be read as {kind} ({detail}). {cure}") from error


class Stopped(KeyboardInterrupt):
    """The command was asked to stop, by the signal whose number is its argument."""
