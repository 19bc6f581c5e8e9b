"""Maps from one label space to another: the papers' tables, matching by name, and users' CSV files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvseg_cli.labels.names import plain_words
from mvseg_cli.labels.spaces import ID_COUNT, LabelSpace, is_placeholder, known_space, means_unlabelled, name_key, table
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.text import Row, format_table, read_table

# ADE20K's glass is a drinking glass, and its screen a projection screen: a mesh rarely means either.
_DOUBTFUL = {"ade20k": {"glass", "screen", "base", "case", "bar", "seat"}, "dms": set()}
_ALL_OTHERS = "*"
_COLUMNS = {
    "id": ("source_id", "from_id", "class_id"),
    "name": ("source_name", "source", "from", "class", "class_name"),
    "ade20k_id": (),
    "ade20k_name": ("ade20k",),
    "dms_id": (),
    "dms_name": ("dms",),
    "target_id": ("to_id",),
    "target_name": ("target", "to"),
}


@dataclass(frozen=True)
class ClassMap:
    target: LabelSpace
    ids: dict[int, int]

    def by_name(self, source: LabelSpace) -> dict[str, str]:
        return {source.classes[i]: self.target.classes[to] for i, to in self.ids.items() if i in source.classes}

    @classmethod
    def from_names(cls, source: LabelSpace, names: dict[str, str], target: LabelSpace) -> "ClassMap":
        targets = target.ids_of(names.get(name, "") for name in source.classes.values()).tolist()
        return cls(target, {i: to for i, to in zip(source.classes, targets, strict=True) if to})


def lookup_table(ids: dict[int, int], default: int = 0, dtype: type = np.uint16) -> np.ndarray:
    lookup: np.ndarray = np.full(ID_COUNT, default, dtype)
    lookup[list(ids)] = list(ids.values())
    return lookup


def _index_type(count: int) -> type:
    return np.int16 if count < 1 << 15 else np.int32


def head_lookup(space: LabelSpace, names: Sequence[str], renamed: Mapping[str, str] | None) -> np.ndarray:
    """For each stored id, its class's index among `names`, or -1. With `renamed`, classes go by their new names."""
    index_of = {name_key(name): index for index, name in reversed(list(enumerate(names)))}
    keys = {i: name_key(name if renamed is None else renamed.get(name, "")) for i, name in space.classes.items()}
    return lookup_table({i: index_of[key] for i, key in keys.items() if key in index_of}, -1, _index_type(len(names)))


def default_map(source: LabelSpace, target_name: str) -> ClassMap:
    """The paper's table for Replica and AVD; otherwise exact names and synonyms, leaving the rest unmapped."""
    target = known_space(target_name)
    if source.name == target_name:
        return ClassMap(target, {i: i for i in source.classes})
    if source.name in ("replica", "avd") and target_name == "ade20k":
        return ClassMap(target, {int(r["id"]): int(r["ade20k_id"]) for r in table(source.name) if r["ade20k_id"]})
    by_words = {plain_words(s): int(r["id"]) for r in table(target_name) for s in r["synonyms"].split(";") if s}
    by_words |= {plain_words(name): i for i, name in target.classes.items()}
    ids = {}
    for class_id, name in source.classes.items():
        words = plain_words(name)
        match = next((w for w in (words, words.removesuffix("s"), words.removesuffix("es")) if w in by_words), None)
        if match and match not in _DOUBTFUL[target_name]:
            ids[class_id] = by_words[match]
    return ClassMap(target, ids)


def format_map(source: LabelSpace, class_map: ClassMap) -> bytes:
    """Targets are given by name alone, so that editing a cell cannot leave an id contradicting it."""
    rows = [(i, name, class_map.target.classes.get(class_map.ids.get(i, 0), "")) for i, name in source.classes.items()]
    return format_table(["id", "name", f"{_prefix(class_map.target)}_name"], rows)


def format_names(names: dict[str, str], target: LabelSpace) -> bytes:
    """A table that `MapFile` reads as this map by name, onto exactly this target."""
    ids = target.ids_by_name()
    rows = [(name, ids[name_key(to)], to) for name, to in names.items()]
    used = set(names.values())
    rows += [("(no class)", i, name) for i, name in target.classes.items() if name not in used]
    return format_table(["name", f"{_prefix(target)}_id", f"{_prefix(target)}_name"], rows)


def _prefix(target: LabelSpace) -> str:
    return target.name if target.name in _DOUBTFUL else "target"


class MapFile:
    """A user's class map. Classes are given by name or id; `*` is all the others; an empty target is none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = read_table(path, _COLUMNS, [["id", "name"], list(_COLUMNS)[2:]])
        if not self.rows:
            raise MvsegError(f"{path} has no rows under its header. Add one for each class to map.")
        columns = {column for row in self.rows for column in row.cells}
        self.prefix = next((p for p in ("ade20k", "dms") if {f"{p}_id", f"{p}_name"} & columns), "target")
        self.target = known_space(self.prefix) if self.prefix != "target" else self._own_target()

    def for_space(self, source: LabelSpace) -> ClassMap:
        """Rows for classes that this scene lacks are passed over, so one file can serve many scenes."""
        target_ids, source_ids = self.target.ids_by_name(), defaultdict(list)
        for source_id, name in source.classes.items():
            source_ids[name_key(name)].append(source_id)
        ids: dict[int, int] = {}
        others: set[int] = set()
        for row in self.rows:
            target_id = self._target_id(row, target_ids)
            if _ALL_OTHERS in (row["name"], row["id"]):
                others.add(target_id)
                continue
            for source_id in source_ids.get(name_key(row["name"])) or self._by_id(row, source):
                if ids.setdefault(source_id, target_id) != target_id:
                    raise MvsegError(f"{row.origin}: {source.classes[source_id]!r} is mapped twice. Keep one row.")
        if len(others) > 1:
            raise MvsegError(f"{self.path} has two rows for {_ALL_OTHERS}. Keep one.")
        for target_id in others:
            ids = dict.fromkeys(source.classes, target_id) | ids
        if self._is_another_scenes(source):
            ids = default_map(source, self.prefix).ids | ids
        elif not ids:
            raise MvsegError(f"{self.path} names none of the scene's classes. Start from the table that remap writes.")
        return ClassMap(self.target, {i: target_id for i, target_id in ids.items() if target_id})

    def _is_another_scenes(self, source: LabelSpace) -> bool:
        """Whether `remap` wrote it for a scene with other classes. It then says nothing of those that it lacks."""
        columns = {column for column in self.rows[0].cells if column}
        if self.prefix == "target" or columns != {"id", "name", f"{self.prefix}_name"}:
            return False
        own = {(str(i), name_key(name)) for i, name in source.classes.items()}
        return any((row["id"], name_key(row["name"])) not in own for row in self.rows if row["id"] and row["name"])

    def _own_target(self) -> LabelSpace:
        if not any(row["target_id"] for row in self.rows):
            return LabelSpace.numbering(row["target_name"] for row in self.rows)
        if not any(row["target_name"] for row in self.rows):
            return known_space("ade20k")
        named = (row for row in reversed(self.rows) if row["target_id"] and not means_unlabelled(row["target_name"]))
        return LabelSpace.of({row.whole_number("target_id"): row["target_name"] for row in named})

    @staticmethod
    def _by_id(row: Row, source: LabelSpace) -> list[int]:
        # A scene's own ids differ from scene to scene, so only a public data set's can stand in for a name.
        if row["name"] and (source.name == "own" or not row["id"]):
            return []
        return [i for i in [row.whole_number("id")] if i in source.classes]

    def _target_id(self, row: Row, target_ids: dict[str, int]) -> int:
        id_column, name = f"{self.prefix}_id", row[f"{self.prefix}_name"]
        number = row.whole_number(id_column) if row[id_column] else 0
        if number and number not in self.target.classes:
            raise MvsegError(f"{row.origin}: the {self.target.name} classes have no id {number}.")
        if means_unlabelled(name) or (self.target.name != "own" and is_placeholder(name)):
            return number
        named = target_ids.get(name_key(name))
        if named is None and self.prefix != "target":
            named = default_map(LabelSpace(classes={1: name}), self.prefix).ids.get(1)
        if named is None and not number:
            raise MvsegError(
                f"{row.origin}: {name!r} is none of the {self.target.name} classes. Fix or empty the cell."
            )
        if named and number and named != number:
            raise MvsegError(f"{row.origin}: id {number} is {self.target.classes[number]!r}, not {name!r}. Keep one.")
        return named or number
