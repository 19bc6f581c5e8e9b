"""One colour for each class name, in every picture of both pages."""

import functools
import itertools
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from mvseg_cli.labels.layers import DRAWN, Subject
from mvseg_cli.labels.spaces import LabelSpace, name_key
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError

_COLORS = 200
# A class with a low id keeps that place among the colours, so that merging another does not recolour it.
_KEPT_PLACES = 40


class ClassColors:
    def __init__(self, workspace: Workspace) -> None:
        self._places: dict[str, int] = {}
        self._taken: set[int] = set()
        self._first_free = 0
        scenes = workspace.all_scenes()
        for subject, scene in itertools.product(DRAWN, scenes):
            # A damaged scene must not stop the showing of another.
            with suppress(MvsegError):
                for name in _largest_first(scene, subject) if len(self._places) < _KEPT_PLACES else []:
                    self.of(name)
                self.of_space(MaskLayer(scene, subject).space())

    def of(self, name: str, class_id: int = 0) -> str:
        key = name_key(name)
        if key not in self._places:
            is_kept = 0 < class_id <= _KEPT_PLACES and class_id - 1 not in self._taken
            self._places[key] = class_id - 1 if is_kept else self._first_free
            self._taken.add(self._places[key])
            while self._first_free in self._taken:
                self._first_free += 1
        return _sequence()[self._places[key] % _COLORS]

    def of_space(self, space: LabelSpace) -> dict[int, dict[str, str]]:
        """By id, as the pages' scripts take them."""
        return {i: {"name": name, "color": self.of(name, i)} for i, name in space.classes.items()}


def _largest_first(scene: Scene, subject: Subject) -> list[str]:
    """Of the source's classes, as the first colours differ the most."""
    records = [record for record in scene.labels_of(subject, "truth") if scene.has(record.name)]
    if not records:
        return []
    pixels, classes = scene.layer(records[0].name).pixels_by_id(), records[0].label_space.classes
    return [classes[i] for i in sorted(classes, key=lambda i: -pixels[i]) if pixels[i]]


def hex_colors(colors: Iterable[np.ndarray]) -> list[str]:
    return ["#" + color.astype(np.uint8).tobytes().hex() for color in colors]


@functools.cache
def _sequence() -> list[str]:
    """Each is the furthest from those before it. Pale, grey and dark colours would not show on a photo."""
    from skimage.color import deltaE_ciede2000, rgb2lab  # slow to import

    rgb = np.indices((11, 11, 11)).reshape(3, -1).T * 25.5
    lab = rgb2lab(rgb / 255)
    shows = (lab[:, 0] > 38) & (lab[:, 0] < 84) & (np.hypot(lab[:, 1], lab[:, 2]) > 35)
    rgb, lab = rgb[shows], lab[shows]
    chosen, distances = [int(np.abs(rgb - [34, 119, 238]).sum(1).argmin())], np.full(len(rgb), np.inf)
    while len(chosen) < _COLORS:
        distances = np.minimum(distances, deltaE_ciede2000(lab, lab[chosen[-1:]]))
        chosen.append(int(distances.argmax()))
    return hex_colors(rgb[chosen])
