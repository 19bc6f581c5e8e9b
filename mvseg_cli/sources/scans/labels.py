"""Giving a scan's frames their masks: the format's own, and those from a labelling tool."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.labels.class_lists import ClassList, read_class_list
from mvseg_cli.labels.layers import REMAPPINGS, SEMANTIC, SOURCE_LAYERS
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.mask_sets import read_scan_masks
from mvseg_cli.sources.masks.missing_lists import numbered_classes
from mvseg_cli.sources.masks.names import NameIndex, stems_of
from mvseg_cli.sources.masks.palettes import require_shared_palette
from mvseg_cli.sources.scans.scan import Frame, Scan, match_files
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import natural_key


def add_masks(scan: Scan, folder: Path, classes: str | Path | None, id_offset: int) -> dict[str, LabelSpace]:
    """Returns each layer's classes."""
    spaces = {}
    if scan.mask_folder and (found := read_scan_masks(scan.mask_folder, classes, id_offset)).masks:
        found.require_no_typo(found.masks, [])
        spaces[SEMANTIC] = found.space()
        for frame, mask in _matched(scan.frames, found.masks):
            frame.masks[SEMANTIC] = mask.within(spaces[SEMANTIC])
    for layer, class_list in scan.class_lists.items():
        frames = [frame for frame in scan.frames if layer in frame.labels]
        require_shared_palette(frame.labels[layer] for frame in frames)
        if layer == SEMANTIC:
            class_list = (read_class_list(classes) if classes else class_list).shifted(id_offset)
        if not class_list.space.classes and SOURCE_LAYERS[layer].subject in REMAPPINGS:
            class_list = numbered_classes(folder, layer, (scan.read_labels(frame.labels[layer]) for frame in frames))
        spaces[layer] = class_list.space
        for frame in frames:
            source = frame.labels[layer]
            draw = partial(_read, scan.read_labels, source, class_list)
            frame.masks[layer] = Mask(Path(str(source)), (str(source),), class_list.space, draw, source)
    return spaces


def _read(read: Callable[[Any], np.ndarray], source: object, class_list: ClassList) -> np.ndarray:
    return class_list.check(read(source), source)


def _matched(frames: list[Frame], masks: list[Mask]) -> list[tuple[Frame, Mask]]:
    """Each mask stands as a file of its image's name, less what tools have added."""
    colors = [Path(str(frame.color)) for frame in frames]
    index = NameIndex[str]()
    for color in colors:
        index.add(color.stem, [color.stem.casefold()])
    by_file: dict[Path, Mask] = {}
    for mask in masks:
        stems = [stem for name in mask.names for stem in stems_of(name)]
        stem, *others = next(index.matches(stems), stems_of(mask.names[0])[-1:])
        if set(others) - {stem}:
            raise MvsegError(f"{mask.origin} could be for {stem} or {others[-1]}. Name it as its image is named.")
        other = by_file.setdefault(masks[0].origin.parent / f"{stem}.png", mask)
        if other is not mask:
            raise MvsegError(f"{mask.origin} and {other.origin} both label {stem}. Remove one.")
    files = match_files(colors, sorted(by_file, key=natural_key), complete=False)
    return [(frame, by_file[file]) for frame, file in zip(frames, files, strict=True) if file]
