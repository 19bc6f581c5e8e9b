"""The labelled views that a fine-tuning learns from, and the classes of its head."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.labels.maps import head_lookup
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.records import LayerRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.samples.drawing import LabelledViews


@dataclass(frozen=True)
class SceneLabels:
    """Some training views of a scene, and the layer that labels them."""

    scene: Scene
    layer: LayerRecord
    views: np.ndarray


@dataclass(frozen=True)
class TrainingSet:
    scenes: list[Scene]
    head: LabelSpace
    # By scene, the head's name for each of its own classes. A scene with no map keeps its names.
    maps: dict[str, dict[str, str]]
    # The views that show a class of the head.
    sources: list[LabelledViews]
    # Each class's pixels in them.
    pixels: np.ndarray

    @classmethod
    def gather(
        cls, scenes: list[Scene], labels: list[SceneLabels], head: LabelSpace, maps: dict[str, dict[str, str]]
    ) -> "TrainingSet":
        names = list(head.classes.values())
        sources, pixels = [], np.zeros(len(names))
        for own in labels:
            layer = own.layer.files(own.scene.folder)
            lookup = head_lookup(own.layer.label_space, names, maps.get(own.scene.name))
            view, class_id, count = layer.counts().T
            useful = np.isin(view, own.views) & (lookup[class_id] >= 0)
            pixels += np.bincount(lookup[class_id[useful]], count[useful], len(pixels))
            if useful.any():
                sources.append(
                    LabelledViews(own.scene.views, layer, np.unique(view[useful]), lookup, own.layer.role == "derived")
                )
        if not sources:
            raise MvsegError(
                f"No training view of {', '.join(scene.name for scene in scenes)} has a label of the classes to "
                "learn. Check the split with `mvseg split`, and the table that `mvseg remap` writes."
            )
        return cls(scenes, head, maps, sources, pixels)

    def __len__(self) -> int:
        views = {(source.views.folder, view) for source in self.sources for view in source.indices.tolist()}
        return len(views)

    def __str__(self) -> str:
        return f"{len(self.head.classes)} classes on {len(self):,} labelled training views"

    def identity(self) -> object:
        return [(source.layer.fingerprint, source.indices, source.lookup) for source in self.sources], self.head
