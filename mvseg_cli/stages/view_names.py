"""The names by which masks and split files refer to views."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from mvseg_cli.sources.masks.names import loosely, stems_of


class Match(NamedTuple):
    view: int
    # Whether the name is that of the view's original file, and not one that mvseg made from its index.
    is_original: bool


def suggested_stem(scene: str, view: int, held_out: bool = False) -> str:
    return f"{scene}-{'held-out-' * held_out}{view:06d}"


class ViewNames:
    """A view goes by its original name, its suggested one, or its exported one."""

    def __init__(self, scene: str, sources: Sequence[str]) -> None:
        paths = [PurePosixPath(source.casefold() or "-").with_suffix("") for source in sources]
        numbered = any(path.name.isdigit() for path in paths)
        self._matches: dict[str, list[Match]] = defaultdict(list)
        self._loose_matches: dict[str, list[Match]] = defaultdict(list)
        for view, path in enumerate(paths):
            original = {str(path), path.name, path.name.removesuffix(".color")}
            made = {suggested_stem(scene, view, held_out).casefold() for held_out in (False, True)}
            for name in original | made | (set() if numbered else {f"{view:06d}"}):
                self._matches[name].append(Match(view, name in original))
            for name in set(map(loosely, original)) | set(map(loosely, made)):
                self._loose_matches[name].append(Match(view, name not in map(loosely, made)))

    def find(self, file_name: str, kept_prefixes: Collection[str] = ()) -> list[Match]:
        stems = stems_of(file_name, kept_prefixes)
        tries = [*map(self._matches.get, stems), *(self._loose_matches.get(loosely(stem)) for stem in stems)]
        return next(filter(None, tries), [])
