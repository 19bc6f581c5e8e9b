"""How far each class has come."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mvseg_cli.geometry.completion import Guess
from mvseg_cli.labels.spaces import ID_COUNT
from mvseg_cli.stages.annotating.session import Snapshot


@dataclass(frozen=True)
class Progress:
    id: int
    name: str
    clicks: int
    # The training views and the held-out views in which it was drawn.
    views: int
    held_out: int
    # Shares of all the surface that the training views show.
    given: float
    guessed: float


def progress_by_class(now: Snapshot, guess: Guess | None) -> list[Progress]:
    scene, subject, space = now.layer.scene, now.layer.subject, now.space
    held_out, views = set(scene.held_out()), Counter[tuple[int, bool]]()
    for view, masks in scene.masks(subject).items():
        drawn = space.ids_of({name for mask in masks for name in mask.classes.values()})
        views.update({(class_id, view in held_out) for class_id in drawn.tolist()})
    clicks = Counter(own.pin.class_id for own in (now.spreader.clicks if now.spreader else []))
    given, guessed = _shares(now, guess)
    return [
        Progress(i, name, clicks[i], views[i, False], views[i, True], float(given[i]), float(guessed[i]))
        for i, name in space.classes.items()
    ]


def _shares(now: Snapshot, guess: Guess | None) -> tuple[np.ndarray, np.ndarray]:
    spreader, nothing = now.spreader, np.zeros(ID_COUNT)
    if spreader is None or guess is None:
        return nothing, nothing
    if not spreader.is_guessing and spreader.given.source:
        pixels = spreader.given.source.pixels_by_id(now.layer.scene.split("train"))
        return pixels / pixels.sum(), nothing
    shown = now.prepared.sightings.sum(0)
    ids = guess.under(spreader.clicked.ids).stored()[0]
    is_given = (spreader.clicked.ids > 0) | (guess.confidence >= 1)
    given, guessed = (np.bincount(ids, shown * own, ID_COUNT) / max(shown.sum(), 1e-9) for own in (is_given, ~is_given))
    return given, guessed
