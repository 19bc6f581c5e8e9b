"""The propagate stage: carry the labels of a few training views over the whole scene."""

import functools
from functools import partial

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.completion import name_segments
from mvseg_cli.labels.layers import DRAWN, Subject
from mvseg_cli.labels.metrics import class_ious
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.clicks import ClickSpreader
from mvseg_cli.stages.mask_layer import MaskLayer, chosen_subjects, ensure_mask_layers
from mvseg_cli.stages.pairs import depth_tolerance
from mvseg_cli.stages.scenes import fill, for_each, scenes_where
from mvseg_cli.stages.spreading import Spreader, Voters, compare_layers
from mvseg_cli.stages.suggest import best_views
from mvseg_cli.stages.surface import SceneSurface
from mvseg_cli.store.records import SPLIT, VIEWS, LayerRecord, PropagatedRecord, Spread
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import PropagatedLayer
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

HOW_TO_LABEL = "`mvseg annotate` makes some, as do `mvseg suggest 20` and `mvseg labels DIR`"


@takes(PropagateSettings)
def propagate(workspace: Workspace, settings: PropagateSettings) -> list[Scene]:
    """Write the `propagated` or `propagated-material` layer. What other settings gave stays beside it, as variants."""

    def one(scene: Scene) -> Scene:
        ensure_mask_layers(scene)
        for subject in chosen_subjects(scene, settings.materials):
            Propagation(workspace, scene, settings, subject).run()
        return scene

    def suits(scene: Scene) -> bool:
        subject = chosen_subjects(scene, settings.materials)[0]
        return scene.posed and bool(scene.labels(subject) or scene.is_annotated(subject))

    need = f"a posed scene with labelled views ({HOW_TO_LABEL})"
    return for_each(workspace, scenes_where(workspace, settings.scenes, suits, need), one)


class Propagation:
    """Of one scene's labels. The surface is built only if something here needs it."""

    def __init__(self, workspace: Workspace, scene: Scene, choice: PropagateSettings, subject: Subject) -> None:
        self._workspace, self._scene, self._choice, self._subject = workspace, scene, choice, subject

    @functools.cached_property
    def sources(self) -> np.ndarray:
        """The training views whose labels may be read."""
        scene, choice, training = self._scene, self._choice, self._scene.split("train")
        labelled = np.intersect1d(training, np.flatnonzero(scene.layer(self._labels().name).present()))
        count = max(1, round((choice.label_fraction or 1) * len(training)))
        if count >= len(labelled):
            return labelled
        if choice.choose == "suggest" and scene.posed:
            return np.sort(best_views(scene, self._surface, choice.features, labelled, count)[0])
        return np.sort(np.random.default_rng(choice.seed).permutation(labelled)[:count])

    def ensure(self) -> PropagatedRecord:
        """The variant that these settings give, which need not be the current one."""
        if stored := self._scene.variant(self._record(self._features()), thorough=True):
            return stored
        count = len({*self.sources.tolist(), *self._scene.clicks(self._subject)})
        say(f"{self._scene.name}: propagating the labels of {count} views first.")
        return self.run()

    def run(self) -> PropagatedRecord:
        # Building the surface takes the lock, so it comes first.
        scene, features = self._scene, self._features()
        with scene.locked():
            record = self._record(features)
            if stored := scene.variant(record, thorough=True):
                scene.finish(stored)
                return stored
            spreader, cameras, is_source = self._spreader(), scene.cameras, set(record.sources)
            files, layer = scene.begin(record), record.files(scene.folder)

            def task(file: int) -> partial[None]:
                targets = [(view, cameras[view], view in is_source) for view in layer.rows(file)]
                return partial(_propagate_file, spreader, layer, file, targets)

            fill(self._workspace, layer, files, task, f"{scene.name}: propagating")
            self._measure(record)
            scene.finish(record)
            return record

    @functools.cached_property
    def _surface(self) -> SceneSurface:
        return SceneSurface(self._workspace, self._scene)

    def _labels(self) -> LayerRecord:
        record = self._scene.labels(self._subject)
        if record is None:
            raise MvsegError(f"{self._scene.name} has no labelled views ({HOW_TO_LABEL}).")
        return record

    def _features(self) -> str | None:
        """The fingerprint of those that the surface's segments are compared by."""
        scene = self._scene
        if not scene.cameras.has_pose[[*self.sources, *scene.clicks(self._subject)]].any():
            raise MvsegError(
                f"{scene.name} has no labelled training view with a pose, and held-out labels are never propagated. "
                "Label the views that `mvseg suggest 20` writes."
            )
        return self._surface.described(self._choice.features)[1]

    def _record(self, features: str | None) -> PropagatedRecord:
        scene, choice, sources, labels = self._scene, self._choice, self.sources, self._labels()
        if self._surface.record.inputs != scene.fingerprints(VIEWS, SPLIT) or not scene.has(labels.name):
            raise MvsegError(
                f"Another command has just changed the views, split or labels of {scene.name}. Run this again."
            )
        inputs = scene.fingerprints(VIEWS, SPLIT, labels.name)
        return PropagatedRecord(
            name=DRAWN[self._subject].propagated,
            subject=self._subject,
            fingerprint=fingerprint(inputs, sources.tolist(), depth_tolerance(scene), features),
            rows=len(scene),
            command=choice.words(scenes=scene.name, materials=self._subject == "materials"),
            settings=choice.stored(),
            inputs=inputs,
            label_space=labels.label_space,
            sources=sources.tolist(),
            clicked_views=sorted(scene.clicks(self._subject)),
        )

    def _spreader(self) -> Spreader | ClickSpreader:
        scene, surface = self._scene, self._surface.surface
        described = self._surface.described(self._choice.features)[0]
        if scene.clicks(self._subject):
            spreader = ClickSpreader.of(MaskLayer(scene, self._subject), scene.cameras, surface, self.sources)
            return spreader.with_guess(spreader.guess(described))
        cameras = {view: scene.cameras[view] for view in self.sources.tolist() if scene.cameras.has_pose[view]}
        voters = Voters(scene.views, scene.layer(self._labels().name), cameras, depth_tolerance(scene))
        return Spreader(voters, surface, name_segments(described, voters.shares(surface)))

    def _measure(self, record: PropagatedRecord) -> None:
        """The held-out labels are read only here, once the layer is written."""
        scene, training = self._scene, self._scene.split("train")
        pixels = record.files(scene.folder).pixels_by_id(training)
        record.pixel_share = float(pixels[1:].sum() / pixels.sum())
        fullest = scene.labels_of(self._subject, "truth", "given")[0]
        if others := self._compare(record, fullest, np.setdiff1d(training, record.sources)):
            record.coverage, record.accuracy, record.miou = others.coverage, others.accuracy, others.miou
        record.held_out = self._compare(record, self._labels(), np.array(scene.held_out(), int))

    def _compare(self, record: PropagatedRecord, true: LayerRecord, views: np.ndarray) -> Spread | None:
        scene = self._scene
        truth, lookup = scene.layer(true.name), record.label_space.lookup_from(true.label_space)
        views = np.intersect1d(views, np.flatnonzero(truth.present()))
        batches = [views[start : start + 64] for start in range(0, len(views), 64)]
        tasks = [partial(compare_layers, truth, lookup, record.files(scene.folder), batch) for batch in batches]
        results = self._workspace.workers.run(tasks, f"{scene.name}: scoring", list(map(len, batches)))
        if not np.any(results):
            return None
        counts = np.sum(results, 0)
        right, labelled, covered = counts[0, 1:].sum(), counts[1].sum(), counts[2, 1:].sum()
        miou = class_ious(counts).mean()
        return Spread(views=len(views), coverage=covered / labelled, accuracy=right / max(1, covered), miou=miou)


def _propagate_file(
    spreader: Spreader | ClickSpreader, layer: PropagatedLayer, file: int, targets: list[tuple[int, Camera, bool]]
) -> None:
    layer.write_with_confidence(file, (spreader(*target) for target in targets))
