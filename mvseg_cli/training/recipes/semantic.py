"""Fine-tuning for a scene's object classes."""

from dataclasses import replace
from functools import partial

import numpy as np

from mvseg_cli.labels.layers import MACHINE
from mvseg_cli.labels.maps import ClassMap, default_map
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.training import CAMERA_CHANGES, SemanticSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.propagate import HOW_TO_LABEL
from mvseg_cli.stages.remap import ensure_remapped, source_layer
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.records import LayerRecord, PropagatedRecord
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.adoption import choose_beginning
from mvseg_cli.training.recipes.finetuning import finetuning_job, format_1_run_is_named, guided_job, scene_labels
from mvseg_cli.training.recipes.labelled import OnLabels
from mvseg_cli.training.runs import Job, checked_devices, fitted_crop, job_for_machine, train_run
from mvseg_cli.training.samples.drawing import image_sizes
from mvseg_cli.training.start import RANDOM, Beginning
from mvseg_cli.training.training_set import SceneLabels, TrainingSet

# The papers' tables map these to ADE20K.
_MAPPED_BY_DEFAULT = ("replica", "avd")


@takes(SemanticSettings)
def finetune_semantic(workspace: Workspace, settings: SemanticSettings) -> Run:
    devices = checked_devices(settings)
    if settings.paper:
        settings = settings.with_defaults(propagate=False)
    with workspace.keeping_files():
        scenes = _scenes(workspace, settings)
        beginning = choose_beginning(workspace, settings, scenes, "deeplab", on_foundation=True)
        data = _training_set(workspace, scenes, settings)
        if data.novelty:
            beginning = replace(beginning, settings=beginning.settings.beside_other_labels(data.novelty))
        if beginning.model.decoder == "guided":
            job = job_for_machine(workspace, devices, partial(guided_job, beginning, data))
        else:
            job = _deeplab_job(beginning, data)
            # A run from format 1 goes on with the augmentation that it began with.
            earlier = [run for run in workspace.all_runs() if "camera_changes" not in run.config.settings]
            if not (settings.paper or any(job.is_that_of(run) and settings.run in (None, run.name) for run in earlier)):
                robust = beginning.settings.with_defaults(camera_changes=CAMERA_CHANGES)
                job = _deeplab_job(replace(beginning, settings=robust), data)
        return train_run(workspace, devices, job)


def _deeplab_job(beginning: Beginning[SemanticSettings], data: TrainingSet) -> Job:
    start = beginning.start
    settings = beginning.settings.for_start(start.name == RANDOM, beginning.model.encoder.is_transformer)
    if data.is_few():
        settings = settings.for_few_views()
    settings = settings.replaced(crop=fitted_crop(settings, data.scenes))
    shorter = [min(size) for size in image_sizes(data.sources)]
    sides = min(shorter), max(shorter)
    return finetuning_job(OnLabels(settings, data, sides), beginning, data, sides)


def _scenes(workspace: Workspace, settings: SemanticSettings) -> list[Scene]:
    def suits(scene: Scene) -> bool:
        return bool(source_layer(scene, "classes") or scene.is_annotated())

    how = HOW_TO_LABEL
    if any(scene.is_annotated("materials") for scene in workspace.scenes(settings.scenes)):
        how = "material masks are for `mvseg finetune dms46`, unless given with `mvseg labels DIR --no-materials`"
    scenes = scenes_where(workspace, settings.scenes, suits, f"a scene with labelled views ({how})")
    # A run that is under way keeps the labels that it began with.
    under_way = {name for run in workspace.all_runs() if not run.is_finished() for name in run.config.scenes}
    return [ensure_mask_layers(scene, over_source=scene.name not in under_way) for scene in scenes]


def _training_set(workspace: Workspace, scenes: list[Scene], settings: SemanticSettings) -> TrainingSet:
    """Its head covers the classes met in training."""
    classes, maps = _all_classes(workspace, scenes, settings)
    labels = [own for scene in scenes for own in _labels(workspace, scene, settings)]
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
    # A data set's own machine labels were spread from all its labelled views, held-out ones included.
    if MACHINE in scene.contents and settings.propagate and not scene.held_out() and not settings.label_fraction:
        given = scene_labels(workspace, scene, "classes", settings.replaced(propagate=False))
        others = np.setdiff1d(scene.split("train"), given[0].views if given else [])
        return [*given, SceneLabels(scene, scene.current(MACHINE, LayerRecord), others)]
    return scene_labels(workspace, scene, "classes", settings, _format_1_layer(workspace, scene, settings))


def _format_1_layer(workspace: Workspace, scene: Scene, settings: SemanticSettings) -> PropagatedRecord | None:
    """The propagated labels that a run from format 1 began with."""
    if not format_1_run_is_named(workspace, settings):
        return None
    records = (own for own in (*scene.contents.values(), *scene.kept_variants()) if isinstance(own, PropagatedRecord))
    record = next((own for own in records if "features" not in own.settings), None)
    return record and scene.variant(record, thorough=True)
