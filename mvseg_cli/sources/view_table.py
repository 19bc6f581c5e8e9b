"""views.csv, and the split files that share its columns."""

import re
from pathlib import Path

from mvseg_cli.store.manifest import Split
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.text import Row, read_table

SPLITS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "held-out": "test",
    "holdout": "test",
    "unused": "unused",
}
_COLUMNS = {
    "view": ("index", "view_index", "id"),
    "source": ("file", "filename", "file_name", "name", "image"),
    "split": (),
}


_FOLDER_WORDS: dict[str, Split] = {
    "train(ing|val)?": "train",
    "val(id|idation)?|dev": "validation",
    "test(ing)?|eval(uation)?|holdout|heldout": "test",
}


def split_of_folder(folder: Path) -> Split | None:
    """By the words in its name, such as `test_set` or `val2017`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).casefold()
    words = re.findall("[a-z]+", re.sub(r"(held|hold)[\W_]out", r"\1out", spaced))
    found = {
        split
        for pattern, split in _FOLDER_WORDS.items()
        if any(re.fullmatch(f"({pattern})(s|set|data|images|split)?", word) for word in words)
    }
    if found == {"train", "validation"}:
        return "train"
    if len(found) > 1:
        raise MvsegError(f"{folder} is named for two splits. Name it train, val or test.")
    return next(iter(found), None)


def read_split_rows(path: Path) -> list[tuple[Row, Split]]:
    rows = read_table(path, _COLUMNS, [["view", "source"], ["split"]], headless=["view", "split"])
    if not rows:
        raise MvsegError(f"{path} lists no views. Add a row for each held-out one.")
    for row in rows:
        if row["split"].casefold() not in SPLITS:
            raise MvsegError(f"{row.origin}: the split must be train, validation or test, not {row['split']!r}.")
    return [(row, SPLITS[row["split"].casefold()]) for row in rows]


def read_view_table(path: Path) -> dict[int, tuple[str, Split]]:
    """Each view's source and split, by its index."""
    return {row.whole_number("view", limits.VIEWS): (row["source"], split) for row, split in read_split_rows(path)}
