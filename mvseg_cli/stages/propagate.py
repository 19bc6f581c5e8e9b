"""The propagate stage: carry the labels of a few training views to every view that sees the same surfaces."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.projection import Tolerance
from mvseg_cli.geometry.voting import LabelledView, as_voter, vote
from mvseg_cli.stages.pairs import stored_pair_settings
from mvseg_cli.stages.scenes import VIEW_CACHE, fill, for_each, scenes_where
from mvseg_cli.stages.suggest import best_views
from mvseg_cli.store.manifest import Record
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import Seed, Settings, fingerprint

_NEAREST_VOTERS = 96

LabelFraction = Annotated[float, Field(gt=0, le=1)]


class LabelChoice(Settings):
    """Which of the labelled training views count as labelled. With no fraction, all do."""

    label_fraction: LabelFraction | None = None
    choose: Literal["suggest", "random"] = "suggest"
    seed: Seed = 0


def propagate(workspace: WorkspaceLike, scenes: SceneNames = None, **options: Any) -> list[Scene]:
    """Write the `propagated` layer. `options` are those of `mvseg propagate`."""
    workspace, choice = as_workspace(workspace), LabelChoice.parse(options)
    need = "a posed scene with labelled views (`mvseg suggest` and `mvseg labels` make some)"
    suitable = scenes_where(workspace, scenes, lambda scene: scene.posed and scene.class_layer(), need)
    return for_each(
        workspace,
        suitable,
        lambda scene: _propagate(workspace, scene, labelled_views(workspace, scene, choice), choice),
    )


def labelled_views(workspace: Workspace, scene: Scene, choice: LabelChoice, layer: str | None = None) -> np.ndarray:
    """The training views whose labels may be read."""
    training = scene.split("train")
    labelled = np.intersect1d(
        training, np.flatnonzero(scene.layer(layer or scene.class_layer() or "semantic").present())
    )
    count = max(1, round((choice.label_fraction or 1) * len(training)))
    if count >= len(labelled):
        return labelled
    if choice.choose == "suggest" and scene.posed:
        return np.sort(best_views(workspace, scene, labelled, count)[0])
    return np.sort(np.random.default_rng(choice.seed).permutation(labelled)[:count])


def ensure_propagated(workspace: Workspace, scene: Scene, sources: np.ndarray, choice: LabelChoice) -> None:
    if not scene.holds("propagated", _record(scene, sources, choice), thorough=False):
        say(f"{scene.name}: propagating the labels of {len(sources)} views first.")
        _propagate(workspace, scene, sources, choice)


def _record(scene: Scene, sources: np.ndarray, choice: LabelChoice) -> Record:
    layer = scene.class_layer() or "semantic"
    inputs = scene.fingerprints("views", "split", layer)
    return Record(
        fingerprint=fingerprint(inputs, sources.tolist(), stored_pair_settings(scene).depth_tolerance),
        rows=len(scene),
        command=["propagate", "--scene", scene.name, *choice.flags()],
        settings=choice.model_dump(),
        inputs=inputs,
        label_space=scene.space(layer),
        summary={"sources": sources.tolist()},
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


def _propagate(workspace: Workspace, scene: Scene, sources: np.ndarray, choice: LabelChoice) -> Scene:
    with scene.locked():
        cameras, record = scene.cameras, _record(scene, sources, choice)
        posed = {view: cameras[view] for view in sources.tolist() if cameras.has_pose[view]}
        if not posed or not np.isin(sources, scene.split("train")).all():
            raise MvsegError(
                f"{scene.name} has no labelled training view with a pose, and held-out labels are never propagated. "
                "Label the views that `mvseg suggest 20` writes."
            )
        if not scene.holds("propagated", record, thorough=True):
            voters = _Voters(
                scene.views,
                scene.layer(scene.class_layer() or "semantic"),
                posed,
                stored_pair_settings(scene).tolerance,
            )
            files = scene.begin({"propagated": record})
            layer, is_source = Layer(*scene.files_of("propagated", record)), set(sources.tolist())

            def task(file: int) -> partial[None]:
                return partial(
                    _propagate_file, voters, layer, file, [(v, cameras[v], v in is_source) for v in layer.rows(file)]
                )

            fill(workspace, layer, files, task, f"{scene.name}: propagating")
            record.summary |= _measure(
                workspace, scene, layer, record.label_space.lookup_from(scene.space("semantic")), sources
            )
            scene.finish({"propagated": record})
    summary = scene.contents["propagated"].summary
    message = (
        f"{scene.name}: {len(sources)} labelled views now label {summary['pixel_share']:.1%} of all pixels with depth."
    )
    if "accuracy" in summary:
        message += f" On the other training views they cover {summary['coverage']:.1%} of the labelled pixels,"
        message += f" and are right on {summary['accuracy']:.2%} of those."
    say(message)
    return scene


def _propagate_file(voters: _Voters, layer: Layer, file: int, targets: list[tuple[int, Camera, bool]]) -> None:
    layer.write(file, (voters.label(*target) for target in targets))


def _measure(
    workspace: Workspace, scene: Scene, layer: Layer, lookup: np.ndarray, sources: np.ndarray
) -> dict[str, float]:
    """Against the training views that have truth and were not sources. Held-out labels are evaluation's alone."""
    with_depth = scene.cameras.depth_share.sum() * scene.size[0] * scene.size[1]
    figures = {"pixel_share": min(1.0, float(layer.pixels_by_id()[1:].sum() / max(1, with_depth)))}
    truth = scene.layer("semantic")
    others = np.setdiff1d(np.intersect1d(scene.split("train"), np.flatnonzero(truth.present())), sources)
    if len(others):
        batches = np.split(others, range(64, len(others), 64))
        tasks = [partial(_compare, truth, lookup, layer, batch) for batch in batches]
        labelled, covered, right = np.sum(
            workspace.workers.run(tasks, f"{scene.name}: scoring", list(map(len, batches))), 0
        )
        figures |= {"coverage": float(covered / max(1, labelled)), "accuracy": float(right / max(1, covered))}
    return figures


def _compare(truth: Layer, lookup: np.ndarray, layer: Layer, views: np.ndarray) -> np.ndarray:
    totals = np.zeros(3, np.int64)
    for view in views:
        expected, found = truth.require(view), layer.require(view)
        covered = (expected > 0) & (found > 0)
        totals += [np.count_nonzero(mask) for mask in (expected, covered, covered & (lookup.take(expected) == found))]
    return totals
