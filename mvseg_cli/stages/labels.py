"""The labels stage: keep the user's masks as annotations, and build their layer."""

import difflib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import DRAWN, Subject
from mvseg_cli.labels.maps import default_map, lookup_table
from mvseg_cli.labels.materials import are_materials, unknown_materials
from mvseg_cli.labels.spaces import LabelSpace, dms52_ids, known_space, name_key
from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.sources.archives import unpacked
from mvseg_cli.sources.masks.mask_sets import MaskSet, read_masks
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.contradictions import Contradiction, find_contradictions
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.stages.mask_targets import Target, find_targets
from mvseg_cli.stages.points import add_points, regions_of_points
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.annotations import StoredMask, encode_mask
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError


@dataclass
class Labelled:
    """What one call did to a scene."""

    scene: Scene
    subject: Subject
    # Where the names of the masks' ids came from, if they were id images.
    class_list: str | None = None
    # Whether their ids would still be in that list if each were one higher.
    could_shift: bool = False
    # The views that got a mask, and how many masks were for views that the scene does not have now.
    views: list[int] = field(default_factory=list)
    set_aside: int = 0
    # How many were drawn on a photo that its EXIF tag had turned.
    turned: int = 0
    # How many points count as clicks.
    clicks: int = 0
    # By class name; the unlabelled pixels go under "".
    pixels: Counter[str] = field(default_factory=Counter)
    contradictions: list[Contradiction] = field(default_factory=list)
    # By view, the masks whose files were damaged beyond repair, and which no longer count.
    lost: list[tuple[int, StoredMask]] = field(default_factory=list)


@takes(LabelsSettings)
def add_labels(workspace: Workspace, settings: LabelsSettings) -> list[Labelled]:
    """Paint masks over those given before, or with `replace` or `overwrite` use them instead."""
    if not settings.folder:
        need = "a folder of masks, or a scene that was given some"
        scenes = scenes_where(workspace, settings.scenes, _layers_in_use, need)
        return [_store(layer, [], settings, None) for scene in scenes for layer in _layers_in_use(scene)]
    scenes = workspace.scenes(settings.scenes)
    with unpacked(Path(settings.folder), workspace.root) as folder:
        return _add_from(workspace, scenes, folder, settings)


def _add_from(workspace: Workspace, scenes: list[Scene], folder: Path, settings: LabelsSettings) -> list[Labelled]:
    only = scenes[0].labels("classes") if len(scenes) == 1 else None
    known = only.label_space if only else None
    if settings.materials:
        known = known_space("dms")
    found = read_masks(folder, settings.classes, known, settings.id_offset)
    if folder != (archive := Path(str(settings.folder))):
        found = found.named_as_in(archive, folder)
    targets = find_targets(found.masks, scenes, settings, [scene.name for scene in workspace.all_scenes()])
    targets = {scene: _without_predicted_truth(scene, own) for scene, own in targets.items()}
    materials = _are_materials(found, list(targets)) if settings.materials is None else settings.materials
    if materials:
        targets = {scene: list(map(_with_dms_ids, own)) for scene, own in targets.items()}
        return [_store(MaskLayer(scene, "materials"), own, settings, found) for scene, own in targets.items()]
    for scene, own in targets.items():
        found.require_no_typo([target.mask for target in own], _known_names(scene, settings))
    return [_store(MaskLayer(scene, "classes"), own, settings, found) for scene, own in targets.items()]


def _without_predicted_truth(scene: Scene, targets: list[Target]) -> list[Target]:
    """A model that was scored on its own output would be perfect."""
    held_out = {scene.manifest.view_ids[view] for view in scene.held_out()}
    kept = [own for own in targets if not (own.mask.is_prediction and own.picture.view_id in held_out)]
    if count := len(targets) - len(kept):
        say(f"{scene.name}: skipped the predictions for {count} held-out views, as nobody has corrected them.")
    return kept


def _layers_in_use(scene: Scene) -> list[MaskLayer]:
    layers = (MaskLayer(scene, subject) for subject in DRAWN)
    return [layer for layer in layers if layer.drawn.masks or layer.drawn.clicks or layer.record()]


def _are_materials(found: MaskSet, scenes: list[Scene]) -> bool:
    spaces = {id(mask.space): mask.space for mask in found.masks}.values()
    if all(space.name == "dms" for space in spaces):
        return True
    names = LabelSpace.numbering(name for space in spaces for name in space.classes.values())
    classes = {key for scene in scenes for key in MaskLayer(scene, "classes").space().ids_by_name()}
    return are_materials(names, classes, any(scene.is_annotated("materials") for scene in scenes))


def _with_dms_ids(target: Target) -> Target:
    mask, dms = target.mask, known_space("dms")
    if name := next(iter(unknown_materials(mask.space)), None):
        close = difflib.get_close_matches(name.capitalize(), dms.classes.values(), n=1)
        listed = "; ".join(dms.classes[i] for i in dms52_ids())
        cure = f"Did you mean {close[0]!r}?" if close else f"They are: {listed}."
        raise MvsegError(f"{mask.origin} has the name {name!r}, which is none of DMS's materials. {cure}")
    lookup = lookup_table(default_map(mask.space, "dms").ids)
    ids = lookup[mask.space.ids_of(name for name, _, _ in mask.points)].tolist()
    points = tuple((dms.classes[i], x, y) for i, (_, x, y) in zip(ids, mask.points, strict=True) if i)
    return replace(target, mask=replace(mask, space=dms, draw=lambda: lookup[mask.draw()], points=points))


def _known_names(scene: Scene, settings: LabelsSettings) -> list[str]:
    truth = [layer.label_space for layer in scene.labels_of("classes", "truth")]
    spaces = truth if settings.overwrite else [*truth, scene.annotations.classes]
    return list({name_key(name): name for space in spaces for name in space.classes.values()}.values())


def _store(layer: MaskLayer, targets: list[Target], settings: LabelsSettings, found: MaskSet | None) -> Labelled:
    scene, subject = layer.scene, layer.subject
    result = Labelled(scene, subject)
    with scene.locked():
        drawn = layer.drawn
        layer.restore_masks()
        if targets:
            layer.adopt_imported_masks()
            drawn.forget_edits()
        # What was made on the page is in no file, so giving files again never replaces it.
        from_page = [mask for own in drawn.masks.values() for mask in own if mask.edit]
        replaced = {target.picture.view_id for target in targets if settings.replace}
        drawn.clicks = [own for own in drawn.clicks if own.edit or not (settings.overwrite or own.view_id in replaced)]
        if settings.overwrite:
            used = [name for mask in from_page for name in mask.classes.values()] + [own.name for own in drawn.clicks]
            drawn.classes = LabelSpace.numbering(used)
        added = [mask for target in targets if (mask := _add(layer, target, result))]
        if settings.overwrite or settings.replace:
            view_ids = drawn.masks if settings.overwrite else replaced | {mask.view_id for mask in added}
            drawn.retire_masks(view_ids, but={mask.name for mask in (*added, *from_page)})
        for view, masks in scene.masks(subject).items():
            result.lost += [(view, mask) for mask in masks if mask.fault(scene.annotations_folder)]
        for _, mask in result.lost:
            drawn.retire_mask(mask)
            drawn.forget_edits()
        layer.update()
    names = {mask.name for mask in added}
    result.views = [view for view, masks in scene.masks(subject).items() if any(mask.name in names for mask in masks)]
    result.set_aside = len(names) - len(result.views)
    if found and found.class_list and (listed := found.listed.classes):
        result.class_list = str(found.class_list.origin)
        last = listed[max(listed)]
        if subject == "materials":
            last = default_map(found.listed, "dms").by_name(found.listed).get(last, last)
        result.could_shift = name_key(last) not in map(name_key, result.pixels)
    result.contradictions = find_contradictions(scene, subject, result.views)
    return result


def _add(layer: MaskLayer, target: Target, result: Labelled) -> StoredMask | None:
    mask, picture, drawn = target.mask, target.picture, layer.drawn
    space = drawn.classes = layer.space().merged(mask.space)
    as_drawn = space.lookup_from(mask.space)[mask.draw()]
    ids = images.as_stored(as_drawn, target.orientation)
    if not (target.in_doubt or target.fits(layer.scene, ids.shape[1::-1])):
        raise MvsegError(
            f"{mask.origin} is {ids.shape[1]}x{ids.shape[0]}, but its view is {picture.size[0]}x{picture.size[1]}. "
            "Label the whole image, with no crop or border."
        )
    if mask.points and not target.in_doubt:
        clicks = add_points(layer, target, as_drawn.shape)
        result.clicks += len(clicks)
        ids = np.where(ids > 0, ids, regions_of_points(layer, picture, clicks, ids.shape))
    if mask.only_points and not (ids.any() or target.in_doubt):
        return None
    stored, data = encode_mask(picture.view_id, ids, space, picture.framing, mask.origin)
    if target.in_doubt:
        stored = _given_before(layer, target, stored)
        then = picture.model_copy(update={"view_id": stored.view_id, "framing": stored.framing})
        result.clicks += len(add_points(layer, replace(target, picture=then), as_drawn.shape))
    stored.write(layer.scene.annotations_folder, data)
    drawn.add_mask(stored)
    result.turned += target.orientation != 1
    counts = np.bincount(ids.ravel())
    result.pixels.update({space.classes.get(i, ""): int(counts[i]) for i in np.flatnonzero(counts).tolist()})
    return stored


def _given_before(layer: MaskLayer, target: Target, new: StoredMask) -> StoredMask:
    """A name that has meant several views says nothing. The same file, given when it meant one, does."""
    scene, drawn = layer.scene, layer.drawn
    earlier = [*(mask for masks in drawn.masks.values() for mask in masks), *drawn.earlier_masks]
    same = {mask.view_id: mask for mask in earlier if mask.is_drawn_as(new)}
    if len(same) != 1:
        raise MvsegError(
            f"{target.mask.origin}: the views of {scene.name} have been replaced, and {target.mask.names[-1]!r} has "
            "meant more than one of them. If it was drawn on the view that has this name now, pass --current-names. "
            "The images that `mvseg suggest 20` writes are never in doubt."
        )
    return next(iter(same.values()))
