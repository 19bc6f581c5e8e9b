"""Masks that are images: of ids, or of colours that their class list names."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.labels.class_lists import ClassList, Color
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.palettes import require_shared_palette
from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError

COLOR_MODES = ("RGB", "RGBA")
# Black, and VOC's outline.
_VOID_COLORS = ((0, 0, 0), (224, 224, 192))


def picture_masks(files: Sequence[Path], class_list: ClassList) -> list[Mask]:
    require_shared_palette(file for file in files if not _has_listed_palette(file, class_list))
    is_binary = _are_black_and_white(files, class_list)
    return [picture_mask(file, class_list, is_binary) for file in files]


def picture_mask(file: Path, class_list: ClassList, is_binary: bool = False) -> Mask:
    draw = partial(_read_binary if is_binary else _read, file, class_list)
    return Mask(file, (file.name,), class_list.space, draw, file)


def looks_like_mask(file: Path, class_list: ClassList | None) -> bool:
    """Whether an image that could be a photo is flat, and made of ids or colours that the list knows."""
    pixels = np.asarray(images.decode(file).convert("RGB"))
    if np.count_nonzero(pixels[:, 1:] != pixels[:, :-1]) > 0.3 * pixels.size + 50:
        return False
    colors, _, counts = _colors_in(pixels)
    if all(len(set(color)) == 1 for color in colors):
        known = [not class_list or class_list.stored_id(color[0]) is not None for color in colors]
        if counts[known].sum() > counts.sum() / 2:
            return True
    listed = set(class_list.colors.values()) if class_list else set()
    drawn = {color: count for color, count in zip(colors, counts, strict=True) if color not in _VOID_COLORS}
    return sum(count for color, count in drawn.items() if color in listed) > 0.9 * sum(drawn.values())


def _read(file: Path, class_list: ClassList) -> np.ndarray:
    if images.size_and_mode(file)[1] not in COLOR_MODES and not _has_listed_palette(file, class_list):
        return class_list.check(images.read_mask(file), file)
    pixels = np.asarray(images.decode(file).convert("RGBA"))
    colors, places, _ = _colors_in(pixels[..., :3] * (pixels[..., 3:] > 0))
    ids_by_color = _ids_by_color(class_list)
    unlisted = [color for color in colors if color not in ids_by_color]
    if all(len(set(color)) == 1 for color in colors):
        are_ids = all(class_list.stored_id(color[0]) is not None for color in colors)
        if unlisted or not class_list.colors or (class_list.implied and are_ids):
            return class_list.check(np.array(colors, np.uint16)[places, 0], file)
    if unlisted or not class_list.colors:
        raise MvsegError(
            f"{file} holds colours, such as {(unlisted or colors)[-1]}, that {class_list.origin} does not name. "
            "Give each class its colour there, in the columns r, g and b, or save the masks as images of ids."
        )
    if shared := [color for color in colors if len(ids_by_color[color]) > 1]:
        raise MvsegError(
            f"{file} has the colour {shared[0]}, which {class_list.origin} gives to two classes. Recolour one."
        )
    return np.array([min(ids_by_color[color]) for color in colors], np.uint16)[places]


def _colors_in(pixels: np.ndarray) -> tuple[list[Color], np.ndarray, np.ndarray]:
    """An image's colours, each pixel's place among them, and their counts."""
    packed, places, counts = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1]), return_inverse=True, return_counts=True)
    return [tuple(value.to_bytes(3)) for value in packed.tolist()], places.reshape(pixels.shape[:2]), counts


def _ids_by_color(class_list: ClassList) -> dict[Color, set[int]]:
    """The ids to store."""
    found, unshifted = defaultdict(set), class_list.shifted(0)
    for listed, color in class_list.colors.items():
        found[color].add(unshifted.stored_id(listed) or 0)
    return {color: {0} for color in _VOID_COLORS} | found


def _has_listed_palette(file: Path, class_list: ClassList) -> bool:
    """Whether it is a palette image whose colours the list names, so that its indices do not matter."""
    if class_list.implied or not class_list.colors or not images.palette_of(file):
        return False
    used = images.decode(file).convert("RGB").getcolors(256) or []
    return {color for _, color in used} <= _ids_by_color(class_list).keys()


def _are_black_and_white(files: Sequence[Path], class_list: ClassList) -> bool:
    """Whether all hold only 0 and 255, which then is no void but the one thing that was drawn."""
    if class_list.stored_id(255) or 255 in class_list.ignored or not class_list.space.classes:
        return False
    if not class_list.implied and (255, 255, 255) in class_list.colors.values():
        return False
    found: set[int] = set()
    for file in files:
        pixels = np.asarray(images.decode(file))
        found.update(np.unique(pixels[..., :3] if pixels.ndim == 3 else pixels).tolist())
        if not found <= {0, 255} or (pixels.ndim == 3 and np.ptp(pixels[..., :3], axis=2).any()):
            return False
    if 255 in found and len(class_list.space.classes.keys() - {class_list.id_of_zero}) != 1:
        raise MvsegError(
            f"The masks in {files[0].parent} hold only 0 and 255, which {class_list.origin} lacks. Add it."
        )
    return 255 in found


def _read_binary(file: Path, class_list: ClassList) -> np.ndarray:
    (drawn,) = class_list.space.classes.keys() - {class_list.id_of_zero}
    return np.where(images.read_mask(file), drawn, class_list.id_of_zero).astype(np.uint16)
