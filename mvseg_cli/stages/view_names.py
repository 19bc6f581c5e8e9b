"""The names by which masks and split files refer to views."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from mvseg_cli.sources.masks.names import NameIndex


class Match(NamedTuple):
    view: int
    # Whether the name is that of the view's original file, and not one that mvseg made from its index.
    is_original: bool


def suggested_stem(scene: str, view: int, held_out: bool = False) -> str:
    return f"{scene}-{'held-out-' * held_out}{view:06d}"


def view_names(scene: str, sources: Sequence[str]) -> NameIndex[Match]:
    """A view goes by its original name, its suggested one, or its exported one."""
    paths = [PurePosixPath(source.casefold() or "-").with_suffix("") for source in sources]
    numbered = any(path.name.isdigit() for path in paths)
    index = NameIndex[Match]()
    for view, path in enumerate(paths):
        original = {str(path), path.name, path.name.removesuffix(".color")}
        made = {suggested_stem(scene, view, held_out).casefold() for held_out in (False, True)}
        index.add(Match(view, True), original)
        index.add(Match(view, False), (made if numbered else made | {f"{view:06d}"}) - original)
    return index
