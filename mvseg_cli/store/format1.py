"""Reading what format 1 stored. Its HDF5 files and weights are valid as they are, so only the JSON changes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.labels.layers import GIVEN, REMAPPINGS, SEMANTIC, SOURCE_LAYERS
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.models.spec import EncoderSpec, ModelSpec
from mvseg_cli.store import identity
from mvseg_cli.store.annotations import Annotations
from mvseg_cli.store.json_files import Json, Stored
from mvseg_cli.store.manifest import Manifest, Split
from mvseg_cli.store.records import (
    PAIRS,
    SHARDS,
    VIEWS,
    Framing,
    LayerRecord,
    MasksRecord,
    PairsRecord,
    PropagatedRecord,
    Record,
    RemappedRecord,
    ShardsRecord,
    ViewsRecord,
)
from mvseg_cli.store.recovery import Recovered, recover
from mvseg_cli.store.views import Views
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import digest, fingerprint
from mvseg_cli.support.shapes import shaped


class _OldRecord(Stored):
    fingerprint: str
    rows: int
    command: list[str]
    settings: dict[str, Any]
    inputs: dict[str, str]
    label_space: LabelSpace
    summary: dict[str, Any]
    complete: bool


class _OldManifest(Stored):
    source: str
    size: tuple[int, int] | None
    held_out: dict[Split, list[int]]
    contents: dict[str, _OldRecord]
    side_files: dict[str, int]


def migrate_scene(content: Json, folder: Path) -> Recovered:
    old = shaped(_OldManifest, content)
    contents = {name: _typed_record(name, record, folder.name) for name, record in old.contents.items()}
    manifest = Manifest(source=old.source, size=old.size, view_ids=[], held_out=old.held_out, contents=contents)
    masks = next((record for record in contents.values() if isinstance(record, MasksRecord)), None)
    origins = {name: record.settings["map"] for name, record in old.contents.items() if record.settings.get("map")}
    if masks:
        origins[masks.name] = old.contents[masks.name].command[1]
        if _has_imported_masks(old, masks):
            with suppress(MvsegError):
                masks.masked_views = np.flatnonzero(masks.files(folder).present()).tolist()
    names, poses = _names_and_poses(manifest.views_record.files(folder), posed=old.size is not None)
    manifest.view_ids = _view_ids(manifest, folder, names, poses, masks.masked_views if masks else [])

    migrated = recover(manifest, folder, origins, names)
    migrated.side_files = old.side_files
    if old.contents[VIEWS].complete:
        migrated.annotations.source_splits = _source_splits(manifest, old.contents[VIEWS])
    else:
        # The split was chosen only once the views were whole.
        migrated.annotations = Annotations()
    return migrated


def _typed_record(name: str, old: _OldRecord, scene: str) -> Record:
    shared = old.model_dump(exclude={"summary"}) | {"name": name}
    summary = old.summary
    if name == VIEWS:
        framing = Framing(lens=old.settings.get("distortion"))
        if "hfov" in old.settings:
            framing = Framing.of_render(old.settings["size"], old.settings["hfov"])
        return shaped(ViewsRecord, shared | summary | {"mesh_files": summary.get("files", []), "framing": framing})
    if name == PAIRS:
        return shaped(PairsRecord, shared | summary | {"paired_views": summary["views"]})
    if name == SHARDS:
        return shaped(ShardsRecord, shared)
    if "masks" in summary:
        masked_views = sorted(map(int, summary["masks"]))
        facts = {"masked_views": masked_views, "over_source": False, "command": ["labels", "--scene", scene]}
        return shaped(MasksRecord, shared | facts)
    if "sources" in summary:
        return shaped(PropagatedRecord, shared | summary)
    for subject, remapping in REMAPPINGS.items():
        if name == remapping.layer:
            changed: Json = {"subject": subject, "settings": {}, "command": ["remap", "--scene", scene]}
            return shaped(RemappedRecord, shared | summary | changed)
    return shaped(LayerRecord, shared | SOURCE_LAYERS[name]._asdict())


def _has_imported_masks(old: _OldManifest, masks: MasksRecord) -> bool:
    """Whether the masks were added to a `given` layer that came by import, and of which there is no other copy."""
    source_labels = old.contents[SEMANTIC].fingerprint if SEMANTIC in old.contents else None
    return masks.name == GIVEN and old.contents[GIVEN].summary["underlay"] not in (None, source_labels)


def _view_ids(
    manifest: Manifest, folder: Path, names: list[str], poses: np.ndarray | None, masked: list[int]
) -> list[str]:
    record = manifest.views_record
    views = record.files(folder)
    ids = identity.named_ids(manifest.source, record, names, poses)
    # Where a mask hangs on it, an imported view is worth reading, to know it by its content as a new import would.
    for view in masked if record.up is None else []:
        with suppress(MvsegError):
            if (picture := views.picture_file(view)) and digest(picture) not in ids:
                ids[view] = digest(picture)
    return ids


def _names_and_poses(views: Views, posed: bool) -> tuple[list[str], np.ndarray | None]:
    """A file that is damaged or not yet written leaves its views with no name and no pose."""
    names, poses = [""] * views.count, np.full((views.count, 4, 4), np.nan)
    for file in views.files():
        rows = slice(views.rows(file).start, views.rows(file).stop)
        with suppress(MvsegError):
            names[rows] = views.reader(file).texts("source")
            if posed:
                poses[rows] = views.reader(file).array("world_from_camera")
    return names, poses if posed else None


def _source_splits(manifest: Manifest, views: _OldRecord) -> dict[str, Split] | None:
    """Only a fingerprint of the source's own split was kept. It may be that of no split, or of the one in force."""
    names, stated = manifest.split_names(), views.summary.get("source_split")
    if stated == fingerprint(names):
        return dict(zip(manifest.view_ids, names, strict=True))
    return {} if stated == fingerprint([None] * len(names)) else None


def migrate_run(content: Json) -> Json:
    """The recipe's name chose the model, and every encoder got ImageNet's normalisation."""
    settings, is_dms46 = content["settings"], content["recipe"] == "dms46"
    encoder = EncoderSpec(
        name=settings["encoder"], mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), stride=8 if is_dms46 else 16
    )
    model = ModelSpec(
        encoder=encoder,
        decoder="pyramid" if is_dms46 else "deeplab",
        channels=settings["channels"],
        classes=len(content["classes"]["classes"]),
    )
    # The recorded command could name a config file that is gone, or give ratios in a form that never parsed.
    command = content["command"][: content["command"].index("--scene")]
    command += [word for scene in content["scenes"] for word in ("--scene", scene)]
    command += [word for name, value in settings.items() for word in _option_words(name, value)]
    command += ["--decoder", model.decoder]
    if content["recipe"] == "semantic":
        command += ["--given-share", "0"]
    subject = {"semantic": "classes", "dms46": "materials"}.get(content["recipe"])
    seen = [
        {"views": views, "held_out": held, "names": content["scenes"]} for views, held in content["held_out"].items()
    ]
    return content | {"model": model, "command": command, "subject": subject, "seen": seen}


def _option_words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if value is None or (name, value) in (("compile", False), ("propagate", True)):
        return []
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]
