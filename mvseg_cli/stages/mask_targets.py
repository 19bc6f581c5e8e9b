"""Which view each of the user's masks was drawn on."""

from collections import defaultdict
from dataclasses import dataclass

from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.sources.masks import Mask
from mvseg_cli.stages.mask_layer import view_size
from mvseg_cli.stages.view_names import Match, ViewNames, stems_of, suggested_stem
from mvseg_cli.store.annotations import Picture
from mvseg_cli.store.scene import Scene
from mvseg_cli.support import images
from mvseg_cli.support.errors import MvsegError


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


def find_targets(masks: list[Mask], scenes: list[Scene], settings: LabelsSettings) -> dict[Scene, list[Target]]:
    finders = [_Finder(scene, settings) for scene in scenes]
    targets: dict[Scene, dict[object, Target]] = defaultdict(dict)
    for mask in masks:
        tries = ([(own.scene, target) for own in finders for target in own.find(mask, name)] for name in mask.names)
        found = next(filter(None, tries), [])
        if len(found) != 1:
            problem = f"matches {len(found)} views. Pass --scene, or name" if found else "matches no view. Name"
            example = f"{suggested_stem(scenes[0].name, 0)}.png or {scenes[0].views.sources()[0]}"
            raise MvsegError(
                f"{mask.origin}: {mask.names[-1]!r} {problem} it as its suggested or original image, such as {example}."
            )
        scene, target = found[0]
        other = targets[scene].setdefault((target.picture.view_id, target.in_doubt), target)
        if other is not target:
            raise MvsegError(f"{mask.origin} and {other.mask.origin} both label one view of {scene.name}. Remove one.")
    return {scene: list(own.values()) for scene, own in targets.items()}


class _Finder:
    def __init__(self, scene: Scene, settings: LabelsSettings) -> None:
        self.scene, self._settings = scene, settings
        self._sources = scene.views.sources()
        self._names = ViewNames(scene.name, self._sources)

    def find(self, mask: Mask, name: str) -> list[Target]:
        suggested = self.scene.annotations.suggested
        if stem := next((stem for stem in stems_of(name) if stem in suggested), None):
            return [Target(mask, suggested[stem])]
        return [self._target(mask, match) for match in self._names.find(name)]

    def _target(self, mask: Mask, match: Match) -> Target:
        scene, view = self.scene, match.view
        record, view_id = scene.views_record, scene.manifest.view_ids[view]
        if record.framing.lens and match.is_original:
            raise MvsegError(
                f"{mask.origin} is for the distorted original. Label the images that `mvseg suggest 20` writes."
            )
        reused = scene.annotations.is_reused(self._sources[view] if match.is_original else view)
        return Target(
            mask,
            Picture(view_id=view_id, framing=record.framing, size=view_size(scene, view)),
            self._orientation(view) if match.is_original and scene.posed and self._settings.exif else 1,
            reused and not self._settings.current_names,
            record.original_size if match.is_original else None,
        )

    def _orientation(self, view: int) -> int:
        """A scan's frames are stored as the sensor saw them, whatever way a viewer turns them."""
        file = self.scene.views.picture_file(view)
        return images.orientation_of(file, self.scene.name) if file else self.scene.views_record.turned.get(view, 1)
