"""Which of a run's saved scores still hold."""

from typing import Any

from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.fingerprint import fingerprint


def score_inputs(run: Run, scene: Scene) -> str:
    """Changes with the checkpoint, the views, the split and the true labels."""
    layers = scene.labels_of(run.config.subject or "classes")
    truth = [(layer.fingerprint, scene.state(layer.name)) for layer in layers]
    return fingerprint(run.step(), scene.views_record.fingerprint, scene.split_names(), truth)


def current_scores(workspace: Workspace, run: Run) -> tuple[dict[str, Any] | None, list[dict[str, Any]]]:
    """The last evaluation, if all of it still holds, and each scene's row from any evaluation that does."""
    evaluation = run.evaluation()
    if evaluation is None:
        return None, []
    rows = [row for row in evaluation.get("rows", []) if _holds(workspace.scene_slot(row["scene"]), run, row)]
    if "rows" in evaluation:
        holding = {row["scene"] for row in rows if row["split"] == evaluation["split"]}
    else:
        holding = {name for name in evaluation["scenes"] if _is_as_trained(workspace.scene_slot(name), run)}
    return evaluation if holding >= set(evaluation["scenes"]) else None, rows


def describe_distance(row: dict[str, Any]) -> str:
    """How far a row's views are from what the model was trained on, in words."""
    if not row["trained_on"]:
        return "the model has not seen this scene"
    if not (own := row["distance"]):
        return "it was trained on other images of this set"
    return (
        f"the nearest training view is typically {own['metres']:.2f} m and {own['degrees']:.0f}° away, "
        f"and at the closest {own['least_metres']:.2f} m and {own['least_degrees']:.0f}°"
    )


def _holds(scene: Scene, run: Run, row: dict[str, Any]) -> bool:
    return scene.exists() and row["inputs"] == score_inputs(run, scene)


def _is_as_trained(scene: Scene, run: Run) -> bool:
    """Format 1 kept no inputs with a score, only the split that the run was trained with."""
    now = (scene.views_record.fingerprint, scene.held_out()) if scene.exists() else None
    return any((own.views, own.held_out) == now for own in run.config.seen)
