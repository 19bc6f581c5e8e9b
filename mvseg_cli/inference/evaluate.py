"""Scoring a run's last checkpoint on held-out views."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.inference.dms_paper import paper_figures
from mvseg_cli.inference.scoring import TestViews, score_on_rank
from mvseg_cli.inference.segmenter import finetuned_run, require_classes
from mvseg_cli.labels.maps import default_map, head_lookup
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.inference import EvaluateSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.scores import score_inputs
from mvseg_cli.store.locks import locked
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.records import LayerRecord
from mvseg_cli.store.runs import Run, RunConfig
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.seen import Familiarity, Seen
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import is_writable
from mvseg_cli.support.text import read_json
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.samples.drawing import LabelledViews


@takes(EvaluateSettings)
def evaluate(workspace: Workspace, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores on the validation split where there is one, else on the test split, with a row for each scene.

    The figures at the top are over `scenes`. Those that the model was trained on are never pooled with others.
    """
    devices, run = Devices.choose(settings.gpus, settings.cpus), finetuned_run(workspace, settings.run)
    config = run.config
    require_classes(run)
    with workspace.keeping_files(), tempfile.TemporaryDirectory() as temporary:
        scenes = list(map(ensure_mask_layers, workspace.scenes(settings.scenes or config.scenes)))
        split = settings.split or ("validation" if all(len(own.split("validation")) for own in scenes) else "test")
        truths = {scene: layer for scene in scenes if (layer := _truth_layer(scene, config, split))}
        seen = Seen.by(run.checkpoint_path, workspace.all_scenes())
        known = {scene: seen.require_unseen(scene, f"Run {run.name!r}") for scene in truths}
        space = _scored_classes(config, truths, split)
        views = {scene: _test_views(scene, layer, config, space, split) for scene, layer in truths.items()}
        tests = [
            TestViews(own, _is_rescaled(scene, config), _row(run, scene, own, known[scene], split))
            for scene, own in views.items()
            if len(own.indices)
        ]
        if not tests:
            raise MvsegError(
                f"No {split} view of {', '.join(scene.name for scene in scenes)} has true labels, and propagated "
                "ones are never scored. Label some held-out views, in `mvseg annotate` or as "
                "`mvseg suggest 20 --held-out 5` picks them."
            )
        result = {
            "run": run.name,
            "recipe": config.recipe,
            "init": config.init,
            "step": run.step(),
            "steps": config.steps,
            "split": split,
            "classes_not_in_head": list(space.classes.values())[len(config.classes.classes) :],
        }
        if figures := paper_figures(run, list(truths), split):
            result["paper"] = figures
        path = Path(temporary, "scores.json")
        launch(devices, partial(score_on_rank, run, tests, space, settings.relit, path))
        if not devices.is_main:
            return {}
        result |= read_json(path)
    _save(workspace, run, result)
    return {key: value for key, value in result.items() if key != "samples"}


def _is_rescaled(scene: Scene, config: RunConfig) -> bool:
    """The DMS paper scores its model at the stored size."""
    return not (scene.views_record.is_dms and config.model.decoder == "pyramid")


def _row(run: Run, scene: Scene, views: LabelledViews, known: Familiarity, split: Split) -> dict[str, Any]:
    """All of a scene's row but its scores."""
    return {
        "scene": scene.name,
        "split": split,
        "views": len(views.indices),
        "trained_on": known.knows_scene,
        "distance": known.distances(scene.cameras.world_from_camera[views.indices]) if scene.posed else None,
        "inputs": score_inputs(run, scene),
    }


def _save(workspace: Workspace, run: Run, result: dict[str, Any]) -> None:
    """With the rows of earlier evaluations, on other scenes or splits."""
    if not is_writable(run.folder):
        return
    with locked(workspace.root, run.evaluation_path, tidy=False):
        earlier = (run.evaluation() or {}).get("rows", [])
        rows = {(row["scene"], row["split"]): row for row in (*earlier, *result["rows"])}
        run.save_evaluation(result | {"rows": list(rows.values())})


def _truth_layer(scene: Scene, config: RunConfig, split: Split) -> LayerRecord | None:
    assert config.subject
    layers = scene.labels_of(config.subject)
    return next((layer for layer in layers if scene.layer(layer.name).present()[scene.split(split)].any()), None)


def _renamed(scene: Scene, layer: LayerRecord, config: RunConfig) -> dict[str, str] | None:
    """The map that training used, or for another scene the default one."""
    if scene.name in config.class_maps or config.classes.name not in ("ade20k", "dms"):
        return config.class_maps.get(scene.name)
    return default_map(layer.label_space, config.classes.name).by_name(layer.label_space)


def _scored_classes(config: RunConfig, truths: dict[Scene, LayerRecord], split: Split) -> LabelSpace:
    """An object class that the head lacks still counts, with no pixel right. The materials are a fixed list."""
    space = config.classes
    for scene, layer in truths.items() if config.subject == "classes" else ():
        shown = np.flatnonzero(scene.layer(layer.name).pixels_by_id(scene.split(split)))
        names = [layer.label_space.classes.get(i, "") for i in shown.tolist()]
        renamed = _renamed(scene, layer, config)
        space = space.extended(names if renamed is None else (renamed.get(name, "") for name in names))
    return space


def _test_views(scene: Scene, record: LayerRecord, config: RunConfig, space: LabelSpace, split: Split) -> LabelledViews:
    layer = scene.layer(record.name)
    lookup = head_lookup(record.label_space, list(space.classes.values()), _renamed(scene, record, config))
    view, class_id, _ = layer.counts().T
    return LabelledViews(scene.views, layer, np.intersect1d(view[lookup[class_id] >= 0], scene.split(split)), lookup)
