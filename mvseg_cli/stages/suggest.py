"""The suggest stage: the views most worth labelling. It reads the surface, and never a label."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvseg_cli.geometry.coverage import seen_share, views_to_label
from mvseg_cli.labels.layers import Subject
from mvseg_cli.settings.labelling import SuggestSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import chosen_subjects
from mvseg_cli.stages.scenes import for_each, posed_scenes
from mvseg_cli.stages.surface import SceneSurface, distinct_views
from mvseg_cli.stages.view_names import suggested_stem
from mvseg_cli.store.annotations import Picture
from mvseg_cli.store.records import MasksRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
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


class _Photo(NamedTuple):
    data: bytes
    suffix: str
    size: tuple[int, int]


@takes(SuggestSettings)
def suggest(workspace: Workspace, settings: SuggestSettings) -> list[Suggestion]:
    """Write `count` training views of each scene, and `held_out` more to measure with."""
    path = Path(settings.out) if settings.out else workspace.suggestions_folder

    def one(scene: Scene) -> Suggestion:
        if settings.held_out and not len(scene.split("test")):
            raise MvsegError(f"{scene.name} holds no views out. Run `mvseg split --holdout 0.2` first.")
        choose = partial(best_views, scene, SceneSurface(workspace, scene), settings.features)
        done = _labelled_views(scene, chosen_subjects(scene, settings.materials)[0])
        training, coverage = choose(scene.split("train"), settings.count, done)
        held_out = choose(scene.split("test"), settings.held_out, done)[0] if settings.held_out else []
        folder = OutputFolder(path, ledger=scene.name)
        photos = {view: _photo(scene, view) for view in training + held_out}
        for view, stem in _hand_out(scene, photos, held_out).items():
            view_id, name = scene.manifest.view_ids[view], stem + photos[view].suffix
            # Somebody may be labelling it, so even mvseg's own picture of another view stays.
            if folder.version(name) not in (None, view_id):
                raise MvsegError(
                    f"{path / name} exists and is not this view. Move it away, or choose another folder with --out."
                )
            folder.write(name, photos[view].data, view_id)
        return Suggestion(scene, path, training, held_out, done, coverage)

    with workspace.keeping_files():
        return for_each(workspace, posed_scenes(workspace, settings.scenes), one)


def _labelled_views(scene: Scene, subject: Subject) -> list[int]:
    """By the user or by the source. Where the source labels every view, the user must want other labels."""
    done = {*scene.masks(subject), *scene.clicks(subject)}
    for record in scene.labels_of(subject):
        if not isinstance(record, MasksRecord) and not (present := scene.layer(record.name).present()).all():
            done.update(np.flatnonzero(present).tolist())
    return sorted(done)


def _photo(scene: Scene, view: int) -> _Photo:
    """The original where the scene has kept one, unless a tool would turn it or could not open it."""
    original = scene.views.original(view)
    if original is None:
        return _Photo(images.encode_png(scene.views.color(view)), ".png", scene.size)
    image = images.decode(original, scene.name)
    if image.format == "JPEG" and images.orientation_of(original, scene.name) == 1:
        return _Photo(original, ".jpg", image.size)
    return _Photo(images.encode_png(np.asarray(images.to_rgb(image))), ".png", image.size)


def _hand_out(scene: Scene, photos: dict[int, _Photo], held_out: list[int]) -> dict[int, str]:
    """Each view's name. The scene notes it, so that it never comes to mean another view or another framing."""
    stems = {}
    view_ids = scene.manifest.view_ids
    with scene.locked() if scene.writable else nullcontext():
        if scene.manifest.view_ids != view_ids:
            raise MvsegError(f"Another command has just replaced the views of {scene.name}. Run this again.")
        annotations = scene.annotations
        for view, photo in photos.items():
            picture = Picture(view_id=view_ids[view], framing=scene.views_record.framing, size=photo.size)
            stem = suggested_stem(scene.name, view, view in held_out)
            earlier = annotations.suggested.get(stem.casefold())
            is_taken = not picture.shows_as(earlier) if earlier else annotations.is_reused(view)
            if is_taken:
                stem += f"-{fingerprint(picture)[:6]}"
            annotations.suggested[stem.casefold()], stems[view] = picture, stem
    return stems


def best_views(
    scene: Scene, surface: SceneSurface, features: bool, among: np.ndarray, count: int, done: Sequence[int] = ()
) -> tuple[list[int], float]:
    """The `count` views that add the most to those `done`, best first, and the share of the surface then seen."""
    distinct, among = distinct_views(scene, among), among[scene.cameras.usable[among]]
    distinct = np.union1d(distinct, np.intersect1d(among, done)).astype(int)
    among = distinct if len(distinct) >= count + len(done) else among
    sightings, already = surface.sightings(among), np.flatnonzero(np.isin(among, done)).tolist()
    chosen = list(itertools.islice(views_to_label(sightings, surface.described(features)[0], already), count))
    return among[chosen].tolist(), seen_share(sightings, already + chosen)
