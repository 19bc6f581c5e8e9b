"""The export stage: a scene as plain images and text, which import reads back."""

import json
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.sources.matrices import format_matrix
from mvseg_cli.stages.remap import REMAPPED
from mvseg_cli.stages.scenes import fill, for_each
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import remove_unfinished, write_atomically
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.text import format_table, read_json

# Records what the folder holds, so that only files that mvseg wrote are ever replaced or deleted.
_MARKER = ".mvseg-export.json"
_VIEW_FOLDERS = ("rgb", "depth", "pose", "intrinsics")


def export(
    workspace: WorkspaceLike, folder: str | Path, scenes: SceneNames = None, *, overwrite: bool = False
) -> list[Path]:
    """Write each scene to `folder/<name>`."""
    workspace = as_workspace(workspace)
    return for_each(
        workspace,
        workspace.scenes(scenes),
        lambda s: _export(workspace, s, Path(folder).absolute() / s.name, overwrite),
    )


def _file(folder: Path, kind: str, view: int) -> Path:
    return folder / kind / f"{view:06d}.{'txt' if kind in ('pose', 'intrinsics') else 'png'}"


def _export(workspace: Workspace, scene: Scene, folder: Path, overwrite: bool) -> Path:
    views = scene.views
    remapped = [name for name, _ in REMAPPED.values()]
    layers = {name: scene.layer(name) for name in sorted(scene.layer_names()) if name not in remapped}
    _claim(folder, dict.fromkeys(_VIEW_FOLDERS, views.fingerprint) | scene.fingerprints(*layers), len(scene), overwrite)
    one_camera = scene.posed and (scene.cameras.intrinsics == scene.cameras.intrinsics[0]).all()
    workspace.announce_space(
        f"{scene.name}: the export", 1.2 * sum(views.path(file).stat().st_size for file in views.files())
    )

    def task(file: int) -> partial[None]:
        cameras = {view: scene.cameras[view] if scene.posed else None for view in views.rows(file)}
        return partial(_export_views, views, layers, cameras, not one_camera, folder)

    fill(workspace, views, views.files(), task, f"{scene.name}: exporting")
    classes = [(name, i, class_name) for name in layers for i, class_name in scene.space(name).classes.items()]
    tables = {
        "classes.csv": format_table(["layer", "id", "name"], classes),
        "views.csv": format_table(
            ["view", "source", "split"], list(zip(range(len(scene)), views.sources(), scene.split_names(), strict=True))
        ),
        "intrinsics.txt": format_matrix(scene.cameras.intrinsics[0]) if one_camera else None,
        "pairs.csv": _pairs_table(scene) if scene.has("pairs") else None,
    }
    for name, data in tables.items():
        if data is None:
            (folder / name).unlink(missing_ok=True)
        else:
            write_atomically(folder / name, data)
    remove_unfinished(folder)
    say(f"{scene.name}: exported {len(scene):,} views to {folder}.")
    return folder


def _claim(folder: Path, fingerprints: dict[str, str], count: int, overwrite: bool) -> None:
    """Make the folder ours, and delete what an earlier export wrote that is now out of date."""
    marker = folder / _MARKER
    if marker.exists():
        old = read_json(marker, "Export to a new folder.")
        with reading(marker, "an export's record", "Export to a new folder."):
            if old["fingerprints"]["rgb"] != fingerprints["rgb"] and not overwrite:
                raise MvsegError(
                    f"{folder} holds an export of other views. Pass --overwrite, or choose another folder."
                )
            for kind in (child.name for child in folder.iterdir()):
                if kind in old["fingerprints"] and old["fingerprints"][kind] != fingerprints.get(kind):
                    for view in range(old["views"]):
                        _file(folder, kind, view).unlink(missing_ok=True)
        new_kinds = fingerprints.keys() - old["fingerprints"].keys()
        in_the_way = [path for kind in new_kinds for path in (folder / kind).glob("[!.]*")]
    else:
        in_the_way = list(folder.glob("[!.]*"))
    if in_the_way:
        raise MvsegError(
            f"{folder} holds files that mvseg did not write, such as {in_the_way[0]}. Export to another folder."
        )
    write_atomically(marker, json.dumps({"views": count, "fingerprints": fingerprints}).encode())


def _pairs_table(scene: Scene) -> bytes:
    columns = vars(scene.pairs())
    as_numbers = [
        (c.astype(np.float64).round(7) if c.dtype.kind == "f" else c.astype(int)).tolist() for c in columns.values()
    ]
    return format_table(list(columns), zip(*as_numbers, strict=True))


def _export_views(
    views: Views, layers: dict[str, Layer], cameras: dict[int, Camera | None], own_intrinsics: bool, folder: Path
) -> None:
    def content(kind: str, view: int, camera: Camera | None) -> bytes | None:
        if kind == "rgb":
            return encode_png(views.color(view))
        if kind in layers:
            ids = layers[kind].image(view)
            return None if ids is None else encode_png(ids)
        if camera is None:
            return None
        if kind == "depth":
            return encode_png(views.depth(view))
        return (
            format_matrix(camera.world_from_camera)
            if kind == "pose"
            else format_matrix(camera.intrinsics)
            if own_intrinsics
            else None
        )

    for view, camera in cameras.items():
        for kind in (*_VIEW_FOLDERS, *layers):
            path = _file(folder, kind, view)
            # A power cut can leave a file that was not flushed empty.
            if not (path.exists() and path.stat().st_size) and (data := content(kind, view, camera)):
                write_atomically(path, data, durable=False)
