"""Reading a scene."""

import functools

import numpy as np

from mvseg_cli.geometry.surface import Surface
from mvseg_cli.labels.layers import DRAWN, Role, Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.annotations import Click, StoredMask
from mvseg_cli.store.manifest import HELD_OUT, Split
from mvseg_cli.store.pairs import Pairs, Shards
from mvseg_cli.store.records import (
    PAIRS,
    SHARDS,
    SURFACE,
    VIEWS,
    LayerRecord,
    PairsRecord,
    Record,
    ShardsRecord,
    SurfaceRecord,
    ViewsRecord,
)
from mvseg_cli.store.scene_folder import SceneFolder
from mvseg_cli.store.views import Cameras, Layer, Views
from mvseg_cli.support.errors import MvsegError

SKIPPED_PHOTOS = "skipped.csv"


def storey_picture(storey: int) -> str:
    return f"storey-{storey + 1}.png"


def map_table(layer: str) -> str:
    """Where remap leaves the table that it used."""
    return f"{layer}-map.csv"


class Scene(SceneFolder):
    """A scene in a workspace: `views`, `cameras`, `layer(name)`, `pairs()` and `shards`."""

    def __len__(self) -> int:
        return self.views_record.rows

    @property
    def views_record(self) -> ViewsRecord:
        return self.manifest.views_record

    @property
    def posed(self) -> bool:
        return self.manifest.size is not None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of a posed scene's views."""
        if self.manifest.size is None:
            raise MvsegError(f"{self.name} is a set of unposed photos. This needs a rendered or scanned scene.")
        return self.manifest.size

    @property
    def views(self) -> Views:
        return self.current(VIEWS, ViewsRecord).files(self.folder)

    @functools.cached_property
    def cameras(self) -> Cameras:
        return self.views.cameras()

    @property
    def shards(self) -> Shards:
        return self.current(SHARDS, ShardsRecord).files(self.folder)

    def pairs(self) -> Pairs:
        return self.current(PAIRS, PairsRecord).files(self.folder).read()

    def surface(self) -> Surface:
        return self.current(SURFACE, SurfaceRecord).files(self.folder).read()

    def layer(self, name: str) -> Layer:
        return self.current(name, LayerRecord).files(self.folder)

    def space(self, layer: str) -> LabelSpace:
        return (self.record(layer, LayerRecord) or self.current(layer, LayerRecord)).label_space

    def from_source(self) -> list[Record]:
        """The views, and the layers that were made with them."""
        return [record for record in self.contents.values() if record.command == self.views_record.command]

    def layers(self) -> list[LayerRecord]:
        """Those that are up to date."""
        return [record for name, record in self.contents.items() if isinstance(record, LayerRecord) and self.has(name)]

    def labels_of(self, subject: Subject, *roles: Role) -> list[LayerRecord]:
        """The layers of a subject with these roles, in their order. By default the user's, then the source's."""
        own = [r for r in self.contents.values() if isinstance(r, LayerRecord) and r.subject == subject]
        return [record for role in roles or ("given", "truth") for record in own if record.role == role]

    def labels(self, subject: Subject) -> LayerRecord | None:
        """The layer to learn a subject from."""
        return next(iter(self.labels_of(subject)), None)

    def masks(self, subject: Subject = "classes") -> dict[int, list[StoredMask]]:
        """By view, the user's masks from the lowest up. Those whose views are away wait in the annotations."""
        masks, lens = self.annotations.drawn(subject).masks, self.views_record.framing.lens
        found = {view: masks[view_id] for view, view_id in enumerate(self.manifest.view_ids) if view_id in masks}
        fitting = {view: [mask for mask in own if mask.framing.lens == lens] for view, own in found.items()}
        return {view: own for view, own in fitting.items() if own}

    def clicks(self, subject: Subject = "classes") -> dict[int, list[Click]]:
        """By view, those that count: the ones on training views."""
        clicks, lens = self.annotations.drawn(subject).clicks, self.views_record.framing.lens
        if not (clicks and self.posed):
            return {}
        training = {self.manifest.view_ids[view]: view for view in self.split("train").tolist()}
        found: dict[int, list[Click]] = {}
        for click in clicks:
            if click.view_id in training and click.framing.lens == lens:
                found.setdefault(training[click.view_id], []).append(click)
        return found

    def is_annotated(self, subject: Subject = "classes") -> bool:
        """Whether the user has masks or clicks that count."""
        return bool(self.masks(subject) or self.clicks(subject))

    def click_count(self) -> int:
        return sum(len(own) for subject in DRAWN for own in self.clicks(subject).values())

    def mask_counts(self) -> tuple[int, int]:
        """Over all subjects, the views with masks, and the masks that wait for a view."""
        in_use = sum(len(self.masks(subject)) for subject in DRAWN)
        return in_use, sum(len(self.annotations.drawn(subject).masks) for subject in DRAWN) - in_use

    def split(self, split: Split) -> np.ndarray:
        """The indices of a split's views."""
        return self.manifest.split(split)

    def held_out(self) -> list[int]:
        return sorted(view for split in HELD_OUT for view in self.manifest.held_out.get(split, []))

    def split_names(self) -> list[Split]:
        return self.manifest.split_names()
