"""What fine-tuning for classes and for materials share: a scene's labels, and the guided decoder's job."""

import numpy as np

from mvseg_cli.labels.layers import Subject
from mvseg_cli.settings.labelling import PropagateSettings
from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.stages.propagate import Propagation
from mvseg_cli.store.records import PropagatedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.training.recipes.labelled import OnLabels
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.runs import Job, describe_choices, guided_settings
from mvseg_cli.training.samples.cached import Scale
from mvseg_cli.training.start import Beginning
from mvseg_cli.training.training_set import SceneLabels, TrainingSet


def scene_labels(
    workspace: Workspace,
    scene: Scene,
    subject: Subject,
    settings: FinetuneSettings,
    begun_with: PropagatedRecord | None = None,
) -> list[SceneLabels]:
    """The labelled training views, and where they are few, the labels propagated from them."""
    layer, training = scene.labels(subject), scene.split("train")
    if layer is None or not len(training):
        return []
    choice = PropagateSettings(**{name: getattr(settings, name) for name in PropagateSettings().stored()})
    propagation = Propagation(workspace, scene, choice, subject)
    given = SceneLabels(scene, layer, np.array(begun_with.sources) if begun_with else propagation.sources)
    if clicks := scene.clicks(subject):
        # Only the propagated layer shows what a click labels.
        given = SceneLabels(scene, propagation.ensure(), np.union1d(given.views, list(clicks)), is_checked=True)
    if not (settings.propagate and scene.posed and 0 < len(given.views) < len(training)):
        return [given]
    propagated = SceneLabels(scene, begun_with or propagation.ensure(), training)
    # The propagated layer holds the given labels too.
    return [propagated] if settings.given.get("given_share") == 0 else [given, propagated]


def format_1_run_is_named(workspace: Workspace, settings: FinetuneSettings) -> bool:
    """Such a run continues only on the labels that it began with."""
    run = workspace.run_slot(settings.run) if settings.run else None
    return bool(run and run.exists() and "features" not in run.config.settings and not settings.overwrite)


def guided_job(beginning: Beginning, data: TrainingSet, on_cpu: bool) -> Job:
    scale = Scale.of(data.sources, beginning.settings.patch)
    steps = min(3000, 600 + 50 * int(np.count_nonzero(data.pixels)))
    settings = guided_settings(beginning, scale, steps, frozen=on_cpu or not data.is_varied())
    if data.is_few() and beginning.start.has_pretrained_decoder("guided"):
        settings = settings.for_keeping_the_decoder()
    sides = scale.short_side, scale.short_side
    return finetuning_job(OnLabels(settings, data, sides), beginning, data, sides)


def finetuning_job(recipe: Supervised, beginning: Beginning, data: TrainingSet, sides: tuple[int, int]) -> Job:
    model, start = beginning.model, beginning.start
    summary = f"Fine-tuning {data}. {describe_choices(recipe.settings)} {beginning.note}".strip()
    return Job(recipe, model, start, data.scenes, data.identity(), data.subject, data.head, data.maps, sides, summary)
