"""Which of an export's photos each of its masks is for."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

from mvseg_cli.sources.masks.mask import Group, Mask
from mvseg_cli.sources.masks.names import NameIndex, stems_of
from mvseg_cli.sources.masks.places import Files
from mvseg_cli.sources.scans.scan import numbered_apart
from mvseg_cli.sources.view_table import split_of_folder
from mvseg_cli.support.errors import MvsegError


def match_masks(photos: Files, masks: list[Mask]) -> tuple[dict[Path, Mask], list[Mask]]:
    """Each photo's mask, and the masks that have no photo."""
    matched, unmatched = _by_order(photos, masks), []
    ordered = set(map(id, matched.values()))
    index = NameIndex[Path]()
    for photo in photos:
        index.add(photo, [photo.stem.casefold()])
    for mask in (mask for mask in masks if id(mask) not in ordered):
        stems = [stem for name in mask.names for stem in stems_of(name)[1:]]
        tries = (_in_its_folder(mask, candidates, photos) for candidates in index.matches(stems))
        found = next(filter(None, tries), [])
        if len(found) > 1:
            raise MvsegError(
                f"{mask.origin} could be for {found[0]} or {found[1]}, which have the same name. Remove one."
            )
        if not found:
            unmatched.append(mask)
        elif (other := matched.setdefault(found[0], mask)) is not mask:
            raise MvsegError(f"{mask.origin} and {other.origin} both label {found[0]}. Remove one.")
    return matched, unmatched


def _by_order(photos: Files, masks: list[Mask]) -> dict[Path, Mask]:
    """In folders where the photos count from 1 and the masks from 0, or the other way round."""
    groups: dict[Group, tuple[list[Path], list[Mask]]] = defaultdict(lambda: ([], []))
    for photo, group in photos.items():
        groups[_folded(group)][0].append(photo)
    for mask in (mask for mask in masks if mask.content == mask.origin):
        groups[_folded(mask.group)][1].append(mask)
    apart = [own for own in groups.values() if numbered_apart(own[0], [mask.origin for mask in own[1]])]
    return {photo: mask for own in apart for photo, mask in zip(*own, strict=True)}


def _folded(group: Group) -> Group:
    return tuple(map(str.casefold, group))


def _in_its_folder(mask: Mask, candidates: list[Path], photos: Files) -> list[Path]:
    """train/1.png is never test/1.jpg's mask. Where the mask lies in no such folder, its file may name one."""
    folders = {photo: _folded(photos[photo]) for photo in candidates}
    if mask.group:
        return [photo for photo in candidates if folders[photo][: len(mask.group)] == _folded(mask.group)]
    named = PurePosixPath(mask.names[-1].casefold().replace("\\", "/")).parent.name
    # As in instances_train.json. A file that is named after its photo says nothing of a split.
    is_for_one = candidates[0].stem.casefold() in stems_of(mask.origin.name)
    subset = "" if is_for_one else mask.origin.stem.casefold().rpartition("_")[2]
    for wanted in ((named,), (subset,), ()):
        if found := [photo for photo in candidates if folders[photo][-1:] == wanted]:
            return found
    split = split_of_folder(Path(subset))
    return [photo for photo in candidates if not split or split_of_folder(photo.parent) in (None, split)]
