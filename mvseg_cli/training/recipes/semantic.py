"""Fine-tuning for a scene's object classes."""

import numpy as np

from mvseg_cli.labels.layers import MACHINE
from mvseg_cli.labels.maps import ClassMap, default_map
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.models.spec import ModelSpec, working_scale
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.settings.training import SemanticSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import ensure_mask_layer
from mvseg_cli.stages.propagate import HOW_TO_LABEL, Propagation
from mvseg_cli.stages.remap import ensure_remapped, source_layer
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.records import LayerRecord, PropagatedRecord
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.launch import Devices
from mvseg_cli.training.recipes.classes import OnCachedFeatures, OnImages
from mvseg_cli.training.recipes.supervised import finetuning_start
from mvseg_cli.training.runs import Job, checked_devices, fitted_crop, train_run
from mvseg_cli.training.samples.cached import patches_a_view, pictures_that_fit
from mvseg_cli.training.start import PRETRAINED, RANDOM, Start, choose_model, resolve_start
from mvseg_cli.training.training_set import SceneLabels, TrainingSet

# The papers' tables map these to ADE20K.
_MAPPED_BY_DEFAULT = ("replica", "avd")


@takes(SemanticSettings)
def finetune_semantic(workspace: Workspace, settings: SemanticSettings) -> Run:
    devices, start = checked_devices(settings), finetuning_start(workspace, settings)
    settings = settings.for_encoder(from_timm=start.name == PRETRAINED)
    if start.name == PRETRAINED:
        # Their description names the encoder's own training set.
        start = resolve_start(workspace, PRETRAINED, settings.encoder)
    is_chosen = "decoder" in settings.given or settings.paper
    settings, model = choose_model(settings, start, settings.decoder if is_chosen else None)
    with workspace.keeping_files():
        data = _training_set(workspace, settings.for_propagated_labels())
        if any(source.derived for source in data.sources):
            settings = settings.for_propagated_labels()
        if model.decoder == "guided":
            job = _guided_job_for(workspace, devices, settings, model, start, data)
        else:
            job = _deeplab_job(settings, model, start, data)
        if devices.is_main:
            say(f"Fine-tuning {data}. {_choices(job)}")
            if start.config and not settings.init and not settings.paper:
                say("It builds on the newest pre-training. `mvseg finetune semantic --init imagenet` builds on DINOv2.")
        return train_run(workspace, devices, job)


def _deeplab_job(settings: SemanticSettings, model: ModelSpec, start: Start, data: TrainingSet) -> Job:
    settings = settings.for_start(start.name == RANDOM, model.encoder.is_transformer)
    if len(data) < sum(len(scene.split("train")) for scene in data.scenes if scene.posed) / 2:
        settings = settings.for_few_views(after_place_loss=start.knows_places_of(data.scenes))
    settings = settings.replaced(crop=fitted_crop(settings, data.scenes))
    sides = [min(size) for size in _image_sizes(data)]
    return _job(OnImages, settings, model, start, data, (min(sides), max(sides)))


def _guided_job_for(
    workspace: Workspace,
    devices: Devices,
    settings: SemanticSettings,
    model: ModelSpec,
    start: Start,
    data: TrainingSet,
) -> Job:
    """This machine's, unless the same command began a run on the other kind: that one then continues as it began."""
    sizes = sorted(_image_sizes(data), key=min)
    width, height = sizes[len(sizes) // 2]
    side, patch = working_scale((width, height), patches_a_view(data.sources))
    patches = round(width * height * (side / min(width, height) / (settings.patch or patch)) ** 2)
    limits.require_at_most(patches, limits.PATCHES_A_VIEW, "patches", "A view", "Pass a larger --patch.")

    def job(frozen: bool) -> Job:
        own = settings.replaced(decoder="guided").for_guided_decoder(
            frozen, patch, pictures_that_fit(patches), len(data.pixels)
        )
        own = own.for_start(start.name == RANDOM, transformer=False)
        own = own.replaced(crop=min(own.crop, max(32, side // 16 * 16)))
        spec = model.model_copy(update={"frozen_encoder": own.freeze_encoder, "patch": own.patch})
        return _job(OnCachedFeatures if own.freeze_encoder else OnImages, own, spec, start, data, (side, side))

    can_freeze = start.name != RANDOM
    here, elsewhere = job(can_freeze and devices.accelerator == "cpu"), job(can_freeze and devices.accelerator != "cpu")
    runs = [run for run in workspace.all_runs() if settings.run in (None, run.name)]
    if settings.overwrite or settings.gpus or settings.cpus:
        runs = [run for run in runs if not run.is_finished()]
    return next((own for own in (here, elsewhere) if any(map(own.is_that_of, runs))), here)


def _job(
    recipe: type[OnImages],
    settings: SemanticSettings,
    model: ModelSpec,
    start: Start,
    data: TrainingSet,
    sides: tuple[int, int],
) -> Job:
    return Job(
        recipe(settings, data, sides),
        model,
        start,
        data.scenes,
        data.identity(),
        "classes",
        data.head,
        data.maps,
        sides,
    )


def _choices(job: Job) -> str:
    model, settings = job.model, job.recipe.settings
    encoder = "frozen" if model.frozen_encoder else "trained too"
    scale = f", {model.patch} px a patch" if model.patch else ""
    return (
        f"The {model.decoder} decoder, with the encoder {encoder}{scale}, "
        f"and {settings.batch_size} crops of {settings.crop} px a step."
    )


def _image_sizes(data: TrainingSet) -> list[tuple[int, int]]:
    """Of a sample of the images."""
    sampled = [(own.views, view) for own in data.sources for view in own.indices[:: len(own.indices) // 16 + 1]]
    return [views.color(view).shape[1::-1] for views, view in sampled]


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
    training, labelled, given = scene.split("train"), np.empty(0, np.int64), []
    choice = PropagateSettings(**{name: getattr(settings, name) for name in PropagateSettings().stored()})
    propagation, begun_with = Propagation(workspace, scene, choice), _format_1_layer(workspace, scene, settings)
    if layer := scene.labels("classes"):
        labelled = np.array(begun_with.sources) if begun_with else propagation.sources
        given = [SceneLabels(scene, layer, labelled)]
    if not settings.propagate:
        return given
    # A data set's own machine labels were spread from all its labelled views, held-out ones included.
    if MACHINE in scene.contents and not scene.held_out() and not settings.label_fraction:
        return [*given, SceneLabels(scene, scene.current(MACHINE, LayerRecord), np.setdiff1d(training, labelled))]
    if scene.posed and 0 < len(labelled) < len(training):
        propagated = SceneLabels(scene, begun_with or propagation.ensure(), training)
        return [*given, propagated] if settings.given_share else [propagated]
    return given


def _format_1_layer(workspace: Workspace, scene: Scene, settings: SemanticSettings) -> PropagatedRecord | None:
    """The propagated labels that a run from format 1 began with, which only they can continue."""
    run = workspace.run_slot(settings.run) if settings.run else None
    if not (run and run.exists() and "features" not in run.config.settings) or settings.overwrite:
        return None
    records = (own for own in (*scene.contents.values(), *scene.kept_variants()) if isinstance(own, PropagatedRecord))
    record = next((own for own in records if "features" not in own.settings), None)
    return record and scene.variant(record, thorough=True)
