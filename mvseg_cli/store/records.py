"""The types of a scene's contents. A new type is a subclass of `Record` that names the class of its files."""

import builtins
import math
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field

from mvseg_cli.geometry.registration import Registration
from mvseg_cli.labels.layers import Role, Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.json_files import Stored
from mvseg_cli.store.pairs import PairsFile, Shards
from mvseg_cli.store.series import Series
from mvseg_cli.store.surface import FeaturesFile, SightingsFile, SurfaceFile
from mvseg_cli.store.views import Layer, PropagatedLayer, Views
from mvseg_cli.support import limits

Digest = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
Files = TypeVar("Files", bound=Series)

VIEWS, PAIRS, SHARDS, SURFACE, FEATURES = "views", "pairs", "shards", "surface", "surface-features"
SIGHTINGS = "surface-sightings"
# Inputs that are annotations, and not contents.
SPLIT = "split"
MASKS: dict[Subject, str] = {"classes": "masks", "materials": "material-masks"}


class Record(Stored):
    """What scene.json says of one thing that a scene holds."""

    TYPES: ClassVar[dict[str, builtins.type["Record"]]] = {}
    # How many variants made with other settings are kept beside the current one.
    KEPT_VARIANTS: ClassVar[int] = 0
    # The fields that `mvseg status` shows.
    SHOWN: ClassVar[tuple[str, ...]] = ()

    type: str
    name: Annotated[str, Field(pattern="^[a-z-]+$")]
    role: Role = "derived"
    fingerprint: Digest
    rows: Annotated[int, Field(ge=0, le=limits.CANDIDATE_PAIRS)]
    # The words of the mvseg command that makes it.
    command: list[str]
    settings: dict[str, Any] = {}
    # The fingerprint of everything it was derived from, by name.
    inputs: dict[str, str] = {}
    complete: bool = False

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        Record.TYPES[cls.model_fields["type"].default] = cls

    def files(self, scene_folder: Path) -> Series:
        raise NotImplementedError

    def is_same_as(self, other: "Record") -> bool:
        return (self.name, self.fingerprint) == (other.name, other.fingerprint)

    def _series(self, kind: builtins.type[Files], scene_folder: Path, folder: str) -> Files:
        return kind(scene_folder / folder, scene_folder / "variants" / self.name, self.fingerprint, self.rows)


class Framing(Stored):
    """What part of the world a view shows, so that a mask can follow it to another size."""

    # The image's left, top, right and bottom edges, as tangents for a rendered view. A photo is only ever stretched.
    edges: tuple[float, float, float, float] = (-1.0, -1.0, 1.0, 1.0)
    # The lens distortion that was removed.
    lens: tuple[float, ...] | None = None
    # The degrees by which a scan's frames were turned clockwise.
    turn: int = 0

    @classmethod
    def of_render(cls, size: tuple[int, int], hfov_degrees: float) -> "Framing":
        right = math.tan(math.radians(hfov_degrees) / 2)
        right, bottom = round(right, 9), round(right * size[1] / size[0], 9)
        return cls(edges=(-right, -bottom, right, bottom))

    @classmethod
    def of_intrinsics(cls, size: tuple[int, int], fx: float, fy: float, cx: float, cy: float) -> "Framing":
        left, top = (-0.5 - cx) / fx, (-0.5 - cy) / fy
        return cls(edges=(left, top, left + size[0] / fx, top + size[1] / fy))


class Storey(Stored):
    floor_y: float
    points: int
    # The least and the greatest x and z of its picture.
    bounds: list[list[float]]


class ViewsRecord(Record):
    SHOWN = ("storeys", "skipped")

    type: str = "views"
    name: str = VIEWS
    role: Role = "truth"
    framing: Framing = Framing()
    # Of a mesh: its up axis, a digest of it in its coordinates, the files that it refers to, and how many grid points
    # were dropped for each reason.
    up: str | None = None
    world: str = ""
    mesh_files: list[str] = []
    # Whether the mesh has something that format 1 drew wrongly, so that those views and these never mix.
    redrawn: bool = False
    storeys: list[Storey] | None = None
    dropped: dict[str, int] = {}
    # Of a scan's colour files, where each view shows the whole of one.
    original_size: tuple[int, int] | None = None
    # Of a scan: how its colour camera differed from its depth camera. None if they were never compared.
    registration: Registration | None = None
    # By view, the EXIF orientation of each picture that has one. Photos were turned by it, and a scan's frames not.
    turned: dict[int, int] = {}
    # Of photos: why some do not go with their masks, and how many were left out in all.
    rejected: dict[str, str] = {}
    skipped: int | None = None
    is_dms: bool = False

    def files(self, scene_folder: Path) -> Views:
        return self._series(Views, scene_folder, self.name)


class LayerRecord(Record):
    """One label image a view."""

    type: str = "layer"
    subject: Subject
    label_space: LabelSpace = LabelSpace()

    def files(self, scene_folder: Path) -> Layer:
        return self._series(Layer, scene_folder, f"layers/{self.name}")


class MasksRecord(LayerRecord):
    """The user's masks, drawn at the views' size."""

    type: str = "masks"
    role: Role = "given"
    subject: Subject = "classes"
    masked_views: list[int]
    # Whether they are painted over the source's labels. In format 1 they hid those of a fully labelled scene.
    over_source: bool = True


class RemappedRecord(LayerRecord):
    SHOWN = ("unmapped_share",)

    type: str = "remapped"
    # The new name of each class that has one.
    names: dict[str, str]
    # The user's table that it was made with, if any.
    own_table: str | None = None
    unmapped_share: float | None = None
    # The classes that are left out, from the largest.
    unmapped: list[str] = []


class SurfaceRecord(Record):
    SHOWN = ("cells", "segments")

    type: str = "surface"
    name: str = SURFACE
    rows: int = 1
    cell_metres: float = 0
    cells: int = 0
    segments: int = 0

    def files(self, scene_folder: Path) -> SurfaceFile:
        return self._series(SurfaceFile, scene_folder, self.name)


class FeaturesRecord(Record):
    """For each of the surface's segments, an encoder's features averaged over views."""

    SHOWN = ("encoder",)

    type: str = "features"
    name: str = FEATURES
    rows: int = 1
    encoder: str

    def files(self, scene_folder: Path) -> FeaturesFile:
        return self._series(FeaturesFile, scene_folder, self.name)


class SightingsRecord(Record):
    """For some training views, the share of each that the surface's segments take."""

    type: str = "sightings"
    name: str = SIGHTINGS
    rows: int = 1

    def files(self, scene_folder: Path) -> SightingsFile:
        return self._series(SightingsFile, scene_folder, self.name)


class Spread(Stored):
    """Propagated labels against true ones, on views that gave none."""

    views: int
    # The share of the truly labelled pixels that got a label, and of those the share that is right.
    coverage: float
    accuracy: float
    miou: float


class PropagatedRecord(LayerRecord):
    KEPT_VARIANTS = 8
    SHOWN = ("pixel_share", "coverage", "accuracy", "miou", "held_out")

    type: str = "propagated"
    subject: Subject = "classes"
    sources: list[int]
    # The views whose clicks were read.
    clicked_views: list[int] = []
    # The share of all the training views' pixels that got a label.
    pixel_share: float | None = None
    # As in `Spread`, on the other training views that have truth.
    coverage: float | None = None
    accuracy: float | None = None
    miou: float | None = None
    held_out: Spread | None = None

    def files(self, scene_folder: Path) -> PropagatedLayer:
        return self._series(PropagatedLayer, scene_folder, f"layers/{self.name}")


class PairsRecord(Record):
    SHOWN = ("candidates", "selected")

    type: str = "pairs"
    name: str = PAIRS
    rows: int = 1
    # The fingerprint of the scores alone, which another band can reuse.
    scores: str
    paired_views: int = 0
    # How many groups a crowded scene's views were dealt into, or 0.
    groups: int = 0
    candidates: int = 0
    selected: int = 0

    def files(self, scene_folder: Path) -> PairsFile:
        return self._series(PairsFile, scene_folder, "")


class ShardsRecord(Record):
    type: str = "shards"
    name: str = SHARDS

    def files(self, scene_folder: Path) -> Shards:
        return self._series(Shards, scene_folder, self.name)
