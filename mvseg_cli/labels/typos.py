"""Class names that are probably one class spelt two ways."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from mvseg_cli.labels.spaces import KNOWN_SPACES, known_space, name_key

_NUMBER = re.compile(r"[\s.]*\d+$")
_SHORTEST = 4


def likely_typo(new: Sequence[str], known: Iterable[str], listed: Collection[str]) -> tuple[str, str] | None:
    """One of the `new` names, and another name that it nearly is. Two whose keys are `listed` are meant to differ."""
    by_form: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for name in (*known, *new):
        for form in _forms(name_key(name)):
            by_form[name_key(name) in listed, form].append(name)

    def similar(name: str) -> Iterator[str]:
        kinds = (False,) if name_key(name) in listed else (False, True)
        others = (other for kind in kinds for form in _forms(name_key(name)) for other in by_form[kind, form])
        return (other for other in others if _nearly(name_key(name), name_key(other)))

    # Of two new names, the longer one that no public list has is the likelier slip.
    suspects = sorted(new, key=lambda name: (name_key(name) in _known_names(), -len(name)))
    return next(((name, other) for name in suspects for other in similar(name)), None)


def _forms(key: str) -> list[str]:
    """Two names that are one slip apart share one of these, so no pair of names needs comparing in vain."""
    bare = _NUMBER.sub("", key)
    return [key, bare, *(bare[:i] + bare[i + 1 :] for i in range(len(bare)))]


def _nearly(a: str, b: str) -> bool:
    bare_a, bare_b = _NUMBER.sub("", a), _NUMBER.sub("", b)
    if a == b or not bare_a:
        return False
    if bare_a == bare_b or a.replace(" ", "") == b.replace(" ", "") or f"{a}s" == b or f"{b}s" == a:
        return True
    # People seldom get the first letter wrong, and `cable`, `ball` and `ramp` are no slips.
    if a[0] != b[0] or max(len(a), len(b)) < _SHORTEST or {a, b} <= _known_names():
        return False
    if len(a) != len(b):
        return abs(len(a) - len(b)) == 1
    differing = [i for i in range(len(a)) if a[i] != b[i]]
    return len(differing) == 1 or (len(differing) == 2 and sorted(a) == sorted(b))


@functools.cache
def _known_names() -> frozenset[str]:
    return frozenset(name_key(name) for space in KNOWN_SPACES for name in known_space(space).classes.values())
