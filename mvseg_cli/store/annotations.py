"""What people made for a scene: masks, the split and class maps. Nothing can rebuild it, so nothing deletes it."""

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


class Annotations(Stored):
    """The index of the annotations' folder. Views go by their identities, and need not be in the scene now."""

    # Of every view that the scene has ever had.
    splits: dict[str, Split] = {}
    # The share of new views to hold out. None after a split file, as views that it does not list are for training.
    holdout: float | None = DEFAULT_HOLDOUT
    # What the source itself said of each view, to tell when it changes its mind. None where that is not known.
    source_splits: dict[str, Split] | None = {}
    # The identities that views of a migrated scene would get today, and those that they have.
    aliases: dict[str, str] = {}

    classes: LabelSpace = LabelSpace()
    masks: dict[str, StoredMask] = {}
    # Masks that later ones replaced.
    earlier_masks: list[StoredMask] = []
    class_maps: dict[Subject, StoredFile] = {}

    def add_mask(self, mask: StoredMask) -> None:
        if mask.view_id in self.masks and self.masks[mask.view_id].name != mask.name:
            self.retire_mask(mask.view_id)
        self.masks[mask.view_id] = mask

    def retire_mask(self, view_id: str) -> None:
        self.earlier_masks.append(self.masks.pop(view_id))

    def masks_fingerprint(self) -> str:
        masks = {view_id: (mask.name, mask.framing) for view_id, mask in self.masks.items()}
        return fingerprint(masks, self.classes)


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


def encode_class_map(data: bytes, origin: object) -> StoredFile:
    return StoredFile(name=f"maps/{digest(data)}.csv", crc32=isal_zlib.crc32(data), origin=str(origin))
