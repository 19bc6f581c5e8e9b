"""Users' lists of classes, as they and their labelling tools save them."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.labels.spaces import (
    ID_COUNT,
    KNOWN_SPACES,
    LabelSpace,
    is_placeholder,
    known_space,
    means_unlabelled,
    name_key,
)
from mvseg_cli.support import limits
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.text import Row, read_table, read_text

Color = tuple[int, ...]
# What data sets write where nothing is labelled, without listing it.
VOID_IDS = (255, 65535)
_COLUMNS = {
    "id": ("class_id", "label_id", "index", "value"),
    "pixel_value": (),
    "name": ("class", "class_name", "label"),
    "category": (),
    "raw_category": (),
    "layer": (),
    "r": ("red",),
    "g": ("green",),
    "b": ("blue",),
    "color": ("colour", "hex", "rgb"),
}
_RGB = r"(?P<r>\d{1,3})[\s,;]+(?P<g>\d{1,3})[\s,;]+(?P<b>\d{1,3})"
# CVAT's `name:r,g,b:parts:actions`, and CamVid's `r g b name`.
_COLOR_LINES = (re.compile(rf"(?P<name>.+):\s*{_RGB}\s*(:[^:]*){{0,2}}"), re.compile(rf"{_RGB}\s+(?P<name>\D.*)"))


@dataclass(frozen=True)
class ClassList:
    """It checks masks, and gives the ids to store.

    A stored 0 is always unlabelled, so a class that the user has at 0 is stored as `id_of_zero`.
    """

    space: LabelSpace
    origin: object
    ignored: Collection[int] = (0,)
    id_of_zero: int = 0
    # By listed id. They are `implied` where the list does not give them, but its kind of list has usual ones.
    colors: Mapping[int, Color] = field(default_factory=dict)
    implied: bool = False
    # A table of colours alone does not say whether its classes count from 0 or from 1.
    has_ids: bool = True
    # What is added to each value in a mask to give its id in the list.
    offset: int = 0

    def shifted(self, offset: int) -> "ClassList":
        return replace(self, offset=offset)

    def check(self, ids: np.ndarray, origin: object) -> np.ndarray:
        """The mask with the ids to store. A list with no names, as for instances, takes any id."""
        if not self.space.classes:
            return ids
        if not self.has_ids:
            raise MvsegError(f"{origin} holds ids, and {self.origin} gives only colours. Add the column `id` to it.")
        present = np.flatnonzero(np.bincount(ids.ravel()))
        stored = {value: self.stored_id(value) for value in present.tolist()}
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

    def stored_id(self, value: int) -> int | None:
        """None for a value in a mask that means nothing."""
        listed = value + self.offset
        if listed <= 0:
            return self.id_of_zero if listed == 0 else 0
        if listed in self.space.classes and listed != self.id_of_zero:
            return listed
        return 0 if listed in self.ignored or value in VOID_IDS else None


def read_class_lists(path: Path) -> dict[str, ClassList]:
    """The lists in a file, by layer. Rows with no layer are `semantic`."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    listed = [line for line in lines if not line.startswith("#")]
    if listed and is_placeholder(listed[0]):
        return {SEMANTIC: _one_name_a_line(lines[lines.index(listed[0]) :], path)}
    # Any line above the first that has a colour's parts is a title.
    rest = list(itertools.dropwhile(lambda line: not re.search(r"\d[\s,;]+\d|::$", line), listed))
    for pattern in _COLOR_LINES:
        matches = [pattern.fullmatch(line[:500]) for line in rest]
        if sum(map(bool, matches)) > len(rest) / 2:
            if None in matches:
                line = rest[matches.index(None)]
                raise MvsegError(
                    f"{path}: {line[:60]!r} is not a name and a colour, as its other lines are. Correct it."
                )
            return {SEMANTIC: _from_color_lines([match for match in matches if match], path)}
    required = [["id", "pixel_value", "color", "r"], ["name", "category", "raw_category"]]
    rows = read_table(path, _COLUMNS, required, headless=["id", "name"])
    by_layer = defaultdict(list)
    for row in rows:
        by_layer[row["layer"].casefold() or SEMANTIC].append(row)
    return {layer: _from_rows(own, path) for layer, own in by_layer.items()}


def _one_name_a_line(lines: list[str], path: Path) -> ClassList:
    """As LabelMe writes it: the first is id 0, `__ignore__` has no id, and the colours are VOC's."""
    classes: dict[int, str] = {}
    for number, line in enumerate(line for line in lines if line != "__ignore__"):
        numbered = re.fullmatch(r"([0-9]{1,5})\s*[,;\t]\s*(.+)", line)
        classes |= {int(numbered[1]): numbered[2]} if numbered else {number: line}
    limits.require_at_most(max(classes, default=0), limits.LABEL_ID, "class ids", path, "Merge classes.")
    return replace(_class_list(classes, path), colors={i: _voc_color(i) for i in classes if i < 256}, implied=True)


def _voc_color(index: int) -> Color:
    """The index's bits, dealt out to red, green and blue from their highest bits down."""
    return tuple(sum((index >> (3 * place + channel) & 1) << (7 - place) for place in range(3)) for channel in range(3))


def _from_color_lines(matches: list[re.Match[str]], path: Path) -> ClassList:
    names = [_without_background(match["name"].strip()) for match in matches]
    colors = [tuple(map(int, match.group(*"rgb"))) for match in matches]
    return replace(_class_list(dict(enumerate(names)), path), colors=dict(enumerate(colors)))


def _without_background(name: str) -> str:
    """CVAT and Roboflow add this class by themselves, for all that nobody drew on."""
    return "" if name_key(name) == "background" else name


def _from_rows(rows: list[Row], path: Path) -> ClassList:
    classes: dict[int, str] = {}
    colors = {}
    column = next((name for name in ("id", "pixel_value") if name in rows[0].cells), None)
    starts_at_zero = is_placeholder(rows[0]["name"])
    for number, row in enumerate(rows, 0 if starts_at_zero else 1):
        if column is None and not _color_of(row):
            raise MvsegError(f"{row.origin} has neither an id nor a colour. Give it one.")
        class_id = row.whole_number(column) if column else number
        # ScanNet lists an id once for each of its raw names.
        name = row["name"] or row["category"] or row["raw_category"]
        if not name and class_id:
            raise MvsegError(f"{row.origin}: id {class_id} has no name. Give it one, or `unlabelled` to ignore it.")
        name = _without_background(name) if column == "pixel_value" else name
        if classes.setdefault(class_id, name) != name:
            raise MvsegError(f"{row.origin}: id {class_id} has two names. Keep one.")
        if color := _color_of(row):
            colors[class_id] = color
    return replace(_class_list(classes, path), colors=colors, has_ids=bool(column) or starts_at_zero)


def _color_of(row: Row) -> Color | None:
    if match := re.fullmatch("#?([0-9a-fA-F]{6})", row["color"]):
        return tuple(bytes.fromhex(match[1]))
    text = row["color"].removeprefix("rgb").strip("()[] ") or " ".join(row[name].removesuffix(".0") for name in "rgb")
    match = re.fullmatch(_RGB, text)
    return tuple(map(int, match.groups())) if match else None


def _class_list(classes: dict[int, str], path: Path) -> ClassList:
    ignored = {i for i, name in classes.items() if means_unlabelled(name)}
    named = {i: name for i, name in classes.items() if i not in ignored}
    id_of_zero = 0
    if 0 in named:
        id_of_zero = next(i for i in itertools.count(1) if i not in classes)
        limits.require_at_most(id_of_zero, limits.LABEL_ID, "class ids", path, "Merge classes.")
        named[id_of_zero] = named.pop(0)
    return ClassList(LabelSpace.of(named), path, sorted({0, *ignored}), id_of_zero)


def read_class_list(source: Path | str) -> ClassList:
    """The class list in a file, or a public data set's by its name."""
    if str(source).lower() in KNOWN_SPACES:
        space = known_space(str(source).lower())
        palette = space.palette().tolist()
        colors = {i: tuple(palette[i]) for i in space.classes}
        return ClassList(space, f"the {source} class list", colors=colors, implied=True)
    lists = read_class_lists(Path(source))
    chosen = lists.get(SEMANTIC) or next(iter(lists.values()), None)
    if chosen is None or not chosen.space.classes:
        raise MvsegError(f"{source} lists no classes. Add one `id,name` row for each.")
    return chosen
