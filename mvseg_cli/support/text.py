"""Text files as people and spreadsheets save them: numbers and tables."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading

_COMMENT = re.compile(r"(^|\s)(%|//).*|#.*")
# A spreadsheet's error, such as #REF!, is no comment.
_SPREADSHEET_ERROR = r"(?![A-Z/0]+[!?]|N/A)"
_TABLE_COMMENT = re.compile("#" + _SPREADSHEET_ERROR)
_END = "\x1e"
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def read_text(path: Path) -> str:
    """UTF-8, or as spreadsheets save it: UTF-16 with a byte-order mark, or Windows-1252."""
    from bs4 import UnicodeDammit  # too slow to import for `--help`

    with reading(path, "text", "Check the path."):
        limits.require_at_most(
            path.stat().st_size, limits.TEXT_BYTES, "bytes", path, "Check that it is the right file."
        )
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()


def read_json(path: Path, cure: str = "Replace it with a complete copy.") -> Any:
    with reading(path, "JSON", cure):
        return json.loads(read_text(path))


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def data_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and fields of the lines that start with a number, after any titles and headers."""
    started = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        words = re.sub(r"[;\[\]\"]", " ", _COMMENT.sub("", line)).split()
        if len(words) > 1 and all(_DECIMAL_COMMA.fullmatch(word) for word in words):
            words = [word.replace(",", ".") for word in words]
        else:
            words = " ".join(words).replace(",", " ").split()
        if words and is_number(words[0]):
            started = True
            yield number, words
        elif words and (started or sum(map(is_number, words)) > max(2, len(words) // 2)):
            raise MvsegError(f"{path}, line {number}: {words[0]!r} is not a number. Fix it, or start the line with #.")


def read_number_rows(path: Path) -> list[list[float]]:
    rows = []
    for number, words in data_lines(path):
        for word in words:
            if not is_number(word):
                raise MvsegError(f"{path}, line {number}: {word!r} is not a number. Fix it, or put # before it.")
        rows.append([float(word) for word in words])
    if not rows:
        raise MvsegError(f"{path} holds no numbers. Check that it is the right file.")
    return rows


@dataclass(frozen=True)
class Row:
    """One row of a table. A column that the file lacks reads as empty."""

    origin: str
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float:
        if not is_number(text := self[column].replace(",", ".")):
            raise MvsegError(f"{self.origin}: {column} must be a number, not {self[column]!r}.")
        return float(text)

    def whole_number(self, column: str, highest: int = limits.LABEL_ID) -> int:
        match = re.fullmatch(r"\+?([0-9]{1,9})([.,]0{1,2})?", self[column])
        if not match or int(match[1]) > highest:
            raise MvsegError(
                f"{self.origin}: {column} must be a whole number from 0 to {highest}, not {self[column]!r}."
            )
        return int(match[1])


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[Sequence[str]], headless: Sequence[str] = ()
) -> list[Row]:
    """Rows under the first line that names the columns, with commas, semicolons or tabs between cells.

    `columns` gives each column's other spellings. The header needs one column from each group in `required`.
    A file with no header is read as the columns `headless`, from its first line that starts with a number.
    """
    spellings = {spelling: name for name, others in columns.items() for spelling in (name, *others)}
    text = read_text(path)
    with reading(path, "a table", "Save it as CSV.", also=(csv.Error,)):
        readings = {delimiter: _cells(text, delimiter) for delimiter in ",;\t"}
    for delimiter, lines in readings.items():
        for index, line in enumerate(lines):
            header = [spellings.get(_column_name(cell), "") for cell in line]
            if all(set(group) & set(header) for group in required):
                return _rows(path, lines, index + 1, header, delimiter)
    for delimiter, lines in readings.items() if headless else []:
        for index, line in enumerate(lines):
            if len(line) == len(headless) and line[0].isdigit():
                return _rows(path, lines, index, headless, delimiter)
    wanted = ", and ".join(" or ".join(group) for group in required)
    raise MvsegError(f"{path} needs a header row with the columns {wanted}.")


def _cells(text: str, delimiter: str) -> list[list[str]]:
    """The lines, and after them one that holds `_END` alone, unless an open quote has swallowed it."""
    lines = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True)
    return [[cell if _END in cell else cell.strip() for cell in line] for line in lines]


def _rows(path: Path, lines: list[list[str]], start: int, header: Sequence[str], delimiter: str) -> list[Row]:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise MvsegError(f"{path}, line {start}: two columns mean the same. Remove or rename one.")
    rows = []
    for number, line in enumerate(lines[start:], start + 1):
        if line == [_END]:
            break
        # A quote that is left open runs to the end of the file, or to the next quote in a later row.
        read = [cell for name, cell in zip(header, line, strict=False) if name]
        if any(_END in cell for cell in line) or any(delimiter in cell.partition("\n")[2] for cell in read):
            raise MvsegError(f"{path}, line {number} opens a quote and does not close it. Close it, or remove it.")
        if not any(line) or _is_comment(line, header) or (start and line == lines[start - 1]):
            continue
        if any(line[len(header) :]):
            raise MvsegError(
                f"{path}, line {number} has more cells than the header. Quote names that hold a separator."
            )
        cells = [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in line]
        rows.append(Row(f"{path}, line {number}", dict(zip(header, cells, strict=False))))
    return rows


def _is_comment(line: list[str], header: Sequence[str]) -> bool:
    """Where the first column holds names, `#8 screw` with a second cell is a row like any other."""
    if not _TABLE_COMMENT.match(line[0]):
        return False
    is_number_column = header[0] in ("id", "view") or header[0].endswith("_id")
    return is_number_column or len(line) == 1 or line[0][1:2] in ("", " ", "#") or any(line[len(header) :])


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """CSV in which no text can act as a spreadsheet formula. `read_table` takes the guarding quote off again."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    for row in rows:
        writer.writerow("'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row)
    return text.getvalue().encode()
