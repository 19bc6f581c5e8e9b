"""Scoring a run's last checkpoint on held-out views."""

import base64
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from lightning_fabric import Fabric
from PIL import Image
from torch import distributed

from mvseg_cli.inference.metrics import confusion_matrix, scores
from mvseg_cli.inference.segmenter import Segmenter, finetuned_run, require_classes
from mvseg_cli.labels.maps import default_map, head_lookup
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.inference import EvaluateSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layer
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.records import LayerRecord
from mvseg_cli.store.runs import Run, RunConfig
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.runs import require_unseen
from mvseg_cli.training.samples.labelled import LabelledViews

_PAPER = {
    "validation": {"pixel_accuracy": 0.731, "mean_class_accuracy": 0.598, "miou": 0.435},
    "test": {"pixel_accuracy": 0.729, "mean_class_accuracy": 0.585, "miou": 0.420},
}
_SAMPLE_WIDTH = 320


@dataclass(frozen=True)
class _TestViews:
    scene: str
    labelled: LabelledViews
    # DMS is scored at its stored size.
    rescale: bool


@takes(EvaluateSettings)
def evaluate(workspace: Workspace, settings: EvaluateSettings) -> dict[str, Any]:
    """Scores on the validation split where there is one, else on the test split. They are also saved in the run."""
    devices, run = Devices.choose(settings.gpus, settings.cpus), finetuned_run(workspace, settings.run)
    config = run.config
    require_classes(run)
    with workspace.keeping_files():
        scenes = list(map(ensure_mask_layer, workspace.scenes(settings.scenes or config.scenes)))
        split = settings.split or ("validation" if all(len(own.split("validation")) for own in scenes) else "test")
        truths = {scene: layer for scene in scenes if (layer := _truth_layer(scene, config, split))}
        for scene in truths:
            require_unseen(config, scene, f"Run {run.name!r}")
        space = _scored_classes(config, truths, split)
        tests = [_test_views(scene, layer, config, space, split) for scene, layer in truths.items()]
        if not any(len(test.labelled.indices) for test in tests):
            raise MvsegError(
                f"No {split} view of {', '.join(scene.name for scene in scenes)} has true labels, and propagated "
                "ones are never scored. Label some held-out views: `mvseg suggest 20 --held-out 5` picks them."
            )
        facts = {
            "run": run.name,
            "recipe": config.recipe,
            "init": config.init,
            "step": run.step(),
            "steps": config.steps,
            "split": split,
            "scenes": [test.scene for test in tests],
            "classes_not_in_head": list(space.classes.values())[len(config.classes.classes) :],
        }
        if all(scene.views_record.is_dms for scene in truths) and config.settings["classes"] == "dms46":
            facts["paper"] = _PAPER[split]
        launch(devices, partial(_evaluate_on_rank, run, tests, space, facts))
    result = run.evaluation() if devices.is_main else None
    return {key: value for key, value in (result or {}).items() if key != "samples"}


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


def _test_views(scene: Scene, record: LayerRecord, config: RunConfig, space: LabelSpace, split: Split) -> _TestViews:
    layer = scene.layer(record.name)
    lookup = head_lookup(record.label_space, list(space.classes.values()), _renamed(scene, record, config))
    view, class_id, _ = layer.counts().T
    views = np.intersect1d(view[lookup[class_id] >= 0], scene.split(split))
    return _TestViews(scene.name, LabelledViews(scene.views, layer, views, lookup), not scene.views_record.is_dms)


def _evaluate_on_rank(
    run: Run, tests: list[_TestViews], space: LabelSpace, facts: dict[str, Any], fabric: Fabric
) -> None:
    segmenter, classes = Segmenter(run, fabric.device), len(space.classes)
    items = [(test, int(view)) for test in tests for view in test.labelled.indices]

    def predict(item: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        test, view = items[item]
        color = test.labelled.views.color(view)
        return color, test.labelled.lookup[test.labelled.layer.require(view)], segmenter.indices(color, test.rescale)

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
