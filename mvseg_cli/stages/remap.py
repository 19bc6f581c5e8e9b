"""The remap stage: object classes to ADE20K and materials to DMS, or either by the user's table."""

from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.labels.layers import MACHINE, REMAPPINGS, Subject
from mvseg_cli.labels.maps import ClassMap, MapFile, default_map, format_map, format_names, lookup_table
from mvseg_cli.settings.labelling import RemapSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.scenes import fill, for_each, scenes_where
from mvseg_cli.store.annotations import encode_class_map
from mvseg_cli.store.records import LayerRecord, RemappedRecord
from mvseg_cli.store.scene import Scene, map_table
from mvseg_cli.store.views import Layer
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import digest, fingerprint


def source_layer(scene: Scene, subject: Subject) -> LayerRecord | None:
    """The layer whose names are mapped. A data set's own machine labels serve where there are no others."""
    return scene.labels(subject) or (scene.record(MACHINE, LayerRecord) if subject == "classes" else None)


@takes(RemapSettings)
def remap(workspace: Workspace, settings: RemapSettings) -> list[Scene]:
    """Add remapped layers beside the source labels. A `map` whose target is DMS applies to materials."""
    file = MapFile(Path(settings.map)) if settings.map else None
    subjects = list(REMAPPINGS)
    if file:
        subjects = ["materials" if file.target.name == "dms" else "classes"]

    def one(scene: Scene) -> Scene:
        with ensure_mask_layers(scene, over_source=False).locked():
            for source in filter(None, (source_layer(scene, subject) for subject in subjects)):
                if settings.reset:
                    scene.annotations.class_maps.pop(source.subject, None)
                own = file or _edited_table(scene, source.subject)
                if own:
                    _keep_table(scene, source.subject, own.path.read_bytes(), own.path)
                class_map = own.for_space(source.label_space) if own else _map_in_force(scene, source)
                _write(workspace, scene, source, class_map)
        return scene

    def suits(scene: Scene) -> bool:
        return any(source_layer(scene, subject) for subject in subjects)

    need = f"a scene with labelled {' or '.join(subjects)}"
    return for_each(workspace, scenes_where(workspace, settings.scenes, suits, need), one)


def ensure_remapped(workspace: Workspace, scene: Scene, source: LayerRecord) -> ClassMap:
    """The map in force, with its layer brought up to date where the scene can be written."""
    space, edited = source.label_space, _edited_table(scene, source.subject)
    class_map = edited.for_space(space) if edited else _map_in_force(scene, source)
    changes_nothing = class_map == ClassMap(space, {i: i for i in space.classes})
    is_built = changes_nothing or scene.variant(_record(scene, source, class_map), thorough=False)
    if scene.writable and (edited or not is_built):
        if not is_built:
            say(f"{scene.name}: its remapped labels are missing or stale; building them.")
        with scene.locked():
            if edited:
                _keep_table(scene, source.subject, edited.path.read_bytes(), edited.path)
            _write(workspace, scene, source, class_map)
    return class_map


def _edited_table(scene: Scene, subject: Subject) -> MapFile | None:
    """The file that --map named, if it is still there and has changed since."""
    table = scene.annotations.class_maps.get(subject)
    if table and Path(table.origin).is_file() and digest(Path(table.origin).read_bytes()) != table.origin_digest:
        return MapFile(Path(table.origin))
    return None


def _keep_table(scene: Scene, subject: Subject, data: bytes, origin: object, origin_digest: str | None = None) -> None:
    table = encode_class_map(data, origin, origin_digest or digest(data))
    table.write(scene.annotations_folder, data)
    scene.annotations.class_maps[subject] = table


def _map_in_force(scene: Scene, source: LayerRecord) -> ClassMap:
    """A table given with --map, or else the scene's own table if it was edited, or else the default."""
    remapping, space = REMAPPINGS[source.subject], source.label_space
    if table := scene.annotations.class_maps.get(source.subject):
        fault, old = table.fault(scene.annotations_folder), scene.record(remapping.layer, RemappedRecord)
        if not fault:
            return MapFile(scene.annotations_folder / table.name).for_space(space)
        if old and old.own_table == table.name:
            return ClassMap.from_names(space, old.names, old.label_space)
        raise MvsegError(
            f"{scene.annotations_folder / table.name}, the copy of {table.origin}, is {fault}. "
            "Give it again with `mvseg remap --map FILE`, or do without it with `mvseg remap --reset`."
        )
    default, path = default_map(space, remapping.default_space), scene.folder / map_table(remapping.layer)
    if scene.side_files().is_theirs(path.name) and path.read_bytes() != format_map(space, default):
        say(f"{scene.name}: using your edits in {path}. Delete it to return to the default.")
        return MapFile(path).for_space(space)
    return default


def _record(scene: Scene, source: LayerRecord, class_map: ClassMap) -> RemappedRecord:
    inputs, table = scene.fingerprints(source.name), scene.annotations.class_maps.get(source.subject)
    return RemappedRecord(
        name=REMAPPINGS[source.subject].layer,
        subject=source.subject,
        fingerprint=fingerprint(inputs, class_map.target, sorted(class_map.ids.items())),
        rows=len(scene),
        command=RemapSettings().words(scenes=scene.name),
        inputs=inputs,
        label_space=class_map.target,
        names=class_map.by_name(source.label_space),
        own_table=table.name if table else None,
    )


def _write_table(scene: Scene, source: LayerRecord, class_map: ClassMap) -> None:
    """Leave the default table for the user to edit, or mend the copy of their own."""
    remapping, space = REMAPPINGS[source.subject], source.label_space
    table, side_files = scene.annotations.class_maps.get(source.subject), scene.side_files()
    if table and table.fault(scene.annotations_folder):
        _keep_table(
            scene,
            source.subject,
            format_names(class_map.by_name(space), class_map.target),
            table.origin,
            table.origin_digest,
        )
    elif not table and not side_files.is_theirs(map_table(remapping.layer)):
        side_files.write(map_table(remapping.layer), format_map(space, class_map))


def _write(workspace: Workspace, scene: Scene, source: LayerRecord, class_map: ClassMap) -> None:
    _write_table(scene, source, class_map)
    record, labels, lookup = _record(scene, source, class_map), scene.layer(source.name), lookup_table(class_map.ids)
    pixels = labels.pixels_by_id()
    pixels[0] = 0
    by_size = np.argsort(-pixels, kind="stable")[: np.count_nonzero(pixels)]
    unmapped = by_size[lookup[by_size] == 0]
    record.unmapped_share = float(pixels[unmapped].sum() / max(1, pixels.sum()))
    record.unmapped = [source.label_space.classes.get(i, str(i)) for i in unmapped.tolist()]
    files, layer = scene.begin(record), record.files(scene.folder)
    fill(workspace, layer, files, lambda f: partial(_remap_file, labels, layer, f, lookup), f"{scene.name}: remapping")
    scene.finish(record)


def _remap_file(labels: Layer, layer: Layer, file: int, lookup: np.ndarray) -> None:
    layer.write(file, (None if ids is None else lookup.take(ids) for ids in map(labels.image, layer.rows(file))))
