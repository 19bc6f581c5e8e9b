"""The remap stage: object classes to ADE20K and materials to DMS, or either by the user's table."""

from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.labels.maps import ClassMap, MapFile, default_map, format_map, lookup_table
from mvseg_cli.stages.scenes import fill, for_each, scenes_where
from mvseg_cli.store.manifest import Record
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say, some_of
from mvseg_cli.support.settings import fingerprint

# The layer that is written, and its default label space.
REMAPPED = {"classes": ("remapped", "ade20k"), "materials": ("remapped-material", "dms")}


def source_layer(scene: Scene, kind: str) -> str | None:
    return scene.class_layer() if kind == "classes" else "material" if "material" in scene.contents else None


def remap(workspace: WorkspaceLike, scenes: SceneNames = None, *, map: str | Path | None = None) -> list[Scene]:
    """Add remapped layers beside the source labels. A `map` whose target is DMS applies to materials."""
    workspace = as_workspace(workspace)
    file = MapFile(Path(map).absolute()) if map else None
    kinds = list(REMAPPED) if file is None else ["materials" if file.target.name == "dms" else "classes"]

    def one(scene: Scene) -> Scene:
        with scene.locked():
            for kind in kinds:
                if source := source_layer(scene, kind):
                    class_map = file.for_space(scene.space(source)) if file else _table_or_default(scene, source, kind)
                    _write(workspace, scene, source, kind, class_map, file.path if file else None)
        return scene

    suitable = scenes_where(
        workspace,
        scenes,
        lambda s: any(source_layer(s, k) for k in kinds),
        f"a scene with labelled {' or '.join(kinds)}",
    )
    return for_each(workspace, suitable, one)


def ensure_remapped(workspace: Workspace, scene: Scene, source: str, kind: str) -> ClassMap:
    """The map in force, with its layer brought up to date where the scene can be written."""
    layer, space = REMAPPED[kind][0], scene.space(source)
    old = scene.contents.get(layer)
    own_file = old.settings["map"] if old else None
    if old and own_file:
        targets = old.label_space.ids_of(old.summary["names"].get(name, "") for name in space.classes.values())
        class_map = ClassMap(old.label_space, {i: int(to) for i, to in zip(space.classes, targets, strict=True) if to})
    else:
        class_map = _table_or_default(scene, source, kind)
    unchanged = (
        class_map.target == space
        and all(i == to for i, to in class_map.ids.items())
        and len(class_map.ids) == len(space.classes)
    )
    if (
        scene.writable
        and not unchanged
        and not scene.holds(layer, _record(scene, source, class_map, own_file), thorough=False)
    ):
        say(f"{scene.name}: its remapped labels are missing or stale; building them.")
        with scene.locked():
            _write(workspace, scene, source, kind, class_map, own_file)
    return class_map


def _table_or_default(scene: Scene, source: str, kind: str) -> ClassMap:
    layer, target = REMAPPED[kind]
    space, table = scene.space(source), scene.table_path(layer)
    default = default_map(space, target)
    if scene.is_edited(table) and table.read_bytes() != format_map(space, default):
        say(f"{scene.name}: using your edits in {table}. Delete it to return to the default.")
        return MapFile(table).for_space(space)
    return default


def _record(scene: Scene, source: str, class_map: ClassMap, own_file: Path | None) -> Record:
    inputs = scene.fingerprints(source)
    return Record(
        fingerprint=fingerprint(inputs, class_map.target, sorted(class_map.ids.items())),
        rows=len(scene),
        command=["remap", "--scene", scene.name, *(["--map", str(own_file)] if own_file else [])],
        settings={"map": own_file and str(own_file)},
        inputs=inputs,
        label_space=class_map.target,
        summary={"names": class_map.by_name(scene.space(source))},
    )


def _write(
    workspace: Workspace, scene: Scene, source: str, kind: str, class_map: ClassMap, own_file: Path | None
) -> None:
    name, space, labels = REMAPPED[kind][0], scene.space(source), scene.layer(source)
    record, lookup = _record(scene, source, class_map, own_file), lookup_table(class_map.ids)
    pixels = labels.pixels_by_id()
    unmapped = [
        i for i in np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)].tolist() if i and not lookup[i]
    ]
    record.summary["unmapped_share"] = share = float(pixels[unmapped].sum() / max(1, pixels[1:].sum()))
    table = own_file or scene.table_path(name)
    default = format_map(space, default_map(space, REMAPPED[kind][1]))
    if not own_file and (not scene.is_edited(table) or table.read_bytes() == default):
        scene.write_side_file(table, default)
    files = scene.begin({name: record})
    layer = Layer(*scene.files_of(name, record))
    fill(
        workspace,
        layer,
        files,
        lambda file: partial(_remap_file, labels, layer, file, lookup),
        f"{scene.name}: remapping",
    )
    scene.finish({name: record})
    largest = f" Largest: {some_of([space.classes.get(i, i) for i in unmapped])}." if unmapped else ""
    say(
        f"{scene.name}: {source} to {class_map.target.name}; "
        f"{share:.1%} of labelled pixels are left unmapped.{largest} Table: {table}"
    )


def _remap_file(labels: Layer, layer: Layer, file: int, lookup: np.ndarray) -> None:
    layer.write(file, (None if ids is None else lookup.take(ids) for ids in map(labels.image, layer.rows(file))))
