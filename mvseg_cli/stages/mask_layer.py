"""The layers of the user's masks. They are derived from the annotations, so they can always be built again."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mvseg_cli.labels.layers import DRAWN, Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.stages.given import GivenLabels
from mvseg_cli.store.annotations import Masks, StoredMask, encode_mask
from mvseg_cli.store.records import MASKS, VIEWS, LayerRecord, MasksRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint


def rebuild_command(scene: Scene) -> list[str]:
    return LabelsSettings().words(scenes=scene.name)


def chosen_subjects(scene: Scene, materials: bool | None) -> list[Subject]:
    """What `--materials` asks for. Without it, what the user has masks of, or else the first that has labels."""
    if materials is not None:
        return ["materials" if materials else "classes"]
    masked = [subject for subject in DRAWN if scene.is_annotated(subject)]
    return masked or [subject for subject in DRAWN if scene.labels(subject)][:1] or ["classes"]


def ensure_mask_layers(scene: Scene, over_source: bool = True) -> Scene:
    """Build those that are missing or stale. An up-to-date scene is only read.

    Without `over_source`, a layer from format 1 may go on hiding the source's labels.
    """
    for subject in DRAWN:
        layer = MaskLayer(scene, subject)
        if scene.is_annotated(subject) and scene.has(VIEWS) and not layer.is_whole(over_source):
            say(f"{scene.name}: the layer of its masks is missing or stale; building it.")
            with scene.locked():
                layer.update(over_source)
    return scene


def update_mask_layers(scene: Scene) -> None:
    for subject in DRAWN:
        MaskLayer(scene, subject).update()


@dataclass(frozen=True)
class MaskLayer:
    """Of one subject. What changes it needs the scene locked."""

    scene: Scene
    subject: Subject

    @property
    def drawn(self) -> Masks:
        return self.scene.annotations.drawn(self.subject)

    def record(self) -> MasksRecord | None:
        records = self.scene.labels_of(self.subject, "given")
        return next((record for record in records if isinstance(record, MasksRecord)), None)

    def space(self) -> LabelSpace:
        """The source's classes keep their ids, and the masks' other classes join them."""
        truth = self.scene.labels_of(self.subject, "truth")
        return truth[0].label_space.merged(self.drawn.classes) if truth else self.drawn.classes

    def given(self, over_source: bool = True) -> GivenLabels:
        """What the layer holds once it is up to date."""
        scene = self.scene
        source = next((layer for layer in self._truth() if over_source or not layer.present().all()), None)
        return GivenLabels(
            scene.views,
            scene.manifest.size,
            scene.views_record.framing,
            scene.annotations_folder,
            scene.masks(self.subject),
            self.space(),
            source,
            over_source,
        )

    def is_whole(self, over_source: bool) -> bool:
        record = self.record()
        return bool(record and self.scene.variant(record, thorough=True)) and not (over_source and self._hides_source())

    def update(self, over_source: bool = False) -> None:
        """Bring it up to date with the annotations."""
        scene = self.scene
        if scene.is_annotated(self.subject):
            self.adopt_imported_masks()
            self.restore_masks()
        masks, old = scene.masks(self.subject), self.record()
        if not scene.is_annotated(self.subject):
            if old:
                scene.withdraw(old.name)
            return
        for view, mask in ((view, mask) for view, own in masks.items() for mask in own):
            if fault := mask.fault(scene.annotations_folder):
                raise MvsegError(
                    f"{scene.annotations_folder / mask.name}, the mask of view {view}, is {fault}. "
                    "`mvseg verify` names the command that repairs it."
                )
        is_current = old and old.inputs == self._inputs() and not (over_source and self._hides_source())
        record = old if old and is_current else self._new_record(list(masks))
        files, layer = scene.begin(record), record.files(scene.folder)
        given = self.given(record.over_source)
        with progress(f"{scene.name}: labels", len(files), "file") as bar:
            for file in files:
                layer.write(file, map(given.image, layer.rows(file)))
                bar.update()
        scene.finish(record)

    def take_over(self) -> None:
        """Lock the scene and adopt an export's masks, if there are any."""
        record = self.scene.record(DRAWN[self.subject].given, LayerRecord)
        if record and not isinstance(record, MasksRecord):
            with self.scene.locked():
                self.adopt_imported_masks()
                self.update()

    def adopt_imported_masks(self) -> None:
        """An export's given layer holds somebody's masks. They become annotations before more are added to them."""
        scene, drawn = self.scene, self.drawn
        record = scene.record(DRAWN[self.subject].given, LayerRecord)
        if record is None or isinstance(record, MasksRecord):
            return
        layer, truth = scene.layer(record.name), self._truth()
        known = drawn.masks.keys() | {mask.view_id for mask in drawn.earlier_masks}
        drawn.classes = self.space().merged(record.label_space)
        for view in np.flatnonzero(layer.present()).tolist():
            ids = layer.require(view)
            is_the_sources = any(own.has(view) and np.array_equal(ids, own.require(view)) for own in truth)
            if scene.manifest.view_ids[view] not in known and not is_the_sources:
                self._store(view, ids, record.label_space, scene.manifest.source)

    def restore_masks(self) -> None:
        """Take damaged masks back from the layer, where that still shows them."""
        scene, record = self.scene, self.record()
        if record and scene.has(record.name):
            for view, masks in scene.masks(self.subject).items():
                if any(mask.fault(scene.annotations_folder) for mask in masks):
                    with suppress(MvsegError):
                        ids = record.files(scene.folder).require(view)
                        restored = self._store(view, ids, record.label_space, masks[-1].origin)
                        self.drawn.retire_masks([restored.view_id], but=[restored.name])
                        self.drawn.forget_edits()

    def _store(self, view: int, ids: np.ndarray, space: LabelSpace, origin: object) -> StoredMask:
        """It counts once the scene is saved."""
        scene = self.scene
        mask, data = encode_mask(scene.manifest.view_ids[view], ids, space, scene.views_record.framing, origin)
        mask.write(scene.annotations_folder, data)
        self.drawn.add_mask(mask)
        return mask

    def _inputs(self) -> dict[str, str]:
        return self.scene.fingerprints(VIEWS, MASKS[self.subject])

    def _new_record(self, masked_views: list[int]) -> MasksRecord:
        scene, names, inputs = self.scene, DRAWN[self.subject], self._inputs()
        # Labels that came with the source are never changed, so beside them the masks get a layer of their own.
        own_layer = scene.labels_of(self.subject, "truth") or names.given in scene.contents
        return MasksRecord(
            name=names.given if own_layer else names.source,
            subject=self.subject,
            fingerprint=fingerprint(inputs),
            rows=len(scene),
            command=rebuild_command(scene),
            inputs=inputs,
            label_space=self.space(),
            masked_views=masked_views,
        )

    def _truth(self) -> list[Layer]:
        return [self.scene.layer(record.name) for record in self.scene.labels_of(self.subject, "truth")]

    def _hides_source(self) -> bool:
        record = self.record()
        return bool(record and not record.over_source and any(layer.present().all() for layer in self._truth()))
