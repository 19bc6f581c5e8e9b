"""Scoring a run's last checkpoint on held-out views."""

import base64
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from lightning_fabric import Fabric
from PIL import Image
from torch import distributed

from mvseg_cli.labels.maps import default_map
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.runs import Run, RunConfig
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import SceneNames, WorkspaceLike, as_workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.label_data import LabelledViews
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.metrics import confusion_matrix, head_lookup, scores
from mvseg_cli.training.runs import require_unseen
from mvseg_cli.training.segmenter import Segmenter, finetuned_run

_PAPER = {
    "validation": {"pixel_accuracy": 0.731, "mean_class_accuracy": 0.598, "miou": 0.435},
    "test": {"pixel_accuracy": 0.729, "mean_class_accuracy": 0.585, "miou": 0.420},
}
_SAMPLE_WIDTH = 320


@dataclass(frozen=True)
class _Exam:
    scene: str
    labelled: LabelledViews
    # DMS is scored at its stored size.
    rescale: bool


def evaluate(
    workspace: WorkspaceLike,
    run: str | None = None,
    scenes: SceneNames = None,
    *,
    split: Split | None = None,
    gpus: int | None = None,
    cpus: int | None = None,
) -> dict[str, Any]:
    """Scores on the validation split where there is one, else on the test split. They are also saved in the run."""
    devices, workspace = Devices.choose(gpus, cpus), as_workspace(workspace)
    chosen = finetuned_run(workspace, run)
    config = chosen.config
    tested = workspace.scenes(scenes or config.scenes)
    split = split or ("validation" if all(len(scene.split("validation")) for scene in tested) else "test")
    truths = {scene: layer for scene in tested if (layer := _truth_layer(scene, config, split))}
    renamed = {scene: _renamed(scene, layer, config) for scene, layer in truths.items()}
    space = config.classes
    for scene, layer in truths.items():
        require_unseen(config, scene, f"Run {chosen.name!r}")
        if config.recipe == "semantic":
            # A class that the head lacks still counts, with no pixel right.
            shown = np.flatnonzero(scene.layer(layer).pixels_by_id(scene.split(split)))
            names = [scene.space(layer).classes.get(i, "") for i in shown.tolist()]
            space = space.extended(names if (own := renamed[scene]) is None else (own.get(name, "") for name in names))
    exams = []
    for scene, layer in truths.items():
        lookup = head_lookup(scene.space(layer), list(space.classes.values()), renamed[scene])
        view, class_id, _ = scene.layer(layer).counts().T
        views = np.intersect1d(view[lookup[class_id] >= 0], scene.split(split))
        exams.append(_Exam(scene.name, LabelledViews(scene.views, scene.layer(layer), views, lookup), not scene.is_dms))
    if not sum(len(exam.labelled.indices) for exam in exams):
        raise MvsegError(
            f"No {split} view of {', '.join(scene.name for scene in tested)} has true labels, "
            "and propagated ones are never "
            "scored. Label some held-out views: `mvseg suggest 20 --held-out 5` picks them."
        )
    facts = {
        "run": chosen.name,
        "recipe": config.recipe,
        "init": config.init,
        "step": chosen.step(),
        "steps": config.steps,
        "split": split,
    }
    facts |= {
        "scenes": [exam.scene for exam in exams],
        "classes_not_in_head": list(space.classes.values())[len(config.classes.classes) :],
    }
    if all(scene.is_dms for scene in truths) and config.settings["classes"] == "dms46" and split in _PAPER:
        facts["paper"] = _PAPER[split]
    launch(devices, partial(_evaluate_on_rank, chosen, exams, space, facts))
    return (
        {key: value for key, value in (chosen.evaluation() or {}).items() if key != "samples"}
        if devices.is_main
        else {}
    )


def _truth_layer(scene: Scene, config: RunConfig, split: Split) -> str | None:
    layers = ("material",) if config.recipe == "dms46" else ("given", "semantic")
    return next(
        (name for name in layers if name in scene.contents and scene.layer(name).present()[scene.split(split)].any()),
        None,
    )


def _renamed(scene: Scene, layer: str, config: RunConfig) -> dict[str, str] | None:
    """The map that training used, or for another scene the default one."""
    if scene.name in config.class_maps or config.classes.name not in ("ade20k", "dms"):
        return config.class_maps.get(scene.name)
    return default_map(scene.space(layer), config.classes.name).by_name(scene.space(layer))


def _evaluate_on_rank(run: Run, exams: list[_Exam], space: LabelSpace, facts: dict[str, Any], fabric: Fabric) -> None:
    segmenter, classes = Segmenter(run.checkpoint_path, fabric.device), len(space.classes)
    items = [(exam, int(view)) for exam in exams for view in exam.labelled.indices]

    def predict(item: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        exam, view = items[item]
        color = exam.labelled.views.color(view)
        return color, exam.labelled.lookup[exam.labelled.layer.require(view)], segmenter.indices(color, exam.rescale)

    confusion, accuracy = np.zeros((classes, classes), np.int64), np.zeros(len(items))
    own = range(fabric.global_rank, len(items), fabric.world_size)
    with progress("evaluating", len(own), "view", hidden=not fabric.is_global_zero) as bar:
        for item in own:
            counts = confusion_matrix(*predict(item)[1:], classes)
            confusion += counts
            accuracy[item] = counts.trace() / counts.sum()
            bar.update()
    if fabric.world_size > 1:
        gathered: list[Any] = [None] * fabric.world_size
        distributed.all_gather_object(gathered, (confusion, accuracy))
        confusion, accuracy = map(sum, zip(*gathered, strict=True))  # type: ignore[assignment]
    if fabric.is_global_zero:
        ranked = np.argsort(accuracy, kind="stable")
        shown = ranked[np.unique([*range(min(3, len(ranked))), *np.linspace(0, len(ranked) - 1, 6).astype(int)])]
        samples = [
            {
                "scene": items[item][0].scene,
                "view": items[item][1],
                "accuracy": accuracy[item],
                **_thumbnails(*predict(item), space),
            }
            for item in shown
        ]
        result = scores(confusion, list(space.classes.values()))
        colors = dict(zip(space.classes.values(), space.palette()[list(space.classes)].tolist(), strict=True))
        result["classes"] = [row | {"color": colors[row["name"]]} for row in result["classes"]]
        run.save_evaluation(facts | {"views": len(items)} | result | {"samples": samples})


def _thumbnails(color: np.ndarray, truth: np.ndarray, predicted: np.ndarray, space: LabelSpace) -> dict[str, str]:
    """Base64 images for the report, which does not load the model."""
    scale = min(1, _SAMPLE_WIDTH / max(truth.shape))
    size = max(1, round(truth.shape[1] * scale)), max(1, round(truth.shape[0] * scale))
    colors = space.palette()[[*space.classes, 0]]
    encoded = {
        "photo": images.encode(Image.fromarray(color).resize(size, Image.Resampling.LANCZOS), "JPEG", quality=90),
        "truth": images.encode_png(colors[images.resize_nearest(truth, size)]),
        "prediction": images.encode_png(colors[images.resize_nearest(predicted, size)]),
    }
    return {name: base64.b64encode(data).decode() for name, data in encoded.items()}
