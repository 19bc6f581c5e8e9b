"""Choosing a run's folder, and training in it."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from mvseg_cli.labels.layers import Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.models.spec import ModelSpec
from mvseg_cli.settings.training import TrainingSettings
from mvseg_cli.store import json_files
from mvseg_cli.store.locks import locked
from mvseg_cli.store.runs import Run, RunConfig
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.seen import Seen
from mvseg_cli.store.workspace import Workspace, check_name
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.loop import train
from mvseg_cli.training.samples.cached import Scale
from mvseg_cli.training.start import RANDOM, AnySettings, Beginning, Start
from mvseg_cli.training.trainer import Recipe


@dataclass(frozen=True)
class Job:
    """All that decides what a run learns."""

    recipe: Recipe
    model: ModelSpec
    start: Start
    scenes: Sequence[Scene]
    # Anything that `fingerprint` takes, and that changes with the training data.
    data: object
    subject: Subject | None = None
    classes: LabelSpace = field(default_factory=LabelSpace)
    class_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    short_side: tuple[int, int] = (0, 0)
    # What it learns from, and with what, in words.
    summary: str = ""

    def fingerprint(self, like: RunConfig | None = None) -> str:
        settings = self.recipe.settings
        identity = settings.identity(like.settings if like else None)
        return fingerprint(settings.COMMAND.split(), identity, self.start.identity(), self.data)

    def is_that_of(self, run: Run) -> bool:
        return run.config.fingerprint == self.fingerprint(run.config)

    def config(self, seen: Seen) -> RunConfig:
        settings, start = self.recipe.settings, self.start
        names = [scene.name for scene in self.scenes]
        assert settings.steps
        patch = settings.patch if self.model.decoder == "guided" else None
        chosen = {"classes": len(self.classes.classes), "frozen_encoder": settings.freeze_encoder, "patch": patch}
        return RunConfig(
            recipe=settings.COMMAND.split()[-1],
            fingerprint=self.fingerprint(),
            started=time.time(),
            command=settings.words(scenes=names, init=start.name),
            settings=settings.stored() | {"init": start.name},
            model=self.model.model_copy(update=chosen),
            steps=settings.steps,
            init=start.description,
            scenes=names,
            seen=seen.scenes,
            subject=self.subject,
            classes=self.classes,
            class_maps=self.class_maps,
            short_side=self.short_side,
        )


def checked_devices(settings: TrainingSettings) -> Devices:
    """Refuses what is wrong with the settings alone, before the workspace is read."""
    devices = Devices.choose(settings.gpus, settings.cpus)
    if settings.batch_size < devices.count:
        raise MvsegError(f"A batch of {settings.batch_size} cannot be shared by {devices}. Raise --batch-size.")
    if settings.run is not None:
        check_name(settings.run, "run")
    return devices


def fitted_crop(settings: TrainingSettings, scenes: Sequence[Scene]) -> int:
    """No larger than the smallest view."""
    fits = min((min(scene.size) // 16 * 16 for scene in scenes if scene.posed), default=settings.crop)
    if fits < 32:
        raise MvsegError("Training needs views of at least 32x32. Render or import them at a larger --size.")
    if "crop" in settings.given and settings.crop > fits:
        say(f"The views are smaller than --crop {settings.crop}; using {fits}.")
    return min(settings.crop, fits)


def guided_settings(beginning: Beginning[AnySettings], scale: Scale, steps: int, frozen: bool) -> AnySettings:
    """With the guided decoder's sizes and rates. `steps` is for a frozen encoder."""
    is_random = beginning.start.name == RANDOM
    settings = beginning.settings.for_guided_decoder(frozen and not is_random, scale.patch, scale.pictures, steps)
    settings = settings.for_start(is_random, transformer=False)
    return settings.replaced(crop=min(settings.crop, scale.largest_crop))


def describe_choices(settings: TrainingSettings) -> str:
    encoder = "frozen" if settings.freeze_encoder else "trained too"
    scale = f", {settings.patch} px a patch" if settings.decoder == "guided" else ""
    return (
        f"The {settings.decoder} decoder, with the encoder {encoder}{scale}, "
        f"and {settings.batch_size} crops of {settings.crop} px a step."
    )


def job_for_machine(workspace: Workspace, devices: Devices, job: Callable[[bool], Job]) -> Job:
    """`job` takes whether it is for a CPU. A run that this command began on the other kind continues as it began."""
    on_cpu = devices.accelerator == "cpu"
    here = job(on_cpu)
    settings = here.recipe.settings
    runs = [run for run in workspace.all_runs() if settings.run in (None, run.name)]
    runs = [run for run in runs if run.config.recipe == settings.COMMAND.split()[-1]]
    if settings.overwrite or settings.gpus or settings.cpus:
        runs = [run for run in runs if not run.is_finished()]
    if not runs or any(map(here.is_that_of, runs)):
        return here
    elsewhere = job(not on_cpu)
    return elsewhere if any(map(elsewhere.is_that_of, runs)) else here


def train_run(workspace: Workspace, devices: Devices, job: Job) -> Run:
    """Start the job's run, continue it, or find it finished."""
    if devices.is_main:
        say(job.summary)
    seen = job.start.seen(workspace)
    for scene in job.scenes:
        seen.require_unseen(scene, job.start.description)
    seen = seen.with_training_views(job.scenes)
    config, overwrite = job.config(seen), job.recipe.settings.overwrite
    with ExitStack() as locks:
        # Choosing a free name and claiming it are one step, or two commands could choose the same.
        with locked(workspace.root, workspace.runs_folder, tidy=False):
            run = _choose_run(workspace, job, config.recipe)
            if not run.exists():
                run.start_over(config)
        if devices.is_main:
            locks.enter_context(locked(workspace.root, run.folder))
            # Another command may have changed the run while this one waited.
            run = Run(run.folder)
            if not _can_continue(run, job):
                _require_replaceable(run, job)
                run.start_over(config)
            elif json_files.fault(run.config_path):
                run.save_config()
        if not overwrite and run.step() >= config.steps:
            run.require_whole()
            return run
        if devices.is_main:
            resuming = f", resuming at step {run.step():,}" if run.step() else ""
            say(f"{run.name}: training {config.model.encoder.name} for {config.steps:,} steps on {devices}{resuming}.")
        launch(devices, partial(train, job.recipe, Run(run.folder), job.start, seen.arrays(), workspace.workers.asked))
    run.built = True
    return run


def _can_continue(run: Run, job: Job) -> bool:
    """An unfinished run continues even with `overwrite`, so that a pre-empted job can repeat its command."""
    if not job.recipe.settings.overwrite:
        return job.is_that_of(run)
    try:
        run.require_whole()
        return job.is_that_of(run) and not run.is_finished()
    except MvsegError:
        return False


def _require_replaceable(run: Run, job: Job) -> None:
    settings = job.recipe.settings
    if run.checkpoint_path.exists() and not settings.overwrite and not job.is_that_of(run):
        changed = settings.differing_from(run.config.settings)
        how = f"another {', '.join(changed)}" if changed else "other data or starting weights"
        raise MvsegError(
            f"{run.folder} was trained with {how}. Pass --overwrite to replace it, or choose another --run."
        )


def _choose_run(workspace: Workspace, job: Job, recipe: str) -> Run:
    """The run with these very settings and data if there is one, so that the same command resumes."""
    if name := job.recipe.settings.run:
        run = workspace.run_slot(name)
        for path in run.files_in_the_way():
            raise MvsegError(f"{path} exists, and mvseg did not write it. Move it away, or choose another --run.")
        _require_replaceable(run, job)
        return run
    if same := next(filter(job.is_that_of, workspace.all_runs()), None):
        return same
    slots = (workspace.run_slot(recipe + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    return next(run for run in slots if not (run.exists() or run.files_in_the_way()))
