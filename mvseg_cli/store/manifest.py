"""What scene.json holds."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from mvseg_cli.store.json_files import Stored
from mvseg_cli.store.records import VIEWS, Digest, Record, ViewsRecord

# An `unused` view is neither trained on nor scored, as it is too like a held-out one.
Split = Literal["train", "validation", "test", "unused"]
HELD_OUT: tuple[Split, ...] = ("validation", "test")


def _as_its_type(record: Any) -> Any:
    return Record.TYPES[record["type"]].model_validate(record) if isinstance(record, dict) else record


_AnyRecord = Annotated[SerializeAsAny[Record], BeforeValidator(_as_its_type)]


class Manifest(Stored):
    source: str
    # None for a set of unposed photos, which may differ in size.
    size: tuple[int, int] | None
    # Each view's identity, which annotations go by.
    view_ids: list[Digest]
    # The indices of the views that are not for training. They follow from the annotations.
    held_out: dict[Split, list[int]] = {}
    contents: dict[str, _AnyRecord] = {}
    # Contents that were replaced, newest first. They stay while they may be wanted again, or are being read.
    variants: list[_AnyRecord] = []

    @property
    def views_record(self) -> ViewsRecord:
        record = self.contents[VIEWS]
        assert isinstance(record, ViewsRecord)
        return record

    def split(self, split: Split) -> np.ndarray:
        if split != "train":
            return np.array(self.held_out.get(split, []), np.int64)
        return np.setdiff1d(np.arange(len(self.view_ids)), [view for own in self.held_out.values() for view in own])

    def split_names(self) -> list[Split]:
        names: list[Split] = ["train"] * len(self.view_ids)
        for split, views in self.held_out.items():
            for view in views:
                names[view] = split
        return names
