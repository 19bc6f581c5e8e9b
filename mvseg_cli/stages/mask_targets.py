"""Which view each of the user's masks was drawn on."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.sources.masks.names import NameIndex, stems_of
from mvseg_cli.stages.given import view_size
from mvseg_cli.stages.view_names import Match, suggested_stem, view_names
from mvseg_cli.store.annotations import Picture
from mvseg_cli.store.scene import Scene
from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError

_UNMOVED = 0.99


@dataclass(frozen=True)
class Target:
    mask: Mask
    # What it was drawn on. That view need not be in the scene now.
    picture: Picture
    # The EXIF orientation in which the labelling tool showed the picture.
    orientation: int = 1
    # Whether its name has meant other views too, so that it may have been drawn on one of those.
    in_doubt: bool = False
    # Of the file that the view was stretched from, if the mask is named after that.
    original_size: tuple[int, int] | None = None

    def fits(self, scene: Scene, size: tuple[int, int]) -> bool:
        """Whether a mask of this size shows the whole view."""
        if any(images.same_shape(size, own) for own in (self.picture.size, self.original_size) if own):
            return True
        return self.mask.may_be_stretched(lambda: self._color(scene), self.orientation)

    def likeness(self, scene: Scene) -> float:
        return self.mask.likeness(self._color(scene), self.orientation) if self.mask.photo else 0.0

    def _color(self, scene: Scene) -> np.ndarray:
        """Blank for a view that the scene does not have now."""
        view_ids, view_id = scene.manifest.view_ids, self.picture.view_id
        color = scene.views.color(view_ids.index(view_id)) if view_id in view_ids else np.zeros((1, 1, 3), np.uint8)
        return images.turned(color, self.picture.framing.turn - scene.views_record.framing.turn)


def find_targets(
    masks: list[Mask], scenes: list[Scene], settings: LabelsSettings, all_names: list[str]
) -> dict[Scene, list[Target]]:
    """`all_names` are those of the workspace's scenes, which may look like what a tool puts before a name."""
    finders = [_Finder(scene, settings, [f"{name.casefold()}-" for name in all_names]) for scene in scenes]
    targets: dict[Scene, dict[object, list[Target]]] = defaultdict(dict)
    for mask in masks:
        tries = (
            [(own.scene, target) for own in finders for target in own.find(mask, name, exactly)]
            for name, exactly in itertools.product(mask.names, (True, False))
        )
        found = next(filter(None, tries), [])
        if len(found) != 1:
            problem = f"matches {len(found)} views. Pass --scene, or name" if found else "matches no view. Name"
            example = f"{suggested_stem(scenes[0].name, 0)}.png or {scenes[0].views.sources()[0]}"
            raise MvsegError(
                f"{mask.origin}: {mask.names[-1]!r} {problem} it as its suggested or original image, such as {example}."
            )
        scene, target = found[0]
        # CVAT writes a view's points in another file than its outlines.
        targets[scene].setdefault((target.picture.view_id, target.in_doubt, mask.only_points), []).append(target)
    return {scene: [_only_one(scene, copies) for copies in own.values()] for scene, own in targets.items()}


def _only_one(scene: Scene, copies: list[Target]) -> Target:
    """Of Roboflow's augmented copies, one that still lies as the view does."""
    if len(copies) == 1:
        return copies[0]
    best, (first, second, *_) = max(copies, key=lambda own: own.likeness(scene)), (own.mask for own in copies)
    if all(own.mask.photo for own in copies) and best.likeness(scene) > _UNMOVED:
        return best
    cure = "Export them without augmentation" if first.photo else "Remove one"
    raise MvsegError(f"{second.origin} and {first.origin} both label one view of {scene.name}. {cure}.")


class _Finder:
    def __init__(self, scene: Scene, settings: LabelsSettings, kept_prefixes: list[str]) -> None:
        self.scene, self._settings, self._kept_prefixes = scene, settings, kept_prefixes
        self._suggested = NameIndex[Picture]()
        for stem, picture in scene.annotations.suggested.items():
            self._suggested.add(picture, [stem])
        self._sources = scene.views.sources()
        self._names = view_names(scene.name, self._sources)

    def find(self, mask: Mask, name: str, exactly: bool) -> list[Target]:
        stems = stems_of(name, self._kept_prefixes)
        if pictures := next(self._suggested.exact(stems) if exactly else self._suggested.loose(stems), None):
            return [Target(mask, picture) for picture in pictures]
        matches = next(self._names.exact(stems) if exactly else self._names.loose(stems), [])
        return [self._target(mask, match) for match in matches]

    def _target(self, mask: Mask, match: Match) -> Target:
        scene, view = self.scene, match.view
        record, view_id = scene.views_record, scene.manifest.view_ids[view]
        if record.framing.lens and match.is_original:
            raise MvsegError(
                f"{mask.origin} is for the distorted original. Label the images that `mvseg suggest 20` writes."
            )
        reused = scene.annotations.is_reused(self._sources[view] if match.is_original else view)
        # An original lies as the sensor saw it.
        framing = record.framing.model_copy(update={"turn": 0}) if match.is_original else record.framing
        size = images.turned_size(view_size(scene.views, scene.manifest.size, view), record.framing.turn - framing.turn)
        return Target(
            mask,
            Picture(view_id=view_id, framing=framing, size=size),
            self._orientation(view) if match.is_original and scene.posed and self._settings.exif else 1,
            reused and not self._settings.current_names,
            record.original_size if match.is_original else None,
        )

    def _orientation(self, view: int) -> int:
        """A scan's frames are stored as the sensor saw them, whatever way a viewer turns them."""
        file = self.scene.views.picture_file(view)
        return images.orientation_of(file, self.scene.name) if file else self.scene.views_record.turned.get(view, 1)
