"""Telling the names of materials from those of object classes. Materials go by DMS's names."""

from collections.abc import Collection

from mvseg_cli.labels.maps import default_map
from mvseg_cli.labels.spaces import LabelSpace, is_placeholder, name_key


def unknown_materials(space: LabelSpace) -> list[str]:
    """The names that are neither DMS's, nor synonyms of them, nor a word for no label."""
    known = default_map(space, "dms").ids
    return [name for i, name in space.classes.items() if i not in known and not is_placeholder(name)]


def are_materials(space: LabelSpace, own_classes: Collection[str], has_material_masks: bool) -> bool:
    """`own_classes` holds the keys of a scene's object classes. A mirror or a rug could be either kind."""
    materials = {space.classes[i]: dms_id for i, dms_id in default_map(space, "dms").ids.items()}
    if unknown_materials(space) or not materials:
        return False
    objects = {name for name in materials if name_key(name) in own_classes}
    if has_material_masks:
        return objects < materials.keys()
    objects |= default_map(space, "ade20k").by_name(space).keys()
    # One name alone may well be a new object class, such as `cardboard`.
    return len(set(materials.values())) > 1 and not objects >= materials.keys()
