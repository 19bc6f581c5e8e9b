"""Naming the ids in masks whose class list is missing or unreadable."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mvseg_cli.labels.class_lists import VOID_IDS, ClassList, read_class_list
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import files_in

_LIST_SUFFIXES = {".csv", ".tsv", ".txt", ".names", ".yaml", ".yml", ".xlsx", ".pbtxt"}


def if_readable(source: str | Path | None) -> ClassList | None:
    """Shapes name their own classes, so a tool's list in another form is no obstacle."""
    try:
        return read_class_list(source) if source else None
    except MvsegError:
        return None


def known_list(path: Path, folder: Path, known: LabelSpace | None) -> ClassList:
    """The scene's own names serve only where nothing suggests that the masks have others."""
    cure = "Save one there as classes.csv (`id,name` a row), or pass --classes"
    if lists := files_in(path, _LIST_SUFFIXES) or files_in(folder, _LIST_SUFFIXES):
        raise MvsegError(
            f"{path} has no class list by a name that mvseg knows, though {lists[0].name} may be one. {cure}."
        )
    if not (known and known.classes and known.name == "own"):
        raise MvsegError(f"{path} has no class list. {cure}" + (f" {known.name}." if known and known.classes else "."))
    return ClassList(known, "the scene's own classes")


def numbered_classes(folder: Path, layer: str, masks: Iterable[np.ndarray]) -> ClassList:
    say(
        f"{folder} has no class list for its {layer} labels, so they go by number. classes.csv or --classes names them."
    )
    found = {int(i) for ids in masks for i in np.flatnonzero(np.bincount(ids.ravel()))} - {0}
    # A void id stands apart from the others.
    found = {i for i in found if i not in VOID_IDS or max(found - {i}, default=i) > i - 50}
    return ClassList(LabelSpace(classes={i: f"class {i}" for i in sorted(found)}), folder)
