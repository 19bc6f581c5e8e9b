"""What in a workspace is damaged or stale, and the command that repairs each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mvseg_cli.geometry.registration import Registration
from mvseg_cli.labels.layers import DRAWN
from mvseg_cli.settings.data import SplitSettings
from mvseg_cli.settings.labelling import RemapSettings
from mvseg_cli.settings.workspace import VerifySettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import MaskLayer, rebuild_command
from mvseg_cli.stages.split import follows_annotations
from mvseg_cli.store import json_files
from mvseg_cli.store.records import VIEWS, Record
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError


@dataclass(frozen=True)
class Problem:
    what: str
    # The command that repairs it, where `what` does not name the cure itself.
    repair: str | None = None


@takes(VerifySettings)
def verify(workspace: Workspace, settings: VerifySettings) -> list[Problem]:
    """Read every file against its checksum, and find unfinished and stale stages."""
    with workspace.keeping_files():
        whole_workspace = workspace.root.exists() and not settings.scenes
        scenes = workspace.all_scenes(with_lost=True) if whole_workspace else workspace.scenes(settings.scenes)
        problems: list[Problem] = []
        with progress("verifying", len(scenes), "scene") as bar:
            for scene in scenes:
                try:
                    problems += _scene_problems(scene)
                except MvsegError as error:
                    problems.append(Problem(str(error)))
                bar.update()
        for run in workspace.all_runs() if whole_workspace else []:
            problems += _run_problems(run)
        return problems


def _scene_problems(scene: Scene) -> Iterator[Problem]:
    is_unsaved = bool(scene.manifest and scene.unsaved)
    # Any command that writes to a scene saves its JSON files again, and this one does nothing else.
    save_again = scene.command_line(SplitSettings().words(scenes=scene.name))
    if not is_unsaved:
        faults = (json_files.fault(file.path) for file in (scene.manifest_file, scene.annotations_file))
        yield from (Problem(fault, save_again) for fault in faults if fault)
    if not follows_annotations(scene):
        yield Problem(f"{scene.folder}: a change of its split is unfinished", save_again)
    # Masks come after the source's own data, which their layer may need, and before all that is derived from them.
    from_source = scene.from_source()
    for record in from_source:
        yield from _content_problems(scene, record)
    yield from _color_problems(scene)
    yield from _annotation_problems(scene)
    for record in scene.contents.values():
        if record not in from_source:
            yield from _content_problems(scene, record)
    for record in scene.kept_variants():
        files = record.files(scene.folder)
        for file, fault in files.faults(thorough=True).items():
            yield Problem(f"{files.variant_path(file)} is {fault}", save_again)


def _content_problems(scene: Scene, record: Record) -> list[Problem]:
    repair, files = scene.command_line(record.command), record.files(scene.folder)
    if not scene.has(record.name):
        return [Problem(f"{scene.folder}: its {record.name!r} data is {scene.state(record.name)}", repair)]
    return [Problem(f"{files.path(file)} is {fault}", repair) for file, fault in files.faults(thorough=True).items()]


def _color_problems(scene: Scene) -> Iterator[Problem]:
    """Of a scan that was imported with no colour check."""
    record = scene.views_record
    is_unchecked = scene.posed and record.up is None and record.registration is None
    if not is_unchecked or not scene.variant(record, thorough=True):
        return
    from mvseg_cli.geometry.color_evidence import Frames
    from mvseg_cli.geometry.color_fit import fit_color
    from mvseg_cli.sources.scans.color import describe_fault

    views, cameras = scene.views, scene.cameras
    frames = Frames(
        scene.size, cameras.world_from_camera, views.color, lambda i: (views.depth(i), cameras.intrinsics[i])
    )
    verdict = fit_color(frames, Registration())
    if verdict.registration:
        fault = describe_fault(verdict, cameras.intrinsics[0])
        what = f"{scene.folder}: its colour and depth do not line up, which shifts pairs and propagated labels: {fault}"
        words = [word for word in record.command if word != "--no-check"]
        yield Problem(
            f"{what} Importing it again keeps your masks and the split", scene.command_line([*words, "--overwrite"])
        )


def _annotation_problems(scene: Scene) -> Iterator[Problem]:
    folder, rebuild = scene.annotations_folder, scene.command_line(rebuild_command(scene))
    in_memory = {file.name for file, _ in scene.unsaved.files} if scene.unsaved else set()
    for subject in DRAWN:
        masks = scene.masks(subject)
        for view, mask in ((view, mask) for view, own in masks.items() for mask in own):
            if mask.name not in in_memory and (fault := mask.fault(folder)):
                what = f"{folder / mask.name}, the mask of view {view}, is {fault}"
                if mask.origin and Path(mask.origin).exists():
                    what += f". It came from {mask.origin}, which `mvseg labels DIR` can bring in again"
                yield Problem(what, rebuild)
        if scene.is_annotated(subject) and scene.has(VIEWS) and not MaskLayer(scene, subject).record():
            yield Problem(f"{scene.folder}: the layer of its masks is missing", rebuild)
    for table in scene.annotations.class_maps.values():
        if table.name not in in_memory and (fault := table.fault(folder)):
            repair = scene.command_line(RemapSettings().words(scenes=scene.name))
            yield Problem(f"{folder / table.name} is {fault}", repair)


def _run_problems(run: Run) -> list[Problem]:
    try:
        repair = run.resume_command()
    except MvsegError as error:
        return [Problem(str(error))]
    if not run.checkpoint_path.exists():
        return [Problem(f"{run.checkpoint_path} is missing", repair)] if run.metrics_path.exists() else []
    try:
        run.require_whole()
    except MvsegError as error:
        return [Problem(str(error), f"{repair} --overwrite")]
    return [Problem(fault, repair)] if (fault := json_files.fault(run.config_path)) else []
