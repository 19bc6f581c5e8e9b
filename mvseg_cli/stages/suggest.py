"""The suggest stage: the views most worth labelling. It reads depth and poses, and never a label."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.coverage import Sighting, choose_views, sight
from mvseg_cli.geometry.pairing import keyframes
from mvseg_cli.settings.labelling import SuggestSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each, posed_scenes
from mvseg_cli.stages.view_names import suggested_stem
from mvseg_cli.store.annotations import Picture
from mvseg_cli.store.records import MasksRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.outputs import OutputFolder


@dataclass(frozen=True)
class Suggestion:
    scene: Scene
    folder: Path
    training: list[int]
    held_out: list[int]
    # The views that are labelled already.
    done: list[int]
    # The share of the surface in view that the labelled and the suggested training views see.
    coverage: float


@takes(SuggestSettings)
def suggest(workspace: Workspace, settings: SuggestSettings) -> list[Suggestion]:
    """Write `count` training views of each scene, and `held_out` more to measure with."""
    path = Path(settings.out) if settings.out else workspace.suggestions_folder

    def one(scene: Scene) -> Suggestion:
        done = _labelled_views(scene)
        training, coverage = best_views(workspace, scene, scene.split("train"), settings.count, done)
        held_out: list[int] = []
        if settings.held_out:
            if not len(scene.split("test")):
                raise MvsegError(f"{scene.name} holds no views out. Run `mvseg split --holdout 0.2` first.")
            held_out = best_views(workspace, scene, scene.split("test"), settings.held_out, done)[0]
        folder = OutputFolder(path, ledger=scene.name)
        for view, stem in _hand_out(scene, training, held_out).items():
            view_id = scene.manifest.view_ids[view]
            # Somebody may be labelling it, so even mvseg's own picture of another view stays.
            if folder.version(f"{stem}.png") not in (None, view_id):
                raise MvsegError(
                    f"{path / stem}.png exists and is not this view. Move it away, or choose another folder with --out."
                )
            folder.write(f"{stem}.png", encode_png(scene.views.color(view)), view_id)
        return Suggestion(scene, path, training, held_out, done, coverage)

    with workspace.keeping_files():
        return for_each(workspace, posed_scenes(workspace, settings.scenes), one)


def _labelled_views(scene: Scene) -> list[int]:
    """By the user or by the source. Where the source labels every view, the user must want other labels."""
    done = set(scene.masks())
    for record in scene.labels_of("classes"):
        if not isinstance(record, MasksRecord) and not (present := scene.layer(record.name).present()).all():
            done.update(np.flatnonzero(present).tolist())
    return sorted(done)


def _hand_out(scene: Scene, training: list[int], held_out: list[int]) -> dict[int, str]:
    """Each view's name. The scene notes it, so that it never comes to mean another view or another framing."""
    stems = {}
    view_ids = scene.manifest.view_ids
    with scene.locked() if scene.writable else nullcontext():
        if scene.manifest.view_ids != view_ids:
            raise MvsegError(f"Another command has just replaced the views of {scene.name}. Run this again.")
        annotations = scene.annotations
        for view in training + held_out:
            picture = Picture(view_id=view_ids[view], framing=scene.views_record.framing, size=scene.size)
            stem = suggested_stem(scene.name, view, view in held_out)
            earlier = annotations.suggested.get(stem.casefold())
            is_taken = not picture.shows_as(earlier) if earlier else annotations.is_reused(view)
            if is_taken:
                stem += f"-{fingerprint(picture)[:6]}"
            annotations.suggested[stem.casefold()], stems[view] = picture, stem
    return stems


def best_views(
    workspace: Workspace, scene: Scene, among: np.ndarray, count: int, done: Sequence[int] = ()
) -> tuple[list[int], float]:
    """The `count` views that add the most to those `done`, best first, and the share of the surface then seen."""
    cameras = scene.cameras
    among = among[cameras.usable[among]]
    if not len(among):
        raise MvsegError(f"{scene.name} has no such view with a pose and depth. Check its split with `mvseg split`.")
    distinct = np.union1d(among[keyframes(cameras.world_from_camera[among])], np.intersect1d(among, done)).astype(int)
    among = distinct if len(distinct) >= count + len(done) else among
    batches = np.split(among, range(32, len(among), 32))
    tasks = [partial(_sight_views, scene.views, {view: cameras[view] for view in batch}) for batch in batches]
    results = workspace.workers.run(tasks, f"{scene.name}: surveying", list(map(len, batches)))
    chosen, coverage = choose_views(
        [s for result in results for s in result], count, np.flatnonzero(np.isin(among, done)).tolist()
    )
    return among[chosen].tolist(), coverage


def _sight_views(views: Views, cameras: dict[int, Camera]) -> list[Sighting]:
    return [sight(views.depth(view), camera) for view, camera in cameras.items()]
