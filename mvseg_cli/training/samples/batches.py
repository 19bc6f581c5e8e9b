"""Loading. A sample depends only on the seed, the step and its slot in the global batch."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.launch import LOADER_DIED, exit_with_parent

Sample = dict[str, Any]
Batch = dict[str, Any]
SampleSource = Callable[[int, int], Sample]


def collate(samples: list[Sample]) -> Batch:
    """Arrays are stacked, with zeros where their first axes differ. Anything else stays a list, on the host."""
    batch: Batch = {}
    for key, first in samples[0].items():
        values = [sample[key] for sample in samples]
        if isinstance(first, np.ndarray):
            longest = max(map(len, values))
            padded = [
                v if len(v) == longest else np.pad(v, [(0, longest - len(v))] + [(0, 0)] * (v.ndim - 1)) for v in values
            ]
            batch[key] = default_collate([np.ascontiguousarray(value) for value in padded])
        else:
            batch[key] = values
    return batch


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {
        key: value.to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value
        for key, value in batch.items()
    }


class _Steps(Dataset):
    def __init__(self, source: SampleSource, slots: range) -> None:
        self._source, self._slots = source, slots

    def __getitem__(self, step: int) -> Batch | MvsegError:
        try:
            return collate([self._source(step, slot) for slot in self._slots])
        except MvsegError as error:
            # Raised in a worker, it would come back wrapped in a traceback.
            return error


def _start_worker(parent: int, worker: int) -> None:
    exit_with_parent(parent)
    # A scheduler signals every process of a job, and the trainer needs its loaders until it has saved.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


def _as_it_is(batch: Any) -> Any:
    return batch


@contextmanager
def loading(
    source: SampleSource, steps: range, slots: range, workers: int, device: torch.device
) -> Iterator[Iterator[Batch]]:
    """This rank's share of each step's batch, on the device."""
    loader = DataLoader(
        _Steps(source, slots),
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        collate_fn=_as_it_is,
        pin_memory=device.type == "cuda",
        worker_init_fn=partial(_start_worker, os.getpid()),
        multiprocessing_context=("fork" if os.uname().sysname == "Linux" else "spawn") if workers else None,
        generator=torch.Generator(),
    )
    iterator = iter(loader)

    def batches() -> Iterator[Batch]:
        try:
            for batch in iterator:
                if isinstance(batch, MvsegError):
                    raise batch
                yield to_device(batch, device)
        except (ConnectionError, EOFError) as error:
            # A loader that dies while it hands a batch over shows as a broken connection.
            raise MvsegError(LOADER_DIED) from error

    try:
        yield batches()
    finally:
        if workers:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            for process in iterator._workers:  # type: ignore[attr-defined]
                process.kill()
