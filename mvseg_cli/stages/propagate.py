"""The propagate stage: carry the labels of a few training views to every view that sees the same surfaces."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.projection import Tolerance
from mvseg_cli.geometry.voting import LabelledView, as_voter, vote
from mvseg_cli.labels.layers import PROPAGATED
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layer
from mvseg_cli.stages.pairs import depth_tolerance
from mvseg_cli.stages.scenes import VIEW_CACHE, fill, for_each, scenes_where
from mvseg_cli.stages.suggest import best_views
from mvseg_cli.store.records import SPLIT, VIEWS, LayerRecord, PropagatedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

HOW_TO_LABEL = "`mvseg suggest 20` and `mvseg labels DIR` make some"
_NEAREST_VOTERS = 96


@takes(PropagateSettings)
def propagate(workspace: Workspace, settings: PropagateSettings) -> list[Scene]:
    """Write the `propagated` layer. What other settings gave stays beside it, as variants."""

    def one(scene: Scene) -> Scene:
        _propagate(workspace, scene, labelled_views(workspace, ensure_mask_layer(scene), settings), settings)
        return scene

    def suits(scene: Scene) -> bool:
        return scene.posed and bool(scene.labels("classes") or scene.masks())

    need = f"a posed scene with labelled views ({HOW_TO_LABEL})"
    return for_each(workspace, scenes_where(workspace, settings.scenes, suits, need), one)


def labelled_views(workspace: Workspace, scene: Scene, choice: PropagateSettings) -> np.ndarray:
    """The training views whose labels may be read."""
    training = scene.split("train")
    labelled = np.intersect1d(training, np.flatnonzero(scene.layer(_class_labels(scene).name).present()))
    count = max(1, round((choice.label_fraction or 1) * len(training)))
    if count >= len(labelled):
        return labelled
    if choice.choose == "suggest" and scene.posed:
        return np.sort(best_views(workspace, scene, labelled, count)[0])
    return np.sort(np.random.default_rng(choice.seed).permutation(labelled)[:count])


def ensure_propagated(
    workspace: Workspace, scene: Scene, sources: np.ndarray, choice: PropagateSettings
) -> PropagatedRecord:
    """The variant that these views give, which need not be the current one."""
    if stored := scene.variant(_record(scene, sources, choice), thorough=True):
        return stored
    say(f"{scene.name}: propagating the labels of {len(sources)} views first.")
    return _propagate(workspace, scene, sources, choice)


def _class_labels(scene: Scene) -> LayerRecord:
    record = scene.labels("classes")
    if record is None:
        raise MvsegError(f"{scene.name} has no labelled views ({HOW_TO_LABEL}).")
    return record


def _record(scene: Scene, sources: np.ndarray, choice: PropagateSettings) -> PropagatedRecord:
    labels = _class_labels(scene)
    inputs = scene.fingerprints(VIEWS, SPLIT, labels.name)
    return PropagatedRecord(
        name=PROPAGATED,
        fingerprint=fingerprint(inputs, sources.tolist(), depth_tolerance(scene)),
        rows=len(scene),
        command=choice.words(scenes=scene.name),
        settings=choice.stored(),
        inputs=inputs,
        label_space=labels.label_space,
        sources=sources.tolist(),
    )


@dataclass(frozen=True)
class _Voters:
    views: Views
    labels: Layer
    cameras: dict[int, Camera]
    tolerance: Tolerance

    def label(self, view: int, camera: Camera, is_source: bool) -> np.ndarray:
        depth = self.views.depth(view)
        if not np.isfinite(camera.world_from_camera).all():
            return self.labels.require(view) if is_source else np.zeros_like(depth)

        def load(voter: int) -> LabelledView:
            return as_voter(self.views.depth(voter), self.labels.require(voter), self.cameras[voter])

        # Cameras are near if they stand close and look alike; the point 2 m ahead measures both.
        ahead = np.array([other.world_from_camera[:3] @ [0, 0, 2, 1] for other in self.cameras.values()])
        order = np.argsort(np.linalg.norm(ahead - camera.world_from_camera[:3] @ [0, 0, 2, 1], axis=1), kind="stable")
        nearest = np.array(list(self.cameras))[order[:_NEAREST_VOTERS]].tolist()
        voters = [
            VIEW_CACHE.get((self.labels, "voter", voter), partial(load, voter), 4 * depth.size) for voter in nearest
        ]
        voted = vote(depth, camera, voters, self.tolerance)
        return np.where((own := self.labels.require(view)) > 0, own, voted) if is_source else voted


def _propagate(workspace: Workspace, scene: Scene, sources: np.ndarray, choice: PropagateSettings) -> PropagatedRecord:
    with scene.locked():
        cameras, record = scene.cameras, _record(scene, sources, choice)
        posed = {view: cameras[view] for view in sources.tolist() if cameras.has_pose[view]}
        if not posed or not np.isin(sources, scene.split("train")).all():
            raise MvsegError(
                f"{scene.name} has no labelled training view with a pose, and held-out labels are never propagated. "
                "Label the views that `mvseg suggest 20` writes."
            )
        if stored := scene.variant(record, thorough=True):
            scene.finish(stored)
            return stored
        voters = _Voters(scene.views, scene.layer(_class_labels(scene).name), posed, depth_tolerance(scene))
        files, layer, is_source = scene.begin(record), record.files(scene.folder), set(record.sources)

        def task(file: int) -> partial[None]:
            targets = [(view, cameras[view], view in is_source) for view in layer.rows(file)]
            return partial(_propagate_file, voters, layer, file, targets)

        fill(workspace, layer, files, task, f"{scene.name}: propagating")
        _measure(workspace, scene, record)
        scene.finish(record)
        return record


def _propagate_file(voters: _Voters, layer: Layer, file: int, targets: list[tuple[int, Camera, bool]]) -> None:
    layer.write(file, (voters.label(*target) for target in targets))


def _measure(workspace: Workspace, scene: Scene, record: PropagatedRecord) -> None:
    """Against the training views that have truth and were not sources. Held-out labels are evaluation's alone."""
    layer = record.files(scene.folder)
    with_depth = scene.cameras.depth_share.sum() * scene.size[0] * scene.size[1]
    record.pixel_share = min(1.0, float(layer.pixels_by_id()[1:].sum() / max(1, with_depth)))
    fullest = scene.labels_of("classes", "truth", "given")[0]
    truth, lookup = scene.layer(fullest.name), record.label_space.lookup_from(fullest.label_space)
    others = np.setdiff1d(np.intersect1d(scene.split("train"), np.flatnonzero(truth.present())), record.sources)
    if len(others):
        batches = np.split(others, range(64, len(others), 64))
        tasks = [partial(_compare, truth, lookup, layer, batch) for batch in batches]
        totals = workspace.workers.run(tasks, f"{scene.name}: scoring", list(map(len, batches)))
        labelled, covered, right = np.sum(totals, 0).tolist()
        record.coverage, record.accuracy = covered / max(1, labelled), right / max(1, covered)


def _compare(truth: Layer, lookup: np.ndarray, layer: Layer, views: np.ndarray) -> np.ndarray:
    totals = np.zeros(3, np.int64)
    for view in views:
        expected, found = truth.require(view), layer.require(view)
        covered = (expected > 0) & (found > 0)
        totals += [np.count_nonzero(mask) for mask in (expected, covered, covered & (lookup.take(expected) == found))]
    return totals
