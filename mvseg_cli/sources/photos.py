"""Unposed photos with masks: any folders of them, and DMS."""

import gzip
import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NotRequired
from urllib.parse import urlparse

import numpy as np
from PIL import Image
from typing_extensions import TypedDict

from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.layers import MATERIAL, SEMANTIC
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.mask_sets import has_masks, read_photo_masks
from mvseg_cli.sources.masks.pictures import picture_mask
from mvseg_cli.sources.masks.places import COLOR_FOLDERS, MASK_FOLDERS, survey
from mvseg_cli.sources.photo_masks import match_masks
from mvseg_cli.sources.view_table import read_view_table, split_of_folder
from mvseg_cli.store.manifest import HELD_OUT, Split
from mvseg_cli.store.views import View
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import by_stem, files_in, find
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_text

DMS_HOW_TO_GET = "Get the labels from https://github.com/apple/ml-dms-dataset and the photos from Open Images"
_TURNS = (None, Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_270, Image.Transpose.ROTATE_180)


@dataclass(frozen=True)
class Photo:
    image: Path
    mask: Mask
    split: Split | None
    source: str
    # An original is resized to its mask; any other photo must match it already.
    is_original: bool = False
    # Mean gradient directions in degrees on a 3x3 grid, which DMS records to tell a photo's rotation.
    descriptor: tuple[float, ...] | None = None
    # Whether the mask was drawn on the photo as a viewer turns it by its EXIF tag.
    follows_exif: bool = True


@dataclass
class PhotoSet:
    layer: str
    space: LabelSpace
    # The ids that its class list leaves unlabelled.
    ignored: list[int]
    photos: list[Photo] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)


def is_dms(folder: Path) -> bool:
    described = find(folder, "info.json.gz", "taxonomy.json") or folder.name.lower().startswith("dms")
    return bool(described and find(find(folder, "labels"), "train", "validation", "test"))


def is_photo_set(folder: Path) -> bool:
    if find(folder, *COLOR_FOLDERS) and find(folder, *MASK_FOLDERS, MATERIAL):
        return True
    export = survey(folder) if folder.is_dir() else None
    return bool(export and (export.photos or export.loose) and has_masks(export))


def read_photo_set(folder: Path, classes: str | Path | None, id_offset: int) -> PhotoSet:
    found = read_photo_masks(folder, classes, id_offset)
    found.require_no_typo(found.masks, [])
    space = found.space()
    ignored = found.class_list.ignored if found.class_list else [0]
    photo_set = PhotoSet(MATERIAL if space.name == "dms" else SEMANTIC, space, list(ignored))
    table = find(folder, "views.csv")
    listed, voc_splits = read_view_table(table) if table else {}, _voc_splits(folder)
    masks, unmatched = match_masks(found.photos, found.masks)
    for photo, group in found.photos.items():
        splits = (split_of_folder(folder / name) for name in group)
        source, split = "", next(filter(None, splits), voc_splits.get(photo.stem))
        if photo.stem.isdecimal() and int(photo.stem) in listed:
            source, split = listed[int(photo.stem)]
        if photo in masks and masks[photo].is_prediction:
            # Any photo may come to be held out, and a model that was scored on its own output would be perfect.
            photo_set.skipped.append((str(photo), "its mask is a prediction that nobody has corrected"))
        elif photo in masks:
            source = source or posixpath.join(*group, photo.name)
            photo_set.photos.append(Photo(photo, masks[photo].within(space), split, source))
        else:
            photo_set.skipped.append((str(photo), "it has no mask"))
    photo_set.skipped += [(_mask_name(mask), "its photo is missing") for mask in unmatched]
    return photo_set


def _mask_name(mask: Mask) -> str:
    return str(mask.origin) if mask.content == mask.origin else f"{mask.origin}: {mask.names[-1]}"


def _voc_splits(folder: Path) -> dict[str, Split]:
    """By stem. `trainval` repeats the others, and a held-out list has the last word."""
    files = files_in(find(find(folder, "ImageSets"), "Segmentation"), {".txt"})
    splits = [(file, split) for file in files if (split := split_of_folder(file.with_suffix("")))]
    splits.sort(key=lambda own: own[1] in HELD_OUT)
    return {Path(line.strip()).name: split for file, split in splits for line in read_text(file).split("\n")}


def read_dms(folder: Path, originals: Path | None, id_offset: int = 0) -> PhotoSet:
    class_list = read_class_list("dms").shifted(id_offset)
    photo_set = PhotoSet(MATERIAL, class_list.space, [0])
    records = _dms_records(folder)
    available = by_stem(files_in(originals, images.PHOTO_SUFFIXES))
    if originals and not available:
        raise MvsegError(f"{originals} holds no photos. Name the folder of Open Images originals.")
    for split in ("train", *HELD_OUT):
        prepared = by_stem(files_in(find(find(folder, "images"), split), images.PHOTO_SUFFIXES))
        for stem, mask in by_stem(files_in(find(find(folder, "labels"), split), images.MASK_SUFFIXES)).items():
            names, descriptor = records.get(stem, ([], None))
            photo = prepared.get(stem) or next((available[name] for name in (*names, stem) if name in available), None)
            if photo:
                source, own = f"{split}/{mask.stem}{photo.suffix}", picture_mask(mask, class_list)
                photo_set.photos.append(Photo(photo, own, split, source, stem not in prepared, descriptor))
            else:
                photo_set.skipped.append((str(mask), "its photo is missing"))
    return photo_set


class _OpenImagesEntry(TypedDict, total=False):
    OriginalURL: str
    ImageID: str


class _DmsRecord(TypedDict):
    label_path: str
    openimages_metadata: NotRequired[_OpenImagesEntry]
    # Nine angles, in a row or as a grid.
    rotation_descriptor: NotRequired[list[float] | list[list[float]] | None]


def _dms_records(folder: Path) -> dict[str, tuple[list[str], tuple[float, ...] | None]]:
    """By label stem: the stems that the original may have, and its rotation descriptor. Its paths are never opened."""
    path = find(folder, "info.json.gz")
    if path is None:
        return {}
    with reading(path, "DMS's index", "Download it again, or remove it."), gzip.open(path) as file:
        text = file.read(limits.TEXT_BYTES + 1)
        limits.require_at_most(len(text), limits.TEXT_BYTES, "or more bytes", path, "Download it again.")
        records = {}
        for record in shaped(list[_DmsRecord], json.loads(text)):
            metadata = record.get("openimages_metadata", {})
            names = [Path(urlparse(metadata.get("OriginalURL", "")).path).stem, metadata.get("ImageID", "")]
            angles = record.get("rotation_descriptor")
            descriptor = None if angles is None else tuple(np.array(angles, float).reshape(9).tolist())
            records[Path(record["label_path"]).stem.casefold()] = [name.casefold() for name in names], descriptor
        return records


class Mismatch(MvsegError):
    """A photo that does not go with its mask."""


def load_photo(photo: Photo, layer: str) -> tuple[View, bool]:
    """The view, and whether its photo was turned by its EXIF tag."""
    ids = photo.mask.draw()
    with reading(photo.image, "an image"):
        data = photo.image.read_bytes()
    color, turned = _fitted_to_mask(photo, data, (ids.shape[1], ids.shape[0]))
    return View(photo.source, color, labels={layer: ids}), turned


def _fitted_to_mask(photo: Photo, data: bytes, size: tuple[int, int]) -> tuple[bytes, bool]:
    """The file as it is if it lies as the mask does, or else turned and resized."""
    image = images.decode(data, photo.image)
    stored, kind = images.to_rgb(image), image.format
    turned = images.upright(image, photo.image) if photo.follows_exif else image
    upright = stored if turned is image else images.to_rgb(turned)
    fitting = False
    for candidate in _orientations(stored, upright, photo.descriptor is not None):
        if candidate.size == size or (photo.is_original and images.same_shape(candidate.size, size)):
            fitting = True
            shrinks = candidate.height >= size[1]
            result = candidate.resize(size, Image.Resampling.BOX if shrinks else Image.Resampling.BICUBIC)
            if photo.descriptor is None or _descriptor_matches(result, photo.descriptor):
                if candidate is stored and stored.size == size and kind in ("JPEG", "PNG"):
                    return data, False
                is_jpeg = kind in ("JPEG", "MPO")
                encoded = images.encode(result, "JPEG", quality=95) if is_jpeg else images.encode(result, "PNG")
                return encoded, candidate is upright is not stored
    if fitting:
        raise Mismatch("in no rotation does it match its record")
    raise Mismatch(f"it is {upright.width}x{upright.height} and its mask {size[0]}x{size[1]}")


def _orientations(stored: Image.Image, upright: Image.Image, can_tell: bool) -> Iterator[Image.Image]:
    """As a viewer shows it, then as stored; other turns only if there is a way to tell the right one."""
    yield upright
    for turn in _TURNS if can_tell else _TURNS[:1]:
        yield stored if turn is None else stored.transpose(turn)


def rotation_descriptor(image: Image.Image) -> np.ndarray:
    grey = Image.fromarray(np.asarray(image).mean(2, dtype=np.float32))
    padded = np.pad(np.asarray(grey.resize((90, 90), Image.Resampling.BOX)), 1, "reflect")
    down, right = padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2]
    return np.degrees(np.arctan2(*(slope.reshape(3, 30, 3, 30).mean((1, 3)) for slope in (down, right)))).ravel() % 360


def _descriptor_matches(image: Image.Image, recorded: tuple[float, ...]) -> bool:
    """Most cells within 10 degrees. A cell with almost no gradient may point anywhere after resampling."""
    return bool(np.median(np.abs((rotation_descriptor(image) - recorded + 180) % 360 - 180)) <= 10)
