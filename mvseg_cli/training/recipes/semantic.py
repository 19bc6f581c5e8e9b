"""Fine-tuning for a scene's object classes."""

import numpy as np
import torch

from mvseg_cli.labels.layers import MACHINE
from mvseg_cli.labels.maps import ClassMap, default_map
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.settings.training import SemanticSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layer
from mvseg_cli.stages.propagate import HOW_TO_LABEL, ensure_propagated, labelled_views
from mvseg_cli.stages.remap import ensure_remapped, source_layer
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.records import LayerRecord
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.losses import root_class_weights
from mvseg_cli.training.recipes.supervised import Supervised, finetuning_start
from mvseg_cli.training.runs import Job, checked_devices, fitted_crop, train_run
from mvseg_cli.training.start import RANDOM, choose_model
from mvseg_cli.training.training_set import SceneLabels, TrainingSet

# The papers' tables map these to ADE20K.
_MAPPED_BY_DEFAULT = ("replica", "avd")


@takes(SemanticSettings)
def finetune_semantic(workspace: Workspace, settings: SemanticSettings) -> Run:
    devices, start = checked_devices(settings), finetuning_start(workspace, settings)
    settings, model = choose_model(settings, start, "deeplab")
    with workspace.keeping_files():
        data = _training_set(workspace, settings)
        if devices.is_main:
            say(f"Fine-tuning {data}.")
        settings = settings.for_start(start.name == RANDOM, model.encoder.is_transformer)
        if len(data) < sum(len(scene.split("train")) for scene in data.scenes if scene.posed) / 2:
            settings = settings.for_few_views(after_place_loss=start.knows_places_of(data.scenes))
        settings = settings.replaced(crop=fitted_crop(settings, data.scenes))
        recipe = Supervised(settings, data.sources, root_class_weights(torch.tensor(data.pixels)).numpy())
        job = Job(
            recipe, model, start, data.scenes, data.identity(), "classes", data.head, data.maps, _short_sides(data)
        )
        return train_run(workspace, devices, job)


def _short_sides(data: TrainingSet) -> tuple[int, int]:
    """The least and the greatest, in a sample of the images."""
    sides = []
    for source in data.sources:
        sides += [min(source.views.color(view).shape[:2]) for view in source.indices[:: len(source.indices) // 16 + 1]]
    return min(sides), max(sides)


def _training_set(workspace: Workspace, settings: SemanticSettings) -> TrainingSet:
    """Its head covers the classes met in training."""
    need = f"a scene with labelled views ({HOW_TO_LABEL})"
    scenes = scenes_where(workspace, settings.scenes, lambda s: source_layer(s, "classes") or s.masks(), need)
    # A run that is under way keeps the labels that it began with.
    under_way = {name for run in workspace.all_runs() if not run.is_finished() for name in run.config.scenes}
    scenes = [ensure_mask_layer(scene, over_source=scene.name not in under_way) for scene in scenes]
    classes, maps = _all_classes(workspace, scenes, settings)
    labels = [own for scene in scenes if len(scene.split("train")) for own in _labels(workspace, scene, settings)]
    pixels = TrainingSet.gather(scenes, labels, classes, maps).pixels
    met = {i: name for (i, name), count in zip(classes.classes.items(), pixels, strict=True) if count}
    if len(met) < 2:
        raise MvsegError(
            f"The training views show only the class {next(iter(met.values()))!r}, so a model would give it to every "
            "pixel. Unlabelled pixels teach nothing: label another class, such as `background`."
        )
    return TrainingSet.gather(scenes, labels, LabelSpace(name=classes.name, classes=met), maps)


def _all_classes(
    workspace: Workspace, scenes: list[Scene], settings: SemanticSettings
) -> tuple[LabelSpace, dict[str, dict[str, str]]]:
    """All the classes that could be learnt, and each scene's map to them by name."""
    layers = {scene: layer for scene in scenes if (layer := source_layer(scene, "classes"))}
    spaces, maps = [layer.label_space for layer in layers.values()], {}
    by_default = settings.classes is None and any(space.name in _MAPPED_BY_DEFAULT for space in spaces)
    if by_default or settings.classes in ("ade20k", "remapped"):
        class_maps = {scene: _class_map(workspace, scene, layer, settings) for scene, layer in layers.items()}
        maps = {scene.name: own.by_name(layers[scene].label_space) for scene, own in class_maps.items()}
        spaces = [own.target for own in class_maps.values()]
    head = spaces[0]
    for space in spaces[1:]:
        head = head.merged(space)
    return LabelSpace(name=head.name, classes=dict(sorted(head.classes.items()))), maps


def _class_map(workspace: Workspace, scene: Scene, layer: LayerRecord, settings: SemanticSettings) -> ClassMap:
    in_force = ensure_remapped(workspace, scene, layer)
    if settings.classes == "ade20k" and in_force.target.name != "ade20k":
        return default_map(layer.label_space, "ade20k")
    return in_force


def _labels(workspace: Workspace, scene: Scene, settings: SemanticSettings) -> list[SceneLabels]:
    training, labelled, own_labels = scene.split("train"), np.empty(0, np.int64), []
    choice = PropagateSettings(label_fraction=settings.label_fraction, choose=settings.choose, seed=settings.seed)
    if layer := scene.labels("classes"):
        labelled = labelled_views(workspace, scene, choice)
        own_labels = [SceneLabels(scene, layer, labelled)]
    if not settings.propagate:
        return own_labels
    # A data set's own machine labels were spread from all its labelled views, held-out ones included.
    if MACHINE in scene.contents and not scene.held_out() and not settings.label_fraction:
        return [*own_labels, SceneLabels(scene, scene.current(MACHINE, LayerRecord), np.setdiff1d(training, labelled))]
    if scene.posed and 0 < len(labelled) < len(training):
        return [SceneLabels(scene, ensure_propagated(workspace, scene, labelled, choice), training)]
    return own_labels
