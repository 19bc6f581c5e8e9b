"""Label spaces: ids with their names. Id 0 is always unlabelled."""

import colorsys
import copy
import csv
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.support import limits
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.text import read_table, read_text

KNOWN_SPACES = ("ade20k", "replica", "avd", "dms")
ID_COUNT = limits.LABEL_ID + 1
_UNLABELLED = {"", "ignore", "ignored", "no label", "unlabeled", "unlabelled"}
# Meshes and data sets say these of what nobody labelled. In a user's own list they are classes like any other.
_PLACEHOLDERS = {"background", "none", "undefined", "unknown", "void"}
_NOT_MATERIALS = {"I cannot tell", "Not on list", "Bad polygon", "Multiple materials"}


def name_key(name: str) -> str:
    """What two spellings of one class name share."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def means_unlabelled(name: str) -> bool:
    """`_background_` is LabelMe's name for what was not drawn on."""
    return name_key(name) in _UNLABELLED or (name.startswith("_") and name_key(name) == "background")


def is_placeholder(name: str) -> bool:
    return means_unlabelled(name) or name_key(name) in _PLACEHOLDERS


class LabelSpace(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = "own"
    classes: dict[int, str] = {}

    @classmethod
    def of(cls, classes: dict[int, str]) -> "LabelSpace":
        """Recognises a public data set's list, or a part of one, by its ids and names."""
        for known in map(known_space, KNOWN_SPACES):
            if len(classes) > 2 and all(name_key(known.classes.get(i, "")) == name_key(n) for i, n in classes.items()):
                return known
        return cls(classes=dict(sorted(classes.items())))

    @classmethod
    def numbering(cls, names: Iterable[str]) -> "LabelSpace":
        """Ids from 1, in alphabetical order."""
        return cls().extended(names)

    @classmethod
    def of_mesh(cls, names: Iterable[str]) -> "LabelSpace":
        return cls.numbering(name for name in names if not is_placeholder(name))

    def extended(self, names: Iterable[str]) -> "LabelSpace":
        """This space, with new ids for the names that it lacks."""
        present = self.ids_by_name()
        new = {name_key(n): n.strip() for n in names if not means_unlabelled(n) and name_key(n) not in present}
        if not new:
            return self
        first = max(self.classes, default=0) + 1
        limits.require_at_most(first + len(new) - 1, limits.LABEL_ID, "class ids", "The class list", "Merge classes.")
        return LabelSpace(classes=self.classes | {i: new[key] for i, key in enumerate(sorted(new), first)})

    def merged(self, other: "LabelSpace") -> "LabelSpace":
        """This space with the other's new names, which keep their ids where those are free."""
        present = self.ids_by_name()
        free = {i: name for i, name in other.classes.items() if i not in self.classes and name_key(name) not in present}
        return (LabelSpace.of(self.classes | free) if free else self).extended(other.classes.values())

    def lookup_from(self, other: "LabelSpace") -> np.ndarray:
        """A table from the other space's ids to this one's, by name; 0 where this one lacks the name."""
        lookup = np.zeros(ID_COUNT, np.uint16)
        lookup[list(other.classes)] = self.ids_of(other.classes.values())
        return lookup

    def ids_by_name(self) -> dict[str, int]:
        return {name_key(name): i for i, name in reversed(self.classes.items())}

    def ids_of(self, names: Iterable[str]) -> np.ndarray:
        ids = self.ids_by_name()
        return np.array([ids.get(name_key(name), 0) for name in names], np.uint16)

    def palette(self) -> np.ndarray:
        """One RGB colour per id, and at least 256."""
        colors = distinct_colors(max(256, max(self.classes, default=0) + 1))
        if self.name in ("ade20k", "dms"):
            for row in table(self.name):
                colors[int(row["id"])] = [int(row[channel]) for channel in "rgb"]
        return colors


def distinct_colors(count: int) -> np.ndarray:
    """Black, then hues a golden angle apart."""
    shades = [
        colorsys.hsv_to_rgb(i * 0.618034 % 1, 0.8 - 0.2 * (i % 3), 0.97 - 0.14 * (i // 3 % 3)) for i in range(count)
    ]
    colors = (np.array(shades) * 255).astype(np.uint8)
    colors[0] = 0
    return colors


@functools.cache
def table(name: str) -> list[dict[str, str]]:
    text = (resources.files("mvseg_cli.labels.tables") / f"{name}.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


@functools.cache
def known_space(name: str) -> LabelSpace:
    return LabelSpace(name=name, classes={int(row["id"]): row["name"] for row in table(name) if row["id"] != "0"})


def dms46_weights() -> dict[int, float]:
    """The paper's loss weight for each of the 46 materials, by DMS id."""
    return {int(row["id"]): float(row["weight"]) for row in table("dms") if row["weight"]}


def dms52_ids() -> list[int]:
    return [i for i, name in known_space("dms").classes.items() if name not in _NOT_MATERIALS]


class ClassList:
    """A user's list of classes, which checks their masks and gives the ids to store.

    A stored 0 is always unlabelled, so a class that the user has at 0 is stored as `id_of_zero`.
    """

    def __init__(self, space: LabelSpace, origin: object, ignored: Iterable[int] = (), id_of_zero: int = 0) -> None:
        self.space, self.origin, self.id_of_zero = space, str(origin), id_of_zero
        self.ignored = sorted({0, *ignored})
        # What is added to each value in a mask to give its id in the list.
        self.offset = 0

    def shifted(self, offset: int) -> "ClassList":
        changed = copy.copy(self)
        changed.offset = offset
        return changed

    def check(self, ids: np.ndarray, origin: object) -> np.ndarray:
        """The mask with the ids to store. A list with no names, as for instances, takes any id."""
        if not self.space.classes:
            return ids
        present = np.flatnonzero(np.bincount(ids.ravel()))
        stored = {value: self._stored_id(value + self.offset) for value in present.tolist()}
        if unknown := [value + self.offset for value, own in stored.items() if own is None]:
            raise MvsegError(
                f"{origin} holds the ids {some_of(unknown)}, which {self.origin} lacks. "
                f"Add them to the class list; the row `{unknown[0]},unlabelled` ignores one."
            )
        if all(value == own for value, own in stored.items()):
            return ids
        lookup = np.zeros(ID_COUNT, np.uint16)
        lookup[present] = [own or 0 for own in stored.values()]
        return lookup[ids]

    def _stored_id(self, listed: int) -> int | None:
        if listed <= 0:
            return self.id_of_zero if listed == 0 else 0
        if listed in self.space.classes and listed != self.id_of_zero:
            return listed
        return 0 if listed in self.ignored else None


def read_class_lists(path: Path) -> dict[str, ClassList]:
    """The lists in a file of `id,name` or `layer,id,name` rows, by layer. Rows with no layer are `semantic`."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if lines and is_placeholder(lines[0]):
        # One name a line, as LabelMe writes it: the first is id 0, and `__ignore__` has no id.
        names = [line for line in lines if line != "__ignore__"]
        return {SEMANTIC: _class_list(dict(enumerate(names)), path)}
    columns = {"id": ("class_id", "label_id", "index", "value"), "name": ("class", "class_name", "label"), "layer": ()}
    layers: dict[str, dict[int, str]] = {}
    for row in read_table(path, columns, [["id"], ["name"]], headless=["id", "name"]):
        class_id = row.whole_number("id")
        if layers.setdefault(row["layer"].casefold() or SEMANTIC, {}).setdefault(class_id, row["name"]) != row["name"]:
            raise MvsegError(f"{row.origin}: id {class_id} has two names. Keep one.")
        if not row["name"] and class_id:
            raise MvsegError(f"{row.origin}: id {class_id} has no name. Give it one, or `unlabelled` to ignore it.")
    return {layer: _class_list(classes, path) for layer, classes in layers.items()}


def _class_list(classes: dict[int, str], path: Path) -> ClassList:
    ignored = {i for i, name in classes.items() if means_unlabelled(name)}
    named = {i: name for i, name in classes.items() if i not in ignored}
    id_of_zero = 0
    if 0 in named:
        id_of_zero = next(i for i in itertools.count(1) if i not in classes)
        limits.require_at_most(id_of_zero, limits.LABEL_ID, "class ids", path, "Merge classes.")
        named[id_of_zero] = named.pop(0)
    return ClassList(LabelSpace.of(named), path, ignored, id_of_zero)


def read_class_list(source: Path | str) -> ClassList:
    """The class list in a file, or a public data set's by its name."""
    if str(source).lower() in KNOWN_SPACES:
        return ClassList(known_space(str(source).lower()), f"the {source} class list")
    lists = read_class_lists(Path(source))
    chosen = lists.get(SEMANTIC) or next(iter(lists.values()), None)
    if chosen is None or not chosen.space.classes:
        raise MvsegError(f"{source} lists no classes. Add one `id,name` row for each.")
    return chosen
