"""Telling palette images whose indices are class ids from those whose indices are an accident of saving."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError


def require_shared_palette(masks: Iterable[images.ImageSource]) -> None:
    """Refuse masks in which one colour has one index here and another there, as an image editor saves them."""
    palettes = {path: own for path in masks if isinstance(path, Path) and (own := _palette(path))}
    longest = max(palettes.values(), key=len, default=b"")
    if all(longest.startswith(own) for own in palettes.values()):
        return
    first_use: dict[tuple[int, ...], tuple[set[int], Path]] = {}
    for path in palettes:
        for color, indices in _indices_by_color(path).items():
            earlier, other = first_use.setdefault(color, (indices, path))
            if not indices & earlier:
                raise MvsegError(
                    f"{path} has the colour {color} at index {min(indices)}, and {other.name} has it at "
                    f"{min(earlier)}. Their palettes differ, so their indices are not class ids. Save all the masks "
                    "with one palette, or as grey images of ids."
                )


def _palette(path: Path) -> bytes | None:
    return images.palette_of(path) if path.suffix.lower() in images.MASK_SUFFIXES else None


def _indices_by_color(path: Path) -> dict[tuple[int, ...], set[int]]:
    """Of the colours that the image uses."""
    image = images.decode(path)
    palette = np.resize(np.array(image.getpalette(), int), (256, 3)).tolist()
    used = {tuple(palette[index]) for index in np.unique(np.asarray(image)).tolist()}
    length = len(image.getpalette() or []) // 3
    return {color: {index for index in range(length) if tuple(palette[index]) == color} for color in used}
