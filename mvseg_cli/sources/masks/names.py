"""Undoing what labelling tools do to an image's name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Generic, TypeVar

Thing = TypeVar("Thing")

_ROBOFLOW = r"(_(png|jpe?g|bmp|tiff?|webp))?\.rf\.[0-9a-f]{32}"
_MASK_WORD = re.compile(r"[-_. ](masks?|labels?|seg|segmentation|gt|json|(gtfine_)?labelids)$|^(mask|label)[-_]")
# Label Studio's eight hex digits, unless they are a date.
_UPLOAD = re.compile(r"^(?!20[0-9]{2}[01][0-9][0-3][0-9])[0-9a-f]{8}(-|__)")
# Tools also keep the image's extension before their own.
_ADDITIONS = (_MASK_WORD, re.compile(f"{_ROBOFLOW}$"), re.compile(r"(?<=.)\.[a-z]+$"), _UPLOAD)


def stems_of(file_name: str, kept_prefixes: Collection[str] = ()) -> list[str]:
    """What a file may be named after, the likeliest first. A name that starts with a kept prefix keeps it."""
    path = PurePosixPath(file_name.casefold().replace("\\", "/") or "-")
    stems = [f"{path.parent.name}/{path.stem}", path.name, path.stem]
    while len(stems) < 12:
        is_kept = stems[-1].startswith(tuple(kept_prefixes))
        shorter = (own.sub("", stems[-1], 1) for own in _ADDITIONS if not (is_kept and own is _UPLOAD))
        stem = next((own for own in shorter if own and own != stems[-1]), None)
        if stem is None:
            break
        stems.append(stem)
    return stems


class NameIndex(Generic[Thing]):
    """Things by their names in lower case."""

    def __init__(self) -> None:
        self._exact: dict[str, list[Thing]] = defaultdict(list)
        self._loose: dict[str, list[Thing]] = defaultdict(list)

    def add(self, thing: Thing, names: Collection[str]) -> None:
        for name in set(names):
            self._exact[name].append(thing)
        for name in set(map(_loosely, names)):
            self._loose[name].append(thing)

    def exact(self, stems: Sequence[str]) -> Iterator[list[Thing]]:
        return filter(None, map(self._exact.get, stems))

    def loose(self, stems: Sequence[str]) -> Iterator[list[Thing]]:
        return filter(None, map(self._loose.get, map(_loosely, stems)))

    def matches(self, stems: Sequence[str]) -> Iterator[list[Thing]]:
        """The things that go by each stem, the likeliest first."""
        yield from self.exact(stems)
        yield from self.loose(stems)


def _loosely(stem: str) -> str:
    """Roboflow and Label Studio put hyphens or underscores for dots and spaces."""
    return re.sub(r"[^\w/]|_", "-", stem)


def is_named_as_mask(file_name: str) -> bool:
    return bool(_MASK_WORD.search(PurePosixPath(file_name.casefold()).stem))


def is_from_roboflow(file_name: str) -> bool:
    return bool(re.search(_ROBOFLOW, file_name.casefold()))
