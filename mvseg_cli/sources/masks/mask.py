"""One image's labels, in whatever form they came."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks.names import is_from_roboflow
from mvseg_cli.support import images

# The folders that a file lies in, but for those that only say `images` or `masks`: ("train",) for one.
Group = tuple[str, ...]
_SAME_PICTURE = 0.9


@dataclass(frozen=True)
class Mask:
    origin: Path
    # The file names that its image may go by, the likeliest first.
    names: tuple[str, ...]
    space: LabelSpace
    # Draws ids of `space`.
    draw: Callable[[], np.ndarray]
    # What tells whether it has changed: its own file, or a digest of its shapes.
    content: images.ImageSource | images.Indexed
    group: Group = ()
    # Roboflow's copy of its image, which may have been resized or augmented.
    photo: Path | None = None
    # The name, the column and the row of each point that was marked, and whether nothing else was.
    points: tuple[tuple[str, int, int], ...] = ()
    only_points: bool = False
    # Whether it is a model's output that nobody has changed.
    is_prediction: bool = False

    def within(self, space: LabelSpace) -> "Mask":
        """With the ids that another space has for its names."""
        if space == self.space:
            return self
        return replace(self, space=space, draw=partial(_renumbered, self.draw, self.space, space))

    def may_be_stretched(self, view: Callable[[], np.ndarray], orientation: int = 1) -> bool:
        """Roboflow stretches images to a square, which can be undone. Its crops and borders cannot."""
        if not is_from_roboflow(self.names[-1]):
            return False
        return self.photo is None or self.likeness(view(), orientation) > _SAME_PICTURE

    def likeness(self, view: np.ndarray, orientation: int = 1) -> float:
        """The correlation of its `photo` with a view, whatever their sizes."""
        if self.photo is None:
            return 0.0
        photo = images.as_stored(np.asarray(images.read_photo(self.photo)), orientation)
        a, b = (images.thumbnail(own, (32, 32)).mean(2).ravel() for own in (photo, view))
        return float(np.corrcoef(a, b)[0, 1]) if a.std() and b.std() else 1.0


def _renumbered(draw: Callable[[], np.ndarray], old: LabelSpace, new: LabelSpace) -> np.ndarray:
    return new.lookup_from(old)[draw()]
