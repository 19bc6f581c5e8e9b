"""The edits that add, rename and merge classes."""

from mvseg_cli.labels.spaces import LabelSpace, known_space, means_unlabelled, name_key
from mvseg_cli.stages.annotating.actions import AddClass, Rename
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.store.annotations import Edit
from mvseg_cli.support.errors import MvsegError


def offered_classes(layer: MaskLayer) -> LabelSpace:
    space = layer.space()
    return space.merged(known_space("dms")) if layer.subject == "materials" else space


def class_id(space: LabelSpace, name: str) -> int:
    if name_key(name) not in (ids := space.ids_by_name()):
        raise MvsegError(f"There is no class {name!r}. It may have been renamed in another tab. Choose one.")
    return ids[name_key(name)]


def adding(layer: MaskLayer, action: AddClass, edit_id: str) -> Edit:
    space = offered_classes(layer)
    if name_key(action.name) in space.ids_by_name():
        raise MvsegError(f"There is a class {action.name!r} already.")
    _require_new_name(layer, action.name)
    return Edit(id=edit_id, says=f"add {action.name}", classes=(layer.drawn.classes, space.extended([action.name])))


def renaming(layer: MaskLayer, action: Rename, edit_id: str) -> Edit:
    space, drawn, key = offered_classes(layer), layer.drawn, name_key(action.name)
    own, other = class_id(space, action.name), space.ids_by_name().get(name_key(action.to))
    if any(key in record.label_space.ids_by_name() for record in layer.scene.labels_of(layer.subject, "truth")):
        raise MvsegError(f"{action.name!r} came with the scene's own labels. `mvseg remap --map FILE` renames those.")
    if other in (None, own):
        _require_new_name(layer, action.to)
        name, says = action.to, f"rename {action.name} to {action.to}"
        after = LabelSpace(classes=space.classes | {own: name})
    else:
        name, says = space.classes[other], f"merge {action.name} into {space.classes[other]}"
        kept = {i: own_name for i, own_name in space.classes.items() if i != own}
        after = space if layer.subject == "materials" else LabelSpace(classes=kept)
    edit = Edit(id=edit_id, says=says, classes=(drawn.classes, after))
    for mask in (mask for masks in drawn.masks.values() for mask in masks):
        classes = {i: name if name_key(old) == key else old for i, old in mask.classes.items()}
        if classes != mask.classes:
            edit.masks.append((mask, mask.model_copy(update={"classes": classes})))
    edit.clicks = [(old, old.model_copy(update={"name": name})) for old in drawn.clicks if name_key(old.name) == key]
    return edit


def _require_new_name(layer: MaskLayer, name: str) -> None:
    if layer.subject == "materials":
        raise MvsegError(f"{name!r} is none of DMS's materials. Choose one of those in the list.")
    if means_unlabelled(name) or not name.isprintable():
        raise MvsegError(f"{name!r} cannot name a class. For things that do not matter, add one such as `other`.")
