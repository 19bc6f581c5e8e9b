"""Telling masks from the photos that lie beside them."""

import re
from pathlib import Path

from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.missing_lists import if_readable
from mvseg_cli.sources.masks.names import is_named_as_mask, stems_of
from mvseg_cli.sources.masks.pictures import COLOR_MODES, looks_like_mask
from mvseg_cli.sources.masks.places import Export, Files
from mvseg_cli.support import images
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError


def masks_and_photos(export: Export, masks: list[Mask], sources: dict[Path, str | Path | None]) -> tuple[Files, Files]:
    """The images that are masks, and those that are photos. An image that another file is named after is a photo."""
    candidates = export.pictures | export.loose
    if file := next((file for file in candidates if re.match(r"task-\d+-annotation-", file.name)), None):
        raise MvsegError(f"{file} does not say which image it is for. Export from Label Studio as JSON instead.")
    named = {stem for mask in masks for name in mask.names for stem in stems_of(name)[2:]}
    named |= {stem for file in candidates if is_named_as_mask(file.name) for stem in stems_of(file.name)[3:]}
    modes = {file: images.size_and_mode(file)[1] for file in candidates}
    lists = {source: if_readable(source) for source in set(sources.values())}
    all_in_color = all(modes[file] in COLOR_MODES for file in export.pictures)

    def is_mask(file: Path) -> bool:
        is_named_after = file.stem.casefold() in named
        if modes[file] not in COLOR_MODES:
            return not is_named_after or looks_like_mask(file, None)
        if is_named_after or is_named_as_mask(file.name):
            return not is_named_after
        if file in export.pictures:
            return all_in_color or looks_like_mask(file, None) or looks_like_mask(file, lists[sources[file.parent]])
        return looks_like_mask(file, lists[sources[file.parent]])

    pictures = {file: group for file, group in candidates.items() if is_mask(file)}
    others = {file: group for file, group in candidates.items() if file not in pictures}
    if (masks or pictures) and (unsure := [file for file in others if file.stem.casefold() not in named]):
        say(f"Taking the {len(unsure)} colour images in {unsure[0].parent} for photos, and not for masks.")
    return pictures, export.photos | others
