"""The export stage: a scene as plain images and text, which import reads back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.settings.workspace import ExportSettings
from mvseg_cli.sources.matrices import format_matrix
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.scenes import fill, for_each
from mvseg_cli.store.records import PAIRS, RemappedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import remove_unfinished
from mvseg_cli.support.fingerprint import digest
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.outputs import OutputFolder, ledgers_in
from mvseg_cli.support.text import format_table

_TABLES = "tables"
_VIEW_TABLE = "views.csv"
_VIEW_FOLDERS = ("rgb", "depth", "pose", "intrinsics")

# By name, the version of each file and what makes its content.
Wanted = dict[str, tuple[str, Callable[[], bytes]]]


@dataclass(frozen=True)
class Exported:
    scene: Scene
    folder: Path


@takes(ExportSettings)
def export(workspace: Workspace, settings: ExportSettings) -> list[Exported]:
    """Write each scene to `folder/<name>`."""

    def one(scene: Scene) -> Exported:
        folder = Path(settings.folder) / scene.name
        _export(workspace, ensure_mask_layers(scene, over_source=False), folder, settings.overwrite)
        return Exported(scene, folder)

    with workspace.keeping_files():
        return for_each(workspace, workspace.scenes(settings.scenes), one)


def _export(workspace: Workspace, scene: Scene, folder: Path, overwrite: bool) -> None:
    views, tables = scene.views, OutputFolder(folder, _TABLES)
    names = sorted(record.name for record in scene.layers() if not isinstance(record, RemappedRecord))
    layers = {name: scene.layer(name) for name in names}
    one_camera = scene.posed and (scene.cameras.intrinsics == scene.cameras.intrinsics[0]).all()
    wanted_tables = _tables(scene, names, one_camera)

    earlier = tables.version(_VIEW_TABLE)
    if earlier and not earlier.startswith(views.fingerprint) and not overwrite:
        raise MvsegError(f"{folder} holds an export of other views. Pass --overwrite, or choose another folder.")
    if not ledgers_in(folder):
        _require_unused(folder, {*_VIEW_FOLDERS, *layers}, wanted_tables)
    # This table goes first, as it marks the folder as these views'.
    _write_outdated(tables, {_VIEW_TABLE: wanted_tables[_VIEW_TABLE]})
    workspace.announce_space(f"{scene.name}: the export", 1.2 * views.size_on_disk())

    def task(file: int) -> partial[None]:
        cameras = {view: scene.cameras[view] for view in views.rows(file)} if scene.posed else {}
        return partial(_export_views, views, layers, file, cameras, not one_camera, folder)

    fill(workspace, views, views.files(), task, f"{scene.name}: exporting")
    for ledger in set(ledgers_in(folder)) - {_TABLES, *map(_ledger, views.files())}:
        _update(OutputFolder(folder, ledger), {})
    _update(tables, wanted_tables)
    remove_unfinished(folder)


def _require_unused(folder: Path, subfolders: set[str], tables: Wanted) -> None:
    """Import would take anything else in the folder for part of the export."""
    for path in folder.glob("[!.]*"):
        is_same_table = path.name in tables and path.read_bytes() == tables[path.name][1]()
        if not (is_same_table or path.name in subfolders):
            raise MvsegError(
                f"{folder} holds files that mvseg did not write, such as {path}. Export to another folder."
            )


def _ledger(file: int) -> str:
    return f"views-{file:05d}"


def _update(folder: OutputFolder, wanted: Wanted) -> None:
    """Delete what an earlier export wrote and is no longer wanted, and write what is missing or out of date."""
    unwanted = [name for name in folder.names() if name not in wanted]
    # An edited file that stayed would pass for part of this export.
    folder.require_free(unwanted)
    for name in unwanted:
        folder.remove(name)
    _write_outdated(folder, wanted)


def _write_outdated(folder: OutputFolder, wanted: Wanted) -> None:
    for name, (version, content) in wanted.items():
        if folder.version(name) != version:
            folder.write(name, content(), version)


def _tables(scene: Scene, layers: list[str], one_camera: bool) -> Wanted:
    classes = [(name, i, class_name) for name in layers for i, class_name in scene.space(name).classes.items()]
    rows = zip(range(len(scene)), scene.views.sources(), scene.split_names(), strict=True)
    tables = {
        _VIEW_TABLE: format_table(["view", "source", "split"], rows),
        "classes.csv": format_table(["layer", "id", "name"], classes),
    }
    if one_camera:
        tables["intrinsics.txt"] = format_matrix(scene.cameras.intrinsics[0])
    if scene.has(PAIRS):
        tables["pairs.csv"] = _pairs_table(scene)
    return {name: (f"{scene.views.fingerprint} {digest(data)}", partial(bytes, data)) for name, data in tables.items()}


def _pairs_table(scene: Scene) -> bytes:
    columns = vars(scene.pairs())
    as_numbers = [
        (c.astype(np.float64).round(7) if c.dtype.kind == "f" else c.astype(int)).tolist() for c in columns.values()
    ]
    return format_table(list(columns), zip(*as_numbers, strict=True))


def _export_views(
    views: Views, layers: dict[str, Layer], file: int, cameras: dict[int, Camera], own_intrinsics: bool, folder: Path
) -> None:
    def png(read: Callable[[int], np.ndarray], view: int) -> Callable[[], bytes]:
        return lambda: encode_png(read(view))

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
    _update(OutputFolder(folder, _ledger(file)), wanted)
