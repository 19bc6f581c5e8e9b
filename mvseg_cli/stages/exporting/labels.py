"""Which labels an export holds. A held-out view gets true ones, or none."""

from dataclasses import dataclass

import numpy as np

from mvseg_cli.labels.layers import DRAWN, INSTANCE, REMAPPINGS, Subject
from mvseg_cli.labels.maps import lookup_table
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.stages.propagate import HOW_TO_LABEL, Propagation
from mvseg_cli.stages.remap import ensure_remapped, source_layer
from mvseg_cli.store.records import LayerRecord, PropagatedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

SOURCE = "source"


@dataclass(frozen=True)
class Renumbered:
    layer: Layer
    lookup: np.ndarray


@dataclass(frozen=True)
class ExportLabels:
    """It is read as a layer is."""

    name: str
    space: LabelSpace
    training: Renumbered
    truth: Renumbered | None
    held_out: frozenset[int]
    instances: Layer | None
    fingerprint: str

    def has(self, view: int) -> bool:
        own = self._of(view)
        return bool(own and own.layer.has(view))

    def require(self, view: int) -> np.ndarray:
        own = self._of(view)
        assert own
        return own.lookup[own.layer.require(view)]

    def pixels(self) -> np.ndarray:
        """Rows of (view, id, pixels), for the labelled pixels."""
        parts = []
        for own, is_truth in ((self.training, False), (self.truth, True)):
            if own:
                view, stored_id, count = own.layer.counts().T
                kept = (np.isin(view, list(self.held_out)) == is_truth) & (own.lookup[stored_id] > 0)
                parts.append(np.column_stack([view, own.lookup[stored_id], count])[kept])
        return np.concatenate(parts)

    def _of(self, view: int) -> Renumbered | None:
        return self.truth if view in self.held_out else self.training


def export_labels(workspace: Workspace, scene: Scene, asked: str | None) -> ExportLabels:
    """`asked` is `source` or a layer's name. Remapped and propagated labels are built if they are missing."""
    subject = _subject(scene, asked)
    source = source_layer(scene, subject) or (scene.record(asked, LayerRecord) if asked else None)
    if source is None:
        raise MvsegError(f"{scene.name} has no labelled {subject} to export ({HOW_TO_LABEL}).")
    names = DRAWN[subject]
    if scene.clicks(subject) and asked != names.propagated:
        if asked:
            say(f"{scene.name}: its clicks are left out, as only `--layer {names.propagated}` shows them.")
        asked = asked or names.propagated
    if asked == REMAPPINGS[subject].layer:
        class_map = ensure_remapped(workspace, scene, source)
        return _labels(scene, asked, source, class_map.target, lookup_table(class_map.ids))
    record = source if asked in (None, SOURCE) else _named_layer(workspace, scene, str(asked), subject)
    space = record.label_space
    return _labels(scene, record.name, record, space, lookup_table({i: i for i in space.classes}))


def _subject(scene: Scene, asked: str | None) -> Subject:
    if asked in (None, SOURCE):
        return next((subject for subject in DRAWN if source_layer(scene, subject)), "classes")
    subjects = {name: subject for subject in DRAWN for name in (REMAPPINGS[subject].layer, DRAWN[subject].propagated)}
    layers = (own for own in scene.contents.values() if isinstance(own, LayerRecord) and own.subject in DRAWN)
    subjects |= {own.name: own.subject for own in layers}
    if asked not in subjects:
        choices = ", ".join([SOURCE, *sorted(subjects)])
        raise MvsegError(f"{scene.name} has no classes or materials in a layer {asked!r}. Choose from {choices}.")
    return subjects[asked]


def _named_layer(workspace: Workspace, scene: Scene, name: str, subject: Subject) -> LayerRecord:
    if name != DRAWN[subject].propagated or scene.has(name):
        return scene.current(name, LayerRecord)
    stale = scene.record(name, PropagatedRecord)
    return Propagation(workspace, scene, PropagateSettings.parse(stale.settings if stale else {}), subject).ensure()


def _labels(scene: Scene, name: str, record: LayerRecord, space: LabelSpace, lookup: np.ndarray) -> ExportLabels:
    training = Renumbered(record.files(scene.folder), lookup)
    truth: Renumbered | None = training
    instances = scene.layer(INSTANCE) if scene.has(INSTANCE) and record.subject == "classes" else None
    if record.role == "derived":
        # Guessed borders would cut the true instances into slivers.
        truth, instances = None, None
        if true := scene.labels(record.subject):
            space = space.merged(true.label_space)
            truth = Renumbered(scene.layer(true.name), space.lookup_from(true.label_space))
    held_out = scene.held_out()
    parts = [(own.layer.fingerprint, own.lookup) for own in (training, truth) if own]
    own = fingerprint(parts, space, held_out, instances and instances.fingerprint)
    return ExportLabels(name, space, training, truth, frozenset(held_out), instances, own)
