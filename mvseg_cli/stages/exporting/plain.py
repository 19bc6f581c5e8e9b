"""A scene as plain images and text, which import reads back."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.sources.matrices import format_matrix
from mvseg_cli.stages.exporting.folder import Plan, Wanted, small_files
from mvseg_cli.stages.exporting.labels import ExportLabels
from mvseg_cli.store.records import PAIRS, RemappedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.text import format_table

_Layers = Mapping[str, Layer | ExportLabels]


def plain_plan(scene: Scene, only: ExportLabels | None) -> Plan:
    names = sorted(record.name for record in scene.layers() if not isinstance(record, RemappedRecord))
    layers: _Layers = {only.name: only} if only else {name: scene.layer(name) for name in names}
    spaces = {only.name: only.space} if only else {name: scene.space(name) for name in names}
    classes = [(name, *row) for name, space in spaces.items() for row in space.classes.items()]
    rows = zip(range(len(scene)), scene.views.sources(), scene.split_names(), strict=True)
    tables = {
        "views.csv": format_table(["view", "source", "split"], rows),
        "classes.csv": format_table(["layer", "id", "name"], classes),
    }
    one_camera = scene.posed and (scene.cameras.intrinsics == scene.cameras.intrinsics[0]).all()
    if one_camera:
        tables["intrinsics.txt"] = format_matrix(scene.cameras.intrinsics[0])
    if scene.has(PAIRS):
        tables["pairs.csv"] = _pairs_table(scene)

    def of_views(file: int) -> partial[Wanted]:
        cameras = {view: scene.cameras[view] for view in scene.views.rows(file)} if scene.posed else {}
        return partial(_view_files, scene.views, layers, file, cameras, not one_camera)

    return Plan(len(scene), small_files(tables), of_views, {"rgb", "depth", "pose", "intrinsics", *layers})


def png(read: Callable[[int], np.ndarray], view: int) -> Callable[[], bytes]:
    return lambda: encode_png(read(view))


def _pairs_table(scene: Scene) -> bytes:
    columns = vars(scene.pairs())
    as_numbers = [
        (c.astype(np.float64).round(7) if c.dtype.kind == "f" else c.astype(int)).tolist() for c in columns.values()
    ]
    return format_table(list(columns), zip(*as_numbers, strict=True))


def _view_files(views: Views, layers: _Layers, file: int, cameras: dict[int, Camera], own_intrinsics: bool) -> Wanted:
    wanted: Wanted = {}
    for view in views.rows(file):
        wanted[f"rgb/{view:06d}.png"] = views.fingerprint, png(views.color, view)
        for name, layer in layers.items():
            if layer.has(view):
                wanted[f"{name}/{view:06d}.png"] = layer.fingerprint, png(layer.require, view)
    for view, camera in cameras.items():
        wanted[f"depth/{view:06d}.png"] = views.fingerprint, png(views.depth, view)
        wanted[f"pose/{view:06d}.txt"] = views.fingerprint, partial(format_matrix, camera.world_from_camera)
        if own_intrinsics:
            wanted[f"intrinsics/{view:06d}.txt"] = views.fingerprint, partial(format_matrix, camera.intrinsics)
    return wanted
