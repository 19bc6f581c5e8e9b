"""All the masks in an export, with their classes."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mvseg_cli.labels.class_lists import ClassList, read_class_list
from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.labels.spaces import LabelSpace, name_key
from mvseg_cli.labels.typos import likely_typo
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.missing_lists import if_readable, known_list, numbered_classes
from mvseg_cli.sources.masks.names import is_from_roboflow, is_named_as_mask, stems_of
from mvseg_cli.sources.masks.pictures import picture_masks
from mvseg_cli.sources.masks.places import Export, Files, survey
from mvseg_cli.sources.masks.shape_files import may_hold_shapes, read_shapes
from mvseg_cli.sources.masks.sorting import masks_and_photos
from mvseg_cli.support import images
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in

_FORMS = "images of ids or colours, or the JSON or XML of LabelMe, COCO, CVAT or Label Studio"

# What names the ids in masks that come with no class list.
Unlisted = Callable[[list[Path]], ClassList]


@dataclass
class MaskSet:
    masks: list[Mask]
    photos: Files = field(default_factory=dict)
    # The classes that the lists beside the masks, or --classes, name.
    listed: LabelSpace = field(default_factory=LabelSpace)
    # The list that the first mask of ids or colours goes by.
    class_list: ClassList | None = None

    def space(self) -> LabelSpace:
        """One that has all the masks' classes."""
        space = self.listed
        for own in {id(mask.space): mask.space for mask in self.masks}.values():
            space = space.merged(own) if space.classes else own
        return space

    def named_as_in(self, archive: Path, folder: Path) -> "MaskSet":
        """With origins in the archive that was unpacked to a folder, which will not last."""
        masks = [replace(mask, origin=archive / mask.origin.relative_to(folder)) for mask in self.masks]
        own = self.class_list
        own = own and replace(own, origin=str(own.origin).replace(str(folder), str(archive)))
        return replace(self, masks=masks, class_list=own)

    def require_no_typo(self, masks: list[Mask], known: list[str]) -> None:
        """Two names that stand together in a class list are meant to differ."""
        keys, listed = set(map(name_key, known)), self.listed.ids_by_name()
        distinct = {id(mask.space): mask for mask in masks}.values()
        origins = {name: mask.origin for mask in distinct for name in mask.space.classes.values()}
        # A public list is no typist's.
        new = [name for name in origins if self.listed.name == "own" or name_key(name) not in listed]
        new = [name for name in new if name_key(name) not in keys]
        if pair := likely_typo(new, [*known, *self.listed.classes.values()], listed):
            raise MvsegError(
                f"{origins[pair[0]]} has the class {pair[0]!r}, which looks like a slip for {pair[1]!r}. Correct it, "
                "or if they are two classes, list both in a classes.csv beside the masks (`id,name` a row)."
            )


def read_masks(path: Path, classes: str | Path | None, known: LabelSpace | None, id_offset: int = 0) -> MaskSet:
    """All the masks in a folder or one file. `known` names the ids of images that come with no class list."""
    if not path.exists():
        raise MvsegError(f"{path} does not exist. Name the folder that holds the masks.")
    while not ((export := survey(path)).pictures or export.loose or export.shapes) and len(folders_in(path)) == 1:
        (path,) = folders_in(path)
    found = _read(export, classes, id_offset, lambda files: known_list(export.root, files[0].parent, known))
    if not found.masks:
        colored = f" Its {len(export.loose)} images hold neither ids nor listed colours." if export.loose else ""
        raise MvsegError(f"{path} holds no masks.{colored} Save them as {_FORMS}.")
    return found


def read_scan_masks(folder: Path, classes: str | Path | None, id_offset: int) -> MaskSet:
    """There may be none."""

    def numbered(files: list[Path]) -> ClassList:
        return numbered_classes(folder, SEMANTIC, map(images.read_mask, files))

    return _without_points(_read(_images_first(survey(folder, in_scan=True)), classes, id_offset, numbered))


def read_photo_masks(folder: Path, classes: str | Path | None, id_offset: int) -> MaskSet:
    export = _images_first(survey(folder))
    return _without_points(_read(export, classes, id_offset, lambda files: known_list(folder, files[0].parent, None)))


def _without_points(found: MaskSet) -> MaskSet:
    if count := sum(len(mask.points) for mask in found.masks):
        say(f"Skipped {count:,} points. To count them as clicks, give their files to `mvseg labels DIR` afterwards.")
    return replace(found, masks=[mask for mask in found.masks if not mask.only_points])


def _images_first(export: Export) -> Export:
    """A data set often keeps the shapes that its masks were made from."""
    if export.pictures and (file := next(filter(may_hold_shapes, export.shapes), None)):
        say(f"Reading the masks in {next(iter(export.pictures)).parent}, and not shapes such as {file.name}.")
        return replace(export, shapes={})
    return export


def has_masks(export: Export) -> bool:
    if export.pictures or any(is_named_as_mask(file.name) for file in export.loose):
        return True
    return any(map(may_hold_shapes, export.shapes))


def _read(export: Export, classes: str | Path | None, id_offset: int, unlisted: Unlisted) -> MaskSet:
    strays: Counter[str] = Counter()
    masks = [replace(mask, group=group) for file, group in export.shapes.items() for mask in read_shapes(file, strays)]
    if strays:
        kinds = ", ".join(f"{count} x {kind}" for kind, count in strays.most_common(6))
        say(f"Skipped {strays.total()} of the shapes, as they outline no area: {kinds}.")
    folders = {file.parent for file in export.pictures | export.loose}
    sources = {folder: classes or export.class_file(folder) for folder in folders}
    pictures, photos = masks_and_photos(export, masks, sources)
    found, by_source = MaskSet(masks, photos), defaultdict(list)
    for file in pictures:
        by_source[sources[file.parent]].append(file)
    for source, files in by_source.items():
        class_list = (read_class_list(source) if source else unlisted(files)).shifted(id_offset)
        found.listed = found.listed.merged(class_list.space) if found.class_list else class_list.space
        found.class_list = found.class_list or class_list
        found.masks += [_placed(mask, pictures) for mask in picture_masks(files, class_list)]
    if masks and not pictures:
        beside = read_class_list(classes) if classes else if_readable(export.class_file(masks[0].origin.parent))
        found.listed = beside.space if beside else LabelSpace()
    by_stem = {photo.stem.casefold(): photo for photo in photos if is_from_roboflow(photo.name)}
    found.masks = [_with_photo(mask, by_stem) for mask in found.masks]
    return found


def _placed(mask: Mask, pictures: Files) -> Mask:
    group = pictures[mask.origin]
    if group and mask.origin.name.lower() == "label.png":
        return replace(mask, names=(f"{group[-1]}.png", "img.png"), group=group)
    return replace(mask, names=("/".join([*group[-1:], mask.origin.name]),), group=group)


def _with_photo(mask: Mask, by_stem: dict[str, Path]) -> Mask:
    stems = stems_of(mask.names[-1]) if by_stem else []
    return replace(mask, photo=next((by_stem[stem] for stem in stems if stem in by_stem), None))
