"""A scene's labelled views in the layouts that other tools train from."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mvseg_cli.labels.maps import lookup_table
from mvseg_cli.sources.masks import coco, yolo
from mvseg_cli.sources.masks.objects import Objects
from mvseg_cli.stages.exporting.folder import Plan, Wanted, small_files
from mvseg_cli.stages.exporting.labels import ExportLabels
from mvseg_cli.stages.exporting.plain import png
from mvseg_cli.stages.given import view_size
from mvseg_cli.stages.view_names import suggested_stem
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Views
from mvseg_cli.support import limits
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.workers import mapped_ahead

# Unused views are too like held-out ones to train on, so they have no folder.
_FOLDERS = {"train": "train", "validation": "val", "test": "test"}
_MMSEG_IGNORED = 255


class _Item(NamedTuple):
    view: int
    folder: str
    stem: str


@dataclass(frozen=True)
class _LabelFiles:
    """One for each view."""

    folder: str
    suffix: str
    version: str
    content: Callable[[int], bytes]


def coco_plan(scene: Scene, labels: ExportLabels) -> Plan:
    items, tables = _items(scene, labels), Wanted()
    for folder in {item.folder for item in items}:
        own = [item for item in items if item.folder == folder]
        version = fingerprint(scene.views.fingerprint, labels.fingerprint, own)
        tables[f"annotations/instances_{folder}.json"] = version, partial(_coco_file, scene, labels, own)
    return _plan(scene, items, tables, "images", None)


def yolo_plan(scene: Scene, labels: ExportLabels) -> Plan:
    items, classes = _items(scene, labels), labels.space.classes
    index_of = {class_id: index for index, class_id in enumerate(classes)}
    table = yolo.format_data(list(classes.values()), {item.folder for item in items})
    files = _LabelFiles("labels", ".txt", labels.fingerprint, partial(_yolo_file, labels, index_of))
    return _plan(scene, items, small_files({"data.yaml": table}), "images", files)


def mmseg_plan(scene: Scene, labels: ExportLabels) -> Plan:
    items, ids = _items(scene, labels), list(labels.space.classes)
    # The whole list gives scenes with the same classes the same numbers.
    if len(ids) > _MMSEG_IGNORED:
        ids = np.unique(labels.pixels()[:, 1]).tolist()
    cure = "Its masks have 8 bits, so merge classes with `mvseg remap --map FILE`, and pass --layer remapped."
    limits.require_at_most(len(ids), _MMSEG_IGNORED, "classes for mmsegmentation", scene.name, cure)
    lookup = lookup_table({class_id: index for index, class_id in enumerate(ids)}, _MMSEG_IGNORED, np.uint8)
    info = {"classes": [labels.space.classes[i] for i in ids], "palette": labels.space.palette()[ids].tolist()}
    files = _LabelFiles("ann_dir", ".png", fingerprint(labels.fingerprint, ids), partial(_mmseg_file, labels, lookup))
    return _plan(scene, items, small_files({"metainfo.json": json.dumps(info).encode()}), "img_dir", files)


def _items(scene: Scene, labels: ExportLabels) -> list[_Item]:
    """These tools would take a view with no labels to show none of the classes."""
    splits, views = scene.split_names(), np.unique(labels.pixels()[:, 0]).tolist()
    items = [_Item(v, _FOLDERS[splits[v]], suggested_stem(scene.name, v)) for v in views if splits[v] in _FOLDERS]
    if not items:
        raise MvsegError(f"No view of {scene.name} has a label in the layer {labels.name!r}. Choose another --layer.")
    return items


def _plan(scene: Scene, items: list[_Item], tables: Wanted, images: str, files: _LabelFiles | None) -> Plan:
    by_view = {item.view: item for item in items}

    def of_views(file: int) -> partial[Wanted]:
        own = [by_view[view] for view in scene.views.rows(file) if view in by_view]
        return partial(_view_files, scene.views, own, images, files)

    return Plan(len(items), tables, of_views)


def _view_files(views: Views, items: list[_Item], images: str, files: _LabelFiles | None) -> Wanted:
    wanted: Wanted = {}
    for view, folder, stem in items:
        wanted[f"{images}/{folder}/{stem}.png"] = views.fingerprint, png(views.color, view)
        if files:
            wanted[f"{files.folder}/{folder}/{stem}{files.suffix}"] = files.version, partial(files.content, view)
    return wanted


def _objects(labels: ExportLabels, view: int) -> Objects:
    return Objects.of(labels.require(view), labels.instances.image(view) if labels.instances else None)


def _coco_file(scene: Scene, labels: ExportLabels, items: list[_Item]) -> Iterator[bytes]:
    views, size = scene.views, scene.manifest.size
    images = (coco.image(item.view, f"{item.stem}.png", view_size(views, size, item.view)) for item in items)

    def annotations() -> Iterator[dict[str, object]]:
        with progress(f"{scene.name}: {items[0].folder} annotations", len(items), "view") as bar:
            for own in mapped_ahead(lambda item: coco.annotations(item.view, _objects(labels, item.view)), items):
                yield from own
                bar.update()

    return coco.format_file(labels.space, images, annotations())


def _yolo_file(labels: ExportLabels, index_of: dict[int, int], view: int) -> bytes:
    return yolo.format_labels(_objects(labels, view), index_of)


def _mmseg_file(labels: ExportLabels, lookup: np.ndarray, view: int) -> bytes:
    return encode_png(lookup[labels.require(view)])
