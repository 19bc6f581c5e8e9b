"""What people made for a scene: masks, clicks, the split and class maps. Nothing rebuilds or deletes it."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from isal import isal_zlib
from pydantic import Field

from mvseg_cli.labels.layers import Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.data import DEFAULT_HOLDOUT
from mvseg_cli.store.json_files import Stored
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.records import Framing
from mvseg_cli.support import images
from mvseg_cli.support.files import checksum, write_atomically
from mvseg_cli.support.fingerprint import digest, fingerprint


class StoredFile(Stored):
    """A file in the annotations' folder. It is named by its content, so it is never replaced with another."""

    name: Annotated[str, Field(pattern=r"^(masks|maps)/[0-9a-f-]+\.(png|csv)$")]
    crc32: int
    # The user's file that it came from.
    origin: str

    def fault(self, folder: Path) -> str | None:
        if not (folder / self.name).exists():
            return "missing"
        return None if checksum(folder / self.name) == self.crc32 else "corrupt"

    def write(self, folder: Path, data: bytes) -> None:
        if self.fault(folder):
            write_atomically(folder / self.name, data)


class StoredMask(StoredFile):
    """An id image, at the size that it was drawn at."""

    view_id: str
    # The names of the ids in it.
    classes: dict[int, str]
    framing: Framing
    # The id of the edit that made it, if it is from the page.
    edit: str = ""
    # Whether it clears the masks under it, wherever it is not 0.
    erases: bool = False

    def is_drawn_as(self, other: "StoredMask") -> bool:
        """Whether both have the same pixels, and came from files of one name."""
        return (self.name[-12:], Path(self.origin).name) == (other.name[-12:], Path(other.origin).name)


class Click(Stored):
    """A class for the surface under a point of a view."""

    view_id: str
    framing: Framing
    # Shares of the view's width and height.
    x: float
    y: float
    name: str
    # Of two clicks on one segment, the one with the higher number counts.
    number: int
    # Whether it is only for its spot, as it lies on an odd part of a segment that has another class.
    is_local: bool = False
    # As for a mask.
    origin: str = ""
    edit: str = ""

    def says_as(self, other: "Click") -> bool:
        return (self.view_id, self.x, self.y, self.name) == (other.view_id, other.x, other.y, other.name)


class Edit(Stored):
    """One action on the page, as pairs of what was there before and after it."""

    id: str
    says: str
    view_id: str | None = None
    masks: list[tuple[StoredMask | None, StoredMask | None]] = []
    clicks: list[tuple[Click | None, Click | None]] = []
    classes: tuple[LabelSpace, LabelSpace] | None = None


class StoredTable(StoredFile):
    # A digest of the user's file as it was, to tell when they have edited it. None where that is not known.
    origin_digest: str | None = None


class Picture(Stored):
    """A view as somebody saw it to label it."""

    view_id: str
    framing: Framing
    size: tuple[int, int]

    def shows_as(self, other: "Picture") -> bool:
        same_shape = self.size[0] * other.size[1] == self.size[1] * other.size[0]
        return same_shape and (self.view_id, self.framing) == (other.view_id, other.framing)


class Masks(Stored):
    """Those of one subject."""

    classes: LabelSpace = LabelSpace()
    # Each view's, with later ones painted over earlier.
    masks: dict[str, list[StoredMask]] = {}
    # Masks that no longer count.
    earlier_masks: list[StoredMask] = []
    # In order of number.
    clicks: list[Click] = []
    # What the page can undo and redo, with the next one last.
    done: list[Edit] = []
    undone: list[Edit] = []

    def add_mask(self, mask: StoredMask) -> None:
        """One that counts already stays where it is, so that giving it again cannot undo a later correction."""
        own = self.masks.setdefault(mask.view_id, [])
        names = [None if other.edit else other.name for other in own]
        if mask.name in names:
            own[names.index(mask.name)] = mask
        else:
            own.append(mask)

    def next_number(self) -> int:
        return self.clicks[-1].number + 1 if self.clicks else 0

    def forget_edits(self) -> None:
        """After a change from outside the page, undoing an older one could take away a class that is in use."""
        self.done, self.undone = [], []

    def retire_mask(self, mask: StoredMask) -> None:
        self.masks[mask.view_id].remove(mask)
        if not self.masks[mask.view_id]:
            del self.masks[mask.view_id]
        self.earlier_masks.append(mask)

    def retire_masks(self, view_ids: Iterable[str], but: Collection[str] = ()) -> None:
        for mask in [mask for view_id in dict.fromkeys(view_ids) for mask in self.masks.get(view_id, [])]:
            if mask.name not in but:
                self.retire_mask(mask)

    def masks_fingerprint(self) -> str:
        masks = {view_id: list(map(drawing_of, own)) for view_id, own in self.masks.items()}
        return fingerprint(masks, self.classes, *self.clicks)


class Annotations(Masks):
    """The index of the annotations' folder. Views go by their identities, and need not be in the scene now.

    Its own masks are those of object classes.
    """

    # Of every view that the scene has ever had.
    splits: dict[str, Split] = {}
    # The share of new views to hold out. None after a split file, as views that it does not list are for training.
    holdout: float | None = DEFAULT_HOLDOUT
    # What the source itself said of each view, to tell when it changes its mind. None where that is not known.
    source_splits: dict[str, Split] | None = {}
    # The identities that views of a migrated scene would get today, and those that they have.
    aliases: dict[str, str] = {}

    # The view that has had each index and each original name, or "" where several have.
    name_holders: dict[str, str] = {}
    # By their names without the extension, the images that `suggest` has handed out.
    suggested: dict[str, Picture] = {}

    materials: Masks = Masks()
    class_maps: dict[Subject, StoredTable] = {}

    def note_names(self, view_ids: Sequence[str], sources: Sequence[str]) -> None:
        for view, view_id in enumerate(view_ids):
            for name in (f"#{view}", *sources[view : view + 1]):
                if self.name_holders.setdefault(name, view_id) != view_id:
                    self.name_holders[name] = ""

    def is_reused(self, source_or_index: str | int) -> bool:
        return (
            self.name_holders.get(f"#{source_or_index}" if isinstance(source_or_index, int) else source_or_index) == ""
        )

    def drawn(self, subject: Subject) -> Masks:
        return self.materials if subject == "materials" else self


def drawing_of(mask: StoredMask) -> object:
    """All that its pixels depend on."""
    return mask.name, mask.framing, mask.classes, mask.erases


def encode_mask(
    view_id: str, ids: np.ndarray, space: LabelSpace, framing: Framing, origin: object
) -> tuple[StoredMask, bytes]:
    """The entry for the index, and the file's content."""
    present = np.flatnonzero(np.bincount(ids.ravel())).tolist()
    classes = {class_id: space.classes[class_id] for class_id in present if class_id in space.classes}
    name = f"masks/{view_id}-{fingerprint(ids, ids.shape, classes)[:8]}.png"
    data = images.encode_png(ids)
    crc = isal_zlib.crc32(data)
    return StoredMask(name=name, crc32=crc, origin=str(origin), view_id=view_id, classes=classes, framing=framing), data


def encode_class_map(data: bytes, origin: object, origin_digest: str | None) -> StoredTable:
    name, crc = f"maps/{digest(data)}.csv", isal_zlib.crc32(data)
    return StoredTable(name=name, crc32=crc, origin=str(origin), origin_digest=origin_digest)
