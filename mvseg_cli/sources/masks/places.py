"""Where labelling tools put their photos, masks, shapes and class lists."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mvseg_cli.labels.layers import MATERIAL, SEMANTIC
from mvseg_cli.sources.masks.mask import Group
from mvseg_cli.sources.view_table import split_of_folder
from mvseg_cli.support.files import files_in, find, folders_in
from mvseg_cli.support.images import MASK_SUFFIXES, PHOTO_SUFFIXES

COLOR_FOLDERS = ("rgb", "color", "colour", "images", "image", "JPEGImages")
MASK_FOLDERS = (
    *(SEMANTIC, "labels", "label", "masks", "annotations", "label-filt"),
    *("SegmentationClass", "SegmentationClassPNG"),
)
# In a scan, these hold other things than classes.
_MORE_MASK_FOLDERS = ("mask", MATERIAL)
CLASS_FILES = (
    *("classes.csv", "classes.txt", "class_names.txt", "labels.txt", "labels.csv", "classes.tsv", "label_names.txt"),
    *("labelmap.txt", "labelmap.csv", "_classes.csv", "label_colors.txt", "class_dict.csv"),
)
SHAPE_SUFFIXES = frozenset({".json", ".xml"})
_DEPTH = 3

Files = dict[Path, Group]


@dataclass
class Export:
    """The files of a folder that a tool wrote, before any is opened."""

    root: Path
    photos: Files = field(default_factory=dict)
    # The images in a folder for masks, and those that lie anywhere else and may be masks or photos.
    pictures: Files = field(default_factory=dict)
    loose: Files = field(default_factory=dict)
    shapes: Files = field(default_factory=dict)

    def class_file(self, folder: Path) -> Path | None:
        """The nearest. Somebody may have named just the folder of masks."""
        is_for_masks = self.root.name.casefold() in map(str.casefold, MASK_FOLDERS)
        top = self.root.parent if is_for_masks else self.root
        folders = [own for own in (folder, *folder.parents) if own.is_relative_to(top)]
        return next(filter(None, (find(own, *CLASS_FILES) for own in folders)), None)


def survey(path: Path, in_scan: bool = False) -> Export:
    """A scan's other images and folders are no masks."""
    if path.is_file():
        own: Files = {path: ()}
        return (
            Export(path.parent, pictures=own)
            if path.suffix.lower() in MASK_SUFFIXES
            else Export(path.parent, shapes=own)
        )
    export = Export(path)
    _add(export, path, (), in_scan)
    return export


def _add(export: Export, folder: Path, group: Group, in_scan: bool) -> None:
    names = MASK_FOLDERS if in_scan else (*MASK_FOLDERS, *_MORE_MASK_FOLDERS)
    colors, mask_folders = find(folder, *COLOR_FOLDERS), [own for name in names if (own := find(folder, name))]
    pictures = next(filter(None, (_under(own, group, MASK_SUFFIXES) for own in mask_folders)), {})
    if in_scan and group in pictures.values():
        pictures = {file: own for file, own in pictures.items() if own == group}
    export.pictures |= pictures
    export.photos |= _under(colors, group, PHOTO_SUFFIXES)
    export.shapes |= dict.fromkeys(files_in(folder, SHAPE_SUFFIXES), group)
    for own in (colors, *mask_folders):
        export.shapes |= _under(own, group, SHAPE_SUFFIXES)
    if in_scan:
        return
    for file in files_in(folder, PHOTO_SUFFIXES):
        if not pictures and file.suffix.lower() in MASK_SUFFIXES:
            export.loose[file] = group
        elif not colors:
            export.photos[file] = group
    for child in folders_in(folder) if len(group) < _DEPTH else []:
        if child == colors or child in mask_folders:
            continue
        # LabelMe exports each image as a folder, NAME_json.
        if label := find(child, "label_names.txt") and find(child, "label.png"):
            export.pictures[label] = (*group, child.name)
            export.photos |= {photo: (*group, child.name) for photo in [find(child, "img.png")] if photo}
        elif is_subset(child):
            _add(export, child, (*group, child.name), in_scan)


def is_subset(folder: Path) -> bool:
    """Named for a split and nothing else. `old_test_masks` is somebody's attic."""
    is_plain = re.fullmatch(r"[a-z]+[-_ ]?(set|data|split|[0-9]*)", folder.name.casefold())
    return bool(is_plain and split_of_folder(folder))


def _under(folder: Path | None, group: Group, suffixes: Collection[str], depth: int = _DEPTH) -> Files:
    found = dict.fromkeys(files_in(folder, suffixes), group)
    for child in folders_in(folder) if depth else []:
        found |= _under(child, (*group, child.name), suffixes, depth - 1)
    return found
