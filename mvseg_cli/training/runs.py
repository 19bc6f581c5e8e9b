"""Choosing a run's folder, and carrying the run out in it."""

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mvseg_cli.store.locks import locked
from mvseg_cli.store.runs import Run, RunConfig
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace, check_name
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import fingerprint
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.loop import Recipe, train
from mvseg_cli.training.settings import DEFAULT_CHANNELS, DEFAULT_ENCODER, TrainingSettings
from mvseg_cli.training.weights import Init, checkpoint_config

_DEFAULT_CROP = 384
AnySettings = TypeVar("AnySettings", bound=TrainingSettings)


@dataclass(frozen=True)
class Request:
    """The arguments that all training commands share, checked before the workspace is read."""

    devices: Devices
    run: str | None
    overwrite: bool
    # The options as given, to repeat the command.
    words: list[str]

    @classmethod
    def check(
        cls,
        settings: TrainingSettings,
        gpus: int | None,
        cpus: int | None,
        run: str | None,
        overwrite: bool,
        config: str | Path | None,
        options: dict[str, Any],
    ) -> "Request":
        devices = Devices.choose(gpus, cpus)
        if settings.batch_size < devices.count:
            raise MvsegError(f"A batch of {settings.batch_size} cannot be shared by {devices}. Raise --batch-size.")
        words = settings.flags(only={key for key, value in options.items() if value is not None} - {"init"})
        words += ["--config", str(Path(config).absolute())] if config else []
        return cls(devices, None if run is None else check_name(run, "run"), overwrite, words)


def with_architecture(settings: AnySettings, init: Init) -> AnySettings:
    """Where they are not given, the encoder and the decoder's width are those of the starting weights."""
    earlier = init.config.settings if init.config else {}
    encoder = settings.encoder or earlier.get("encoder", DEFAULT_ENCODER)
    if encoder.split(".")[0] != earlier.get("encoder", encoder).split(".")[0]:
        raise MvsegError(
            f"{init.description} has a {earlier['encoder']} encoder, not {encoder}. Leave out --encoder, "
            "or pass --init imagenet."
        )
    channels = earlier["channels"] if init.config and init.config.recipe != "dms46" else DEFAULT_CHANNELS
    return settings.model_copy(update={"encoder": encoder, "channels": settings.channels or channels})


def fitted_crop(asked: int | None, scenes: Sequence[Scene]) -> int:
    """No larger than the smallest view."""
    fits = min((min(scene.size) // 16 * 16 for scene in scenes if scene.posed), default=asked or _DEFAULT_CROP)
    if fits < 32:
        raise MvsegError("Training needs views of at least 32x32. Render or import them at a larger --size.")
    if asked and asked > fits:
        say(f"The views are smaller than --crop {asked}; using {fits}.")
    return min(asked or _DEFAULT_CROP, fits)


def require_unseen(config: RunConfig | None, scene: Scene, what: str) -> None:
    """Refuse weights that were trained on views which the scene holds out now."""
    held_then = config.held_out.get(scene.views.fingerprint) if config else None
    if held_then is not None and (leaked := set(scene.held_out()) - set(held_then)):
        raise MvsegError(
            f"{what} was trained on {len(leaked)} views that {scene.name} now holds out, "
            "so its scores would mean nothing. "
            "Restore the earlier split, or train again from pre-training on."
        )


def carry_out(
    workspace: Workspace,
    request: Request,
    command: list[str],
    recipe: Recipe,
    init: Init,
    scenes: Sequence[Scene],
    data: object,
    **facts: Any,
) -> Run:
    """`data` identifies the training data, and `facts` are further fields of the run's config."""
    settings, held_out = recipe.settings, dict(init.config.held_out) if init.config else {}
    for scene in scenes:
        require_unseen(init.config, scene, init.description)
        held_out[scene.views.fingerprint] = scene.held_out()
    config = RunConfig(
        recipe=command[-1],
        fingerprint=fingerprint(command, settings.identity(), init.identity(), data),
        started=time.time(),
        command=[
            *command,
            *(word for scene in scenes for word in ("--scene", scene.name)),
            "--init",
            init.name,
            *request.words,
        ],
        settings=settings.model_dump(mode="json") | {"init": init.name},
        steps=settings.steps or 0,
        init=init.description,
        scenes=[scene.name for scene in scenes],
        held_out=held_out,
        **facts,
    )
    with ExitStack() as locks:
        # Choosing a free name and claiming it are one step, or two commands could choose the same.
        with locked(workspace.root, workspace.runs_folder, tidy=False):
            run = _choose_run(workspace, request, config)
            if not run.config_path.exists():
                run.start_over(config)
        if request.devices.is_main:
            locks.enter_context(locked(workspace.root, run.folder))
            if not _can_continue(Run(run.folder), config, request.overwrite):
                _require_replaceable(Run(run.folder), config, request.overwrite)
                run.start_over(config)
        if not request.overwrite and run.step() >= config.steps:
            run.require_whole()
            say(f"{run.name}: already trained for {config.steps:,} steps.")
            return run
        if request.devices.is_main:
            resuming = f", resuming at step {run.step():,}" if run.step() else ""
            say(f"{run.name}: training {settings.encoder} for {config.steps:,} steps on {request.devices}{resuming}.")
        launch(request.devices, partial(train, recipe, Run(run.folder), init, workspace.workers.asked))
    if request.devices.is_main:
        say(f"{run.name}: wrote {run.checkpoint_path}; last loss {run.metrics()[-1]['loss']:.3f}.")
    return run


def _can_continue(run: Run, config: RunConfig, overwrite: bool) -> bool:
    """An unfinished run continues even with `overwrite`, so that a pre-empted job can repeat its command."""
    if not overwrite:
        return run.config.fingerprint == config.fingerprint
    try:
        run.require_whole()
        return run.config.fingerprint == config.fingerprint and run.step() < config.steps
    except MvsegError:
        return False


def _require_replaceable(run: Run, config: RunConfig, overwrite: bool) -> None:
    if run.checkpoint_path.exists() and not overwrite and run.config.fingerprint != config.fingerprint:
        changed = [key for key, value in config.settings.items() if run.config.settings.get(key) != value]
        how = f"another {', '.join(changed)}" if changed else "other data or starting weights"
        raise MvsegError(
            f"{run.folder} was trained with {how}. Pass --overwrite to replace it, or choose another --run."
        )


def _choose_run(workspace: Workspace, request: Request, config: RunConfig) -> Run:
    """The run with these very settings and data if there is one, so that the same command resumes."""
    if request.run:
        run = workspace.run_slot(request.run)
        if run.checkpoint_path.exists() and not run.config_path.exists():
            checkpoint_config(run.checkpoint_path).save(run.config_path)
        _require_replaceable(run, config, request.overwrite)
        return run
    if same := [run for run in workspace.all_runs() if run.config.fingerprint == config.fingerprint]:
        return same[0]
    slots = (workspace.run_slot(config.recipe + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    return next(run for run in slots if not (run.config_path.exists() or run.checkpoint_path.exists()))
