"""The labels stage: keep the user's masks as annotations, and build their layer."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.sources.masks import Mask, read_masks
from mvseg_cli.stages import mask_layer
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.stages.view_names import find_views, suggested_name, views_by_name
from mvseg_cli.store.annotations import StoredMask
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError


@dataclass(frozen=True)
class Labelled:
    scene: Scene
    # The views that got a mask in this call.
    views: list[int]
    # By view, the masks whose files were damaged beyond repair, and which no longer count.
    lost: dict[int, StoredMask]


@takes(LabelsSettings)
def add_labels(workspace: Workspace, settings: LabelsSettings) -> list[Labelled]:
    """Add masks to those given before, or with `overwrite` use them instead."""
    matched: dict[Scene, dict[int, Mask]]
    if settings.folder:
        scenes = workspace.scenes(settings.scenes)
        only = scenes[0].labels("classes") if len(scenes) == 1 else None
        masks = read_masks(Path(settings.folder), settings.classes, only.label_space if only else None)
        matched = _match(masks, scenes)
    else:
        need = "a folder of masks, or a scene that was given some"
        matched = {scene: {} for scene in scenes_where(workspace, settings.scenes, _has_masks, need)}
    return [_store(scene, masks, settings.overwrite) for scene, masks in matched.items()]


def _has_masks(scene: Scene) -> bool:
    return bool(scene.annotations.masks or mask_layer.mask_record(scene))


def _match(masks: list[Mask], scenes: list[Scene]) -> dict[Scene, dict[int, Mask]]:
    names = {scene: views_by_name(scene.name, scene.views.sources()) for scene in scenes}
    matched: dict[Scene, dict[int, Mask]] = defaultdict(dict)
    for mask in masks:
        tries = ([(scene, view) for scene in scenes for view in find_views(names[scene], name)] for name in mask.names)
        found = next(filter(None, tries), [])
        if len(found) != 1:
            problem = f"matches {len(found)} views. Pass --scene, or name" if found else "matches no view. Name"
            example = f"{suggested_name(scenes[0].name, 0)} or {scenes[0].views.sources()[0]}"
            raise MvsegError(
                f"{mask.origin}: {mask.names[-1]!r} {problem} it as its suggested or original image, such as {example}."
            )
        scene, view = found[0]
        if matched[scene].setdefault(view, mask) is not mask:
            raise MvsegError(
                f"{mask.origin} and {matched[scene][view].origin} both label view {view} of {scene.name}. Remove one."
            )
        suggested = Path(suggested_name(scene.name, view)).stem.casefold()
        if scene.views_record.framing.lens and not any(suggested in name.casefold() for name in mask.names):
            raise MvsegError(
                f"{mask.origin} is for the distorted original. Label the images that `mvseg suggest 20` writes."
            )
    return matched


def _store(scene: Scene, masks: dict[int, Mask], overwrite: bool) -> Labelled:
    with scene.locked():
        annotations = scene.annotations
        mask_layer.restore_masks(scene)
        if masks:
            mask_layer.adopt_imported_masks(scene)
        if overwrite:
            annotations.classes = LabelSpace()
            for view_id in sorted(annotations.masks.keys() - {scene.manifest.view_ids[view] for view in masks}):
                annotations.retire_mask(view_id)
        for view, mask in masks.items():
            _add(scene, view, mask)
        stored = scene.masks()
        lost = {view: mask for view, mask in stored.items() if mask.fault(scene.annotations_folder)}
        for view in lost:
            annotations.retire_mask(scene.manifest.view_ids[view])
        mask_layer.update_mask_layer(scene)
    return Labelled(scene, list(masks), lost)


def _add(scene: Scene, view: int, mask: Mask) -> None:
    """A mask may be larger than its view, as when it was drawn on the original of a resized scan."""
    ids, (width, height) = mask.draw(), mask_layer.view_size(scene, view)
    if not math.isclose(ids.shape[1] / ids.shape[0], width / height, rel_tol=0.01):
        raise MvsegError(
            f"{mask.origin} is {ids.shape[1]}x{ids.shape[0]}, but its view is {width}x{height}. Label the whole image."
        )
    space = scene.annotations.classes = mask_layer.mask_space(scene).merged(mask.space)
    mask_layer.store_mask(scene, view, space.lookup_from(mask.space)[ids], space, mask.origin)
