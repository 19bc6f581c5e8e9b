"""The labelled views that a fine-tuning learns from, and the classes of its head."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.labels.layers import Subject
from mvseg_cli.labels.maps import head_lookup
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.records import LayerRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.samples.drawing import LabelledViews, Origin

# A view this far from all the labelled ones, with turning counted in, is wholly new.
_NEW_METRES = 1.0
_LEAST_NOVELTY = 0.1
# Training the encoder lost on 30 different views, was level on 156, and won on 400.
_VARIED_VIEWS = 100


@dataclass(frozen=True)
class SceneLabels:
    """Some training views of a scene, and the layer that labels them."""

    scene: Scene
    layer: LayerRecord
    views: np.ndarray
    # Whether they are the views that the user clicked in. Their guesses have been looked at, and count as given.
    is_checked: bool = False

    @property
    def is_derived(self) -> bool:
        return self.layer.role == "derived" and not self.is_checked


@dataclass(frozen=True)
class TrainingSet:
    scenes: list[Scene]
    subject: Subject
    head: LabelSpace
    # By scene, the head's name for each of its own classes. A scene with no map keeps its names.
    maps: dict[str, dict[str, str]]
    # The views that show a class of the head.
    sources: list[LabelledViews]
    # Each class's pixels in them.
    pixels: np.ndarray
    labels: list[SceneLabels]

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
                origin: Origin = "derived" if own.is_derived else "given"
                if own.scene.views_record.is_dms:
                    origin = "public"
                sources.append(LabelledViews(own.scene.views, layer, np.unique(view[useful]), lookup, origin))
        if not sources:
            raise MvsegError(
                f"No training view of {', '.join(scene.name for scene in scenes)} has a label of the classes to "
                "learn. Check the split with `mvseg split`, and the table that `mvseg remap` writes."
            )
        return cls(scenes, labels[0].layer.subject, head, maps, sources, pixels, labels)

    def __len__(self) -> int:
        views = {(source.views.folder, view) for source in self.sources for view in source.indices.tolist()}
        return len(views)

    def __str__(self) -> str:
        return f"{np.count_nonzero(self.pixels)} {self.subject} on {len(self):,} labelled training views"

    def is_few(self) -> bool:
        """Whether under half of the posed training views have labels."""
        return len(self) < sum(len(scene.split("train")) for scene in self.scenes if scene.posed) / 2

    def is_varied(self) -> bool:
        """Whether there are enough different views to train an encoder, which would learn a few by heart."""
        given = sum(len(source.indices) for source in self.sources if source.origin != "derived")
        return given + self.novelty * (len(self) - given) >= _VARIED_VIEWS

    def identity(self) -> object:
        return [(source.layer.fingerprint, source.indices, source.lookup) for source in self.sources], self.head

    @cached_property
    def novelty(self) -> float:
        """From 0 to 1, how much the propagated and public labels show that the given ones do not. 0 if none do."""
        has_masks = any(own.layer.role == "given" or own.is_checked for own in self.labels)
        if has_masks and any(own.scene.views_record.is_dms for own in self.labels):
            return 1.0
        given = {own.scene: own.views for own in self.labels if not own.is_derived}
        derived = [own for own in self.labels if own.is_derived]
        if not derived:
            return 0.0
        distances = [_distances(own.scene, own.views, given.get(own.scene, own.views[:0])) for own in derived]
        return float(np.clip(np.concatenate(distances).mean() / _NEW_METRES, _LEAST_NOVELTY, 1))


def _distances(scene: Scene, views: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """From each of the views to the nearest labelled one. Where that cannot be told, they count as new."""
    if scene.posed:
        posed, points = np.flatnonzero(scene.cameras.has_pose), viewpoints(scene.cameras.world_from_camera)
        others, labelled = np.intersect1d(np.setdiff1d(views, labelled), posed), np.intersect1d(labelled, posed)
        if len(others) and len(labelled):
            return KDTree(points[labelled]).query(points[others])[0]
    return np.array([_NEW_METRES])
