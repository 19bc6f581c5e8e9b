"""The types that settings have, with their bounds and the way that they are typed on a command line."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen

from mvseg_cli.support import limits


@dataclass(frozen=True)
class OneWord:
    """Marks several numbers that are typed as one word."""

    metavar: str
    read: Callable[[str], list[str]]
    separator: str


@dataclass(frozen=True)
class PathTo:
    """Marks a path. It is made absolute, so that a recorded command works from any folder."""

    kind: Literal["file", "folder", "either", "class list"]

    def absolute(self, value: Any, base: Path) -> Any:
        if isinstance(value, (list, tuple)):
            return [self.absolute(item, base) for item in value]
        # Without an extension, a class list is a public data set's name.
        is_name = self.kind == "class list" and "." not in str(value)
        if is_name or not isinstance(value, (str, Path)):
            return value
        return os.path.abspath(base / os.path.expanduser(value))


def _read_size(word: str) -> list[str]:
    sides = word.lower().split("x")
    if len(sides) != 2:
        raise ValueError("write it as WIDTHxHEIGHT, such as 640x480")
    return sides


def _read_list(word: str) -> list[str]:
    return word.split(",")


Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Le(1)]
Count = Annotated[int, Ge(1)]
Seed = Annotated[int, Ge(0), Lt(2**32)]

_Side = Annotated[int, Ge(16), Le(limits.VIEW_SIDE)]
ImageSize = Annotated[tuple[_Side, _Side], OneWord("WxH", _read_size, "x")]
Ratios = Annotated[Sequence[Annotated[float, Ge(0.1), Le(16)]], MinLen(1), OneWord("A,B,...", _read_list, ",")]

File = Annotated[str | Path, PathTo("file")]
Folder = Annotated[str | Path, PathTo("folder")]
FileOrFolder = Annotated[str | Path, PathTo("either")]
FilesOrFolders = Annotated[Sequence[str | Path], PathTo("either")]
ClassList = Annotated[str | Path, PathTo("class list")]
SceneNames = Sequence[str] | str | None
