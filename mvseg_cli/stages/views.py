"""Putting a source's views into a scene: what render and import share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from isal import isal_zlib

from mvseg_cli.labels.layers import SOURCE_LAYERS
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.data import NewViewsSettings
from mvseg_cli.stages.mask_layer import update_mask_layers
from mvseg_cli.stages.split import (
    ViewList,
    apply_splits,
    assign_splits,
    change_split,
    follows_annotations,
    held_out_as_annotated,
)
from mvseg_cli.store import identity
from mvseg_cli.store.json_files import Damaged
from mvseg_cli.store.manifest import Manifest, Split
from mvseg_cli.store.records import VIEWS, LayerRecord, ViewsRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import digest, fingerprint
from mvseg_cli.support.images import ImageSource, Indexed, content_of, orientation_of

_VIEWS_PER_TASK = 256


@dataclass(frozen=True)
class Plan:
    """The views that a source will give."""

    source: str
    record: ViewsRecord
    size: tuple[int, int] | None
    layers: Mapping[str, LabelSpace]
    ids: list[str]
    views: ViewList
    # The source's own split, if it has one.
    splits: Sequence[Split | None] = ()
    # A scan's poses before its colour was registered, by which format 1 knew its views.
    stated_poses: np.ndarray | None = None


def stored_views(scene: Scene) -> ViewsRecord | None:
    """None for a scene that is new, or whose manifest is beyond reading."""
    try:
        return scene.views_record
    except Damaged:
        return None


def settings_identity(scene: Scene, settings: NewViewsSettings, *left_out: str) -> dict[str, Any]:
    """For the views' record. Paths are `left_out` of its fingerprint, which covers the files' contents instead."""
    old = stored_views(scene)
    return settings.identity(old.settings if old else None) | dict.fromkeys(left_out)


def require_replaceable(scene: Scene, source: str, views_fingerprint: str | None, settings: NewViewsSettings) -> None:
    """With no fingerprint yet, only what the settings show can be refused."""
    if settings.overwrite:
        return
    old = stored_views(scene)
    if old is None:
        if scene.has_view_files():
            raise MvsegError(f"{scene.folder} holds views but no whole scene.json. Pass --overwrite to build it anew.")
        return
    changed = settings.differing_from(old.settings)
    same_views = old.fingerprint == views_fingerprint if views_fingerprint else not changed
    same_source = scene.manifest.source == source
    if same_views or (same_source and not old.complete):
        return
    how = f"other data ({scene.manifest.source})"
    if same_source and scene.posed and old.up is None and old.registration is None:
        how += ", or before colour was registered to depth"
    if changed and same_source:
        how = f"another {', '.join(changed).replace('_', '-')}"
    raise MvsegError(
        f"{scene.folder} has views made with {how}. "
        "Pass --overwrite to replace them, which keeps your masks and the split, or choose another --name."
    )


def store_views(
    scene: Scene,
    plan: Plan,
    settings: NewViewsSettings,
    write: Callable[[Views, dict[str, Layer], list[int]], object],
) -> None:
    """Have `write` make the files that are missing or damaged. The scene must be locked."""
    require_replaceable(scene, plan.source, plan.record.fingerprint, settings)
    layers = [_source_layer(plan.record, name, space) for name, space in plan.layers.items()]
    old = stored_views(scene)
    if old and old.is_same_as(plan.record):
        # A layer that a later command has replaced is that command's now.
        layers = [layer for layer in layers if scene.contents.get(layer.name, layer).is_same_as(layer)]
        scene.manifest.source = plan.source
        scene.manifest.view_ids = identity.recognize(scene.annotations, plan.ids, scene.manifest.view_ids)
        replacing = False
    else:
        poses = plan.views.poses if plan.stated_poses is None else plan.stated_poses
        by_name = identity.named_ids(plan.source, plan.record, plan.views.sources, poses)
        view_ids = identity.recognize(scene.annotations, plan.ids, by_name)
        replaced = [*scene.contents.values(), *scene.manifest.variants] if old else []
        scene.manifest = Manifest(source=plan.source, size=plan.size, view_ids=view_ids, variants=replaced)
        replacing = True
    # The split is saved before any view, so an interrupted command cannot forget it.
    assign_splits(scene, plan.views, plan.splits)
    change_split(scene, plan.views, settings.holdout, settings.split)
    scene.annotations.note_names(scene.manifest.view_ids, plan.views.sources)
    is_first_build = replacing or not scene.views_record.complete
    if is_first_build:
        scene.manifest.held_out = held_out_as_annotated(scene)
    if replacing:
        side_files = scene.side_files()
        for name in side_files.names():
            side_files.remove(name)

    files = scene.begin(plan.record, *layers)
    write(plan.record.files(scene.folder), {layer.name: layer.files(scene.folder) for layer in layers}, files)
    # The views count as whole only in the save that also has their final split.
    for record in (plan.record, *layers):
        record.complete = True
    if is_first_build or not follows_annotations(scene):
        apply_splits(scene)
    scene.finish(plan.record, *layers)
    update_mask_layers(scene)


def _source_layer(views: ViewsRecord, name: str, space: LabelSpace) -> LayerRecord:
    return LayerRecord(
        name=name,
        subject=SOURCE_LAYERS[name].subject,
        role=SOURCE_LAYERS[name].role,
        fingerprint=fingerprint(views.fingerprint, name),
        rows=views.rows,
        command=views.command,
        inputs={VIEWS: views.fingerprint},
        label_space=space,
    )


def read_through(
    workspace: Workspace, images_by_view: Sequence[Sequence[ImageSource | Indexed]]
) -> tuple[str, list[tuple[str, int]]]:
    """A fingerprint of all the images; and of each view's first, its picture, a digest and the EXIF orientation.

    Both are of contents, so that a moved folder is the same data and an edited mask is not.
    """
    starts = range(0, len(images_by_view), _VIEWS_PER_TASK)
    batches = [images_by_view[start : start + _VIEWS_PER_TASK] for start in starts]
    results = workspace.workers.run([partial(_read_batch, b) for b in batches], "reading", list(map(len, batches)))
    return fingerprint([own for own, _ in results]), [picture for _, pictures in results for picture in pictures]


def _read_batch(images_by_view: Sequence[Sequence[ImageSource | Indexed]]) -> tuple[str, list[tuple[str, int]]]:
    signatures, pictures = [], []
    for sources in images_by_view:
        picture, *others = (own.digest.encode() if isinstance(own, Indexed) else content_of(own) for own in sources)
        contents = [data if isinstance(data, bytes) else data.tobytes() for data in (picture, *others)]
        signatures.append([(len(data), isal_zlib.crc32(data)) for data in contents])
        pictures.append((digest(contents[0]), _orientation(picture)))
    return fingerprint(signatures), pictures


def _orientation(picture: bytes | np.ndarray) -> int:
    # A broken picture is named when it is decoded.
    with suppress(MvsegError):
        return orientation_of(picture, "") if isinstance(picture, bytes) else 1
    return 1
