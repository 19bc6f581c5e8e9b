"""The names by which masks and split files refer to views."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple


class Match(NamedTuple):
    view: int
    # Whether the name is that of the view's original file, and not one that mvseg made from its index.
    is_original: bool


def suggested_stem(scene: str, view: int, held_out: bool = False) -> str:
    return f"{scene}-{'held-out-' * held_out}{view:06d}"


def stems_of(file_name: str) -> list[str]:
    """What a file may be named after, the likeliest first."""
    path = PurePosixPath(file_name.casefold().replace("\\", "/") or "-")
    stems = [f"{path.parent.name}/{path.stem}", path.name, path.stem]
    # Tools keep the image's extension before their own, or add a word to the name, such as `_mask`.
    inner = PurePosixPath(path.stem)
    if inner.suffix[1:].isalpha():
        stems.append(inner.stem)
    return stems + [path.stem.removesuffix(mark + word) for mark in "_-" for word in ("mask", "label", "labels")]


class ViewNames:
    """A view goes by its original name, its suggested one, or its exported one."""

    def __init__(self, scene: str, sources: Sequence[str]) -> None:
        paths = [PurePosixPath(source.casefold() or "-").with_suffix("") for source in sources]
        numbered = any(path.name.isdigit() for path in paths)
        self._matches: dict[str, list[Match]] = defaultdict(list)
        for view, path in enumerate(paths):
            original = {str(path), path.name, path.name.removesuffix(".color")}
            made = {suggested_stem(scene, view, held_out).casefold() for held_out in (False, True)}
            for name in original | made | (set() if numbered else {f"{view:06d}"}):
                self._matches[name].append(Match(view, name in original))

    def find(self, file_name: str) -> list[Match]:
        return next((self._matches[stem] for stem in stems_of(file_name) if stem in self._matches), [])
