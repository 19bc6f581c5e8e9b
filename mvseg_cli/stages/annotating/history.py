"""Making edits, undoing them and redoing them."""

from typing import TypeVar

from mvseg_cli.stages.annotating.actions import Step
from mvseg_cli.store.annotations import Edit, Masks
from mvseg_cli.support.errors import MvsegError

Item = TypeVar("Item")

_UNDOABLE = 100


def make(drawn: Masks, edit: Edit) -> None:
    _apply(drawn, edit, forward=True)
    drawn.done, drawn.undone = [*drawn.done, edit][-_UNDOABLE:], []


def step(drawn: Masks, asked: Step) -> Edit:
    source, target = (drawn.done, drawn.undone) if asked.tool == "undo" else (drawn.undone, drawn.done)
    if not source or source[-1].id != asked.edit:
        raise MvsegError(f"The labels were changed elsewhere, so there was no {asked.tool}. This is how they are now.")
    target.append(source.pop())
    _apply(drawn, target[-1], forward=asked.tool == "redo")
    return target[-1]


def _apply(drawn: Masks, edit: Edit, forward: bool) -> None:
    order = 1 if forward else -1
    for old, new in (pair[::order] for pair in edit.masks):
        mask = old or new
        assert mask
        _exchange(drawn.masks.setdefault(mask.view_id, []), old, new)
        if not drawn.masks[mask.view_id]:
            del drawn.masks[mask.view_id]
    by_number = {click.number: click for click in drawn.clicks}
    for before, after in (pair[::order] for pair in edit.clicks):
        if before:
            del by_number[before.number]
        if after:
            by_number[after.number] = after
    drawn.clicks = [by_number[number] for number in sorted(by_number)]
    if edit.classes:
        drawn.classes = edit.classes[forward]


def _exchange(items: list[Item], old: Item | None, new: Item | None) -> None:
    place = len(items) if old is None else items.index(old)
    items[place : place + 1] = [] if new is None else [new]
