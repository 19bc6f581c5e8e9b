"""The one exception that users see, and the translation of parser failures into it."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MvsegError(Exception):
    """A fault that the user can fix. The message names the file and the cure."""


_MALFORMED = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RecursionError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


@contextmanager
def reading(
    path: Path | str, kind: str, cure: str = "Replace it with a complete copy.", also: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Report whatever a malformed file makes its parser raise as one short message."""
    try:
        yield
    except FileNotFoundError as error:
        raise MvsegError(f"{error.filename or path} does not exist. {cure}") from error
    except UnicodeDecodeError as error:
        raise MvsegError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except _MALFORMED + also as error:
        detail = f"no {error}" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0][:160]
        raise MvsegError(f"{path} cannot be read as {kind} ({detail}). {cure}") from error


class Stopped(KeyboardInterrupt):
    """The command was asked to stop, by the signal whose number is its argument."""
