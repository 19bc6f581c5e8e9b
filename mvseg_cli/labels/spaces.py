"""Label spaces: ids with their names. Id 0 is always unlabelled."""

import colorsys
import csv
import functools
import re
import unicodedata
from collections.abc import Iterable
from importlib import resources

import numpy as np
from pydantic import BaseModel, ConfigDict

from mvseg_cli.support import limits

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
