"""A view's given labels, straight from the annotations: the source's, with the user's masks painted over them."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.annotations import Click, StoredMask, drawing_of
from mvseg_cli.store.records import Framing
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.images import read_mask, resize_nearest, turned

Size = tuple[int, int]
# A view may have hundreds of brush strokes, and the page paints them again after each. It counts in pixels.
_STROKES = Cache(1 << 26)


def view_size(views: Views, size: Size | None, view: int) -> Size:
    """`size` is the scene's, which unposed photos lack."""
    return size or views.color(view).shape[1::-1]


@dataclass(frozen=True)
class GivenLabels:
    views: Views
    size: Size | None
    framing: Framing
    folder: Path
    masks: dict[int, list[StoredMask]]
    space: LabelSpace
    source: Layer | None
    # Otherwise a view's masks hide all of the source's labels there.
    over_source: bool = True

    def image(self, view: int) -> np.ndarray | None:
        drawn = self.drawn(view)
        under = self.source.image(view) if self.source and (self.over_source or drawn is None) else None
        if drawn is None or under is None:
            return under if drawn is None else drawn
        return np.where(drawn > 0, drawn, under)

    def require(self, view: int) -> np.ndarray:
        ids = self.image(view)
        if ids is None:
            raise KeyError(f"view {view} has no given labels")
        return ids

    def drawn(self, view: int) -> np.ndarray | None:
        """The masks alone."""
        if view not in self.masks:
            return None
        size = view_size(self.views, self.size, view)
        image = np.zeros(size[::-1], np.uint16)
        for mask in self.masks[view]:
            pixels, ids = self._stroke(mask, size)
            image.flat[pixels] = 0 if mask.erases else self.space.lookup_from(LabelSpace(classes=mask.classes))[ids]
        return image

    def version(self, view: int) -> Hashable:
        """Changes with the view's image."""
        masks = self.masks.get(view, [])
        ids = self.space.ids_of(name for mask in masks for name in mask.classes.values())
        return self.views, self.source, view, fingerprint(list(map(drawing_of, masks)), ids)

    def _stroke(self, mask: StoredMask, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The pixels that it labels, and their ids in its file."""

        def load() -> tuple[np.ndarray, np.ndarray]:
            ids = reframed(read_mask(self.folder / mask.name), mask.framing, self.framing, size)
            pixels = np.flatnonzero(ids)
            return pixels.astype(np.int32), ids.flat[pixels]

        if not mask.edit:
            return load()
        return _STROKES.get((mask.name, fingerprint(mask.framing, self.framing), size), load, size[0] * size[1])


def reframed(ids: np.ndarray, old: Framing, new: Framing, size: Size) -> np.ndarray:
    """The ids for a view from the same pose at another size. What the old view did not show is unlabelled."""
    ids = turned(ids, new.turn - old.turn)
    if old.edges == new.edges:
        return resize_nearest(ids, size)

    def old_pixels(axis: int) -> np.ndarray:
        (start, end), (old_start, old_end) = new.edges[axis::2], old.edges[axis::2]
        centres = start + (np.arange(size[axis]) + 0.5) / size[axis] * (end - start)
        length = ids.shape[1 - axis]
        return np.floor((centres - old_start) / (old_end - old_start) * length).clip(-1, length).astype(int)

    return np.pad(ids, 1)[np.ix_(old_pixels(1) + 1, old_pixels(0) + 1)]


def place_of(click: Click, framing: Framing) -> tuple[float, float] | None:
    """Its x and y as shares of a view from the same pose, or None if that does not show it."""
    x, y = click.x, click.y
    for _ in range((framing.turn - click.framing.turn) % 360 // 90):
        x, y = 1 - y, x
    if click.framing.edges != framing.edges:
        (old_start, old_end), (start, end) = (np.reshape(own.edges, (2, 2)) for own in (click.framing, framing))
        x, y = ((old_start + np.array([x, y]) * (old_end - old_start) - start) / (end - start)).tolist()
    return (x, y) if 0 <= x <= 1 and 0 <= y <= 1 else None
