"""The one training loop."""

import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, distributed, nn

from mvseg_cli.models.networks import build_network
from mvseg_cli.models.weights import Tensors, read_tensors
from mvseg_cli.store.runs import Run
from mvseg_cli.support.console import duration, progress, say
from mvseg_cli.support.errors import MvsegError, Stopped
from mvseg_cli.training import state
from mvseg_cli.training.events import EventLog
from mvseg_cli.training.launch import catching_stop_signals, cores_per_process
from mvseg_cli.training.samples.batches import loading
from mvseg_cli.training.start import Start
from mvseg_cli.training.trainer import Recipe, Trainer

_MOST_LOG_POINTS = 400
_TIMED_SECONDS = 10


def loader_workers(fabric: Fabric, asked: int | None) -> int:
    """On a CPU the model needs every core, and loading is a small part of a step."""
    if asked or fabric.device.type == "cpu":
        return asked or 0
    return int(np.clip(cores_per_process(min(fabric.world_size, torch.cuda.device_count())) - 1, 1, 14))


def _prepared_trainer(recipe: Recipe, run: Run, start: Start, saved: Tensors, fabric: Fabric) -> Trainer:
    """At the run's checkpoint if it has one, and otherwise at its starting weights."""
    torch.manual_seed(recipe.settings.seed)
    network = build_network(run.config.model)
    model = recipe.objective(network)
    if saved:
        state.restore_weights(run, model, network, saved)
    elif fabric.is_global_zero:
        # DDP copies the first rank's weights to the others.
        loaded = start.load_into(network)
        say(f"Starting from {start.description}" + (f": loaded the {' and '.join(loaded)}." if loaded else "."))
    trainer = Trainer(fabric, recipe, model, network)
    if saved:
        state.restore_optimizer(run, trainer.optimizer, saved)
    return trainer


def train(
    recipe: Recipe, run: Run, weights: Start, seen: Mapping[str, np.ndarray], workers: int | None, fabric: Fabric
) -> None:
    """Start or resume the run on this rank."""
    # The main rank has prepared the run's folder by the time that all have met here.
    fabric.barrier()
    settings, steps, start = recipe.settings, run.config.steps, run.step()
    saved = read_tensors(run.checkpoint_path) if start else {}
    trainer = _prepared_trainer(recipe, run, weights, saved, fabric)
    history = state.seen_views(saved, seen)
    del saved
    has_estimate = recipe.prepare(trainer.network, fabric, steps - start) or not fabric.is_global_zero
    # Ranks agree about stopping over the CPU, so that no step waits for the GPU.
    control: Any = distributed.new_group(backend="gloo") if fabric.world_size > 1 else None
    slots = range(fabric.global_rank, settings.batch_size, fabric.world_size)
    log_every = max(1 if fabric.device.type == "cpu" else 10, steps // _MOST_LOG_POINTS)
    pending: list[dict[str, Tensor]] = []
    saved_at, saved_step = time.monotonic(), start
    journal = _Journal(run, start, fabric.is_global_zero)

    with (
        catching_stop_signals() as stop,
        loading(recipe.source, range(start, steps), slots, loader_workers(fabric, workers), fabric.device) as batches,
        journal.bar,
    ):
        for done, batch in enumerate(batches, start + 1):
            pending.append(trainer.step(batch, done - 1, steps))
            if not has_estimate:
                has_estimate = journal.say_time_left(done)
            flags = torch.tensor([stop.number, time.monotonic() - saved_at >= settings.checkpoint_seconds])
            if control:
                distributed.all_reduce(flags, distributed.ReduceOp.MAX, control)
            stop_number, is_due = flags.tolist()
            saving = stop_number or is_due or done == steps
            journal.bar.update()
            if saving or done % log_every == 0:
                figures = {name: torch.stack([own[name] for own in pending]).mean().item() for name in pending[0]}
                pending.clear()
                # Gradients and the loss are the same on all ranks, so all stop together.
                if not (all(map(math.isfinite, figures.values())) and (not saving or _is_finite(trainer.model))):
                    kept = f"The checkpoint of step {saved_step} is kept" if saved_step else "No checkpoint was written"
                    raise MvsegError(
                        f"The loss stopped being finite by step {done} of {run.folder}. {kept}. Try a lower --lr."
                    )
                journal.add(done, figures | {"lr": trainer.optimizer.param_groups[-1]["lr"].item()})
            if saving:
                if fabric.is_global_zero:
                    optimizer = trainer.optimizer if done < steps else None
                    beside = history if optimizer else history | recipe.final_tensors(trainer.network, fabric.device)
                    serialized = state.serialize(run, done, trainer.model, trainer.network, optimizer, beside)
                    run.save_checkpoint(serialized, journal.history)
                fabric.barrier()
                saved_at, saved_step = time.monotonic(), done
            if stop_number and done < steps:
                if fabric.is_global_zero:
                    say(f"Saved step {done} of {steps} in {run.checkpoint_path}.")
                raise Stopped(stop_number)


def _is_finite(model: nn.Module) -> bool:
    return bool(torch.stack([value.isfinite().all() for value in model.state_dict().values()]).all())


class _Journal:
    """The progress bar, TensorBoard and metrics.json, all kept by the main rank alone."""

    def __init__(self, run: Run, start: int, is_main: bool) -> None:
        self.history = [entry for entry in run.metrics() if entry["step"] <= start]
        self.bar = progress(run.name, run.config.steps, "step", start, hidden=not is_main)
        self._events = EventLog(run, start) if is_main else None
        self._steps = run.config.steps
        self._first: tuple[int, float] | None = None

    def say_time_left(self, done: int) -> bool:
        """Once enough steps are timed. The first is left out, as it is slow."""
        first_step, since = self._first = self._first or (done, time.monotonic())
        seconds = time.monotonic() - since
        if seconds >= _TIMED_SECONDS:
            left = self._steps - done
            say(f"The other {left:,} steps will take {duration(left * seconds / (done - first_step))}.")
        return seconds >= _TIMED_SECONDS

    def add(self, step: int, figures: dict[str, float]) -> None:
        self.history.append({"step": step, **figures})
        self.bar.set_postfix(loss=f"{figures['loss']:.3f}", refresh=False)
        if self._events:
            self._events.add(step, figures)
