"""What a workspace holds."""

from typing import Any

from mvseg_cli.settings.workspace import StatusSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scores import current_scores
from mvseg_cli.store.records import LayerRecord, Record
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace

_SCORES = ("split", "pixel_accuracy", "mean_class_accuracy", "miou")


@takes(StatusSettings)
def status(workspace: Workspace, settings: StatusSettings) -> dict[str, Any]:
    """Scenes and runs as plain data, from their JSON files alone."""
    chosen = workspace.scenes(settings.scenes) if settings.scenes else workspace.all_scenes()
    return {
        "workspace": str(workspace.root),
        "scenes": list(map(_scene_status, chosen)),
        "runs": [_run_status(workspace, run) for run in workspace.all_runs()],
    }


def _scene_status(scene: Scene) -> dict[str, Any]:
    masks, waiting = scene.mask_counts()
    return {
        "name": scene.name,
        "source": scene.manifest.source,
        "views": len(scene),
        "size": scene.manifest.size,
        "held_out": len(scene.held_out()),
        "unused": len(scene.split("unused")),
        "masks": masks,
        "masks_without_view": waiting,
        "clicks": scene.click_count(),
        "contents": {name: _content_status(scene, record) for name, record in scene.contents.items()},
    }


def _content_status(scene: Scene, record: Record) -> dict[str, Any]:
    found: dict[str, Any] = {"state": scene.state(record.name)}
    found |= record.model_dump(include={"type", "role", "settings"})
    found |= record.model_dump(include=set(record.SHOWN), exclude_none=True)
    found["other_variants"] = sum(other.name == record.name for other in scene.kept_variants())
    if isinstance(record, LayerRecord) and record.label_space.classes:
        found |= {"label_space": record.label_space.name, "classes": len(record.label_space.classes)}
    return found


def _run_status(workspace: Workspace, run: Run) -> dict[str, Any]:
    config, (evaluation, rows) = run.config, current_scores(workspace, run)
    return {
        "name": run.name,
        "recipe": config.recipe,
        "step": run.step(),
        "steps": config.steps,
        "init": config.init,
        "scores": {key: evaluation[key] for key in _SCORES} if evaluation else {},
        "scores_by_scene": [{key: row[key] for key in ("scene", "trained_on", "distance", *_SCORES)} for row in rows],
    }
