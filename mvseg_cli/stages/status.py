"""What a workspace holds, and what in it is damaged or stale."""

from dataclasses import dataclass
from typing import Any

from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in

_SHOWN = ("candidates", "selected", "unmapped_share", "pixel_share", "coverage", "accuracy", "storeys", "skipped")


def status(workspace: WorkspaceLike, scenes: SceneNames = None) -> dict[str, Any]:
    """Scenes and runs as plain data, from their manifests alone."""
    workspace = as_workspace(workspace)
    chosen = workspace.scenes(scenes) if scenes else workspace.all_scenes()
    return {
        "workspace": str(workspace.root),
        "scenes": list(map(_scene_status, chosen)),
        "runs": list(map(_run_status, workspace.all_runs())),
    }


def _scene_status(scene: Scene) -> dict[str, Any]:
    contents = {
        name: {"state": scene.state(name), "settings": record.settings}
        | (
            {"label_space": record.label_space.name, "classes": len(record.label_space.classes)}
            if record.label_space.classes
            else {}
        )
        | {key: record.summary[key] for key in _SHOWN if key in record.summary}
        for name, record in scene.contents.items()
    }
    held_out = len(scene.held_out())
    return {
        "name": scene.name,
        "source": scene.manifest.source,
        "views": len(scene),
        "size": scene.manifest.size,
        "held_out": held_out,
        "contents": contents,
    }


def _run_status(run: Run) -> dict[str, Any]:
    config, evaluation = run.config, run.evaluation() or {}
    scores = {
        key: evaluation[key] for key in ("split", "pixel_accuracy", "mean_class_accuracy", "miou") if key in evaluation
    }
    return {
        "name": run.name,
        "recipe": config.recipe,
        "step": run.step(),
        "steps": config.steps,
        "init": config.init,
        "scores": scores,
    }


@dataclass(frozen=True)
class Problem:
    what: str
    # The command that repairs it, where `what` does not name the cure itself.
    repair: str | None = None


def verify(workspace: WorkspaceLike, scenes: SceneNames = None) -> list[Problem]:
    """Read every file against its checksum, and find unfinished and stale stages."""
    workspace = as_workspace(workspace)
    chosen = workspace.scenes(scenes) if scenes or not workspace.root.exists() else workspace.all_scenes()
    problems = [] if scenes else _lost_manifests(workspace)
    with progress("verifying", len(chosen), "scene") as bar:
        for scene in chosen:
            try:
                problems += [problem for name in scene.contents for problem in _verify_content(scene, name)]
            except MvsegError as error:
                problems.append(Problem(str(error)))
            bar.update()
    return problems + [problem for run in ([] if scenes else workspace.all_runs()) for problem in _verify_run(run)]


def _lost_manifests(workspace: Workspace) -> list[Problem]:
    slots = map(Scene, folders_in(workspace.root / "scenes"))
    lost = [scene for scene in slots if scene.has_view_files() and not scene.manifest_path.exists()]
    runs = map(Run, folders_in(workspace.runs_folder))
    orphans = [run for run in runs if run.checkpoint_path.exists() and not run.config_path.exists()]
    return [
        *(Problem(f"{scene.manifest_path} is missing. Render or import it again with --overwrite.") for scene in lost),
        *(
            Problem(f"{run.config_path} is missing. Repeat its training command with --run {run.name}.")
            for run in orphans
        ),
    ]


def _verify_content(scene: Scene, name: str) -> list[Problem]:
    repair = scene.repair_command(name)
    if not scene.has(name):
        return [Problem(f"{scene.folder}: its {name!r} data is {scene.state(name)}", repair)]
    series = scene.series(name)
    return [Problem(f"{series.path(file)} is {fault}", repair) for file, fault in series.faults(thorough=True).items()]


def _verify_run(run: Run) -> list[Problem]:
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
    return []
