"""Working annotations back out of what was derived from them: for format 1, which had none, and after their loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mvseg_cli.labels.maps import format_names
from mvseg_cli.store.annotations import Annotations, StoredFile, StoredMask, encode_class_map, encode_mask
from mvseg_cli.store.manifest import Manifest
from mvseg_cli.store.records import MASKS, MasksRecord, RemappedRecord
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.outputs import OutputFolder


@dataclass
class Recovered:
    """A whole scene in memory. Writing it only adds files, until scene.json is replaced in one step."""

    manifest: Manifest
    annotations: Annotations
    files: list[tuple[StoredFile, bytes]] = field(default_factory=list)
    # The checksums of the pictures and tables that mvseg wrote beside scene.json.
    side_files: dict[str, int] = field(default_factory=dict)

    def write_files(self, annotations_folder: Path, side_files: OutputFolder) -> None:
        for file, data in self.files:
            file.write(annotations_folder, data)
        for name, crc in self.side_files.items():
            side_files.claim(name, crc)


def recover(manifest: Manifest, folder: Path, origins: dict[str, str], sources: Sequence[str] = ()) -> Recovered:
    """`origins` has the user's file behind each layer, where it is known."""
    names = manifest.split_names()
    annotations = Annotations(
        splits=dict(zip(manifest.view_ids, names, strict=True)),
        holdout=round(1 - names.count("train") / len(names), 2),
        source_splits=None,
    )
    annotations.note_names(manifest.view_ids, sources)
    recovered = Recovered(manifest, annotations)
    for name, record in manifest.contents.items():
        if isinstance(record, MasksRecord):
            _take_masks(recovered, record, folder, origins.get(name, ""))
        elif isinstance(record, RemappedRecord) and (record.own_table or name in origins):
            _take_class_map(recovered, record, origins.get(name, ""))
    return recovered


def _take_masks(recovered: Recovered, record: MasksRecord, folder: Path, origin: str) -> None:
    manifest, drawn, layer = recovered.manifest, recovered.annotations.drawn(record.subject), record.files(folder)
    framing = manifest.views_record.framing
    drawn.classes = record.label_space
    for view in record.masked_views:
        view_id = manifest.view_ids[view]
        try:
            mask, data = encode_mask(view_id, layer.require(view), record.label_space, framing, origin)
            recovered.files.append((mask, data))
        except MvsegError:
            # An entry with no file, so that `verify` names the loss.
            name = f"masks/{view_id}.png"
            mask = StoredMask(name=name, crc32=0, origin=origin, view_id=view_id, classes={}, framing=framing)
        drawn.add_mask(mask)
    record.inputs[MASKS[record.subject]] = drawn.masks_fingerprint()


def _take_class_map(recovered: Recovered, record: RemappedRecord, origin: str) -> None:
    data = format_names(record.names, record.label_space)
    table = encode_class_map(data, origin, None)
    recovered.files.append((table, data))
    recovered.annotations.class_maps[record.subject] = table
    record.own_table = table.name
