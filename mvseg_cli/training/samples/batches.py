"""Loading. A sample depends only on the seed, the step and its slot in the global batch."""

import gc
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.launch import LOADER_DIED, exit_with_parent

# Every sample of a run has the same arrays, in the same shapes.
Sample = dict[str, np.ndarray]
Batch = dict[str, Tensor]
SampleSource = Callable[[int, int], Sample]


def collate(samples: list[Sample]) -> Batch:
    return default_collate([{key: np.ascontiguousarray(own) for key, own in sample.items()} for sample in samples])


def to_device(batch: Batch, device: torch.device) -> Batch:
    return {key: values.to(device, non_blocking=True) for key, values in batch.items()}


def _copied_ahead(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """Each batch travels to the GPU while the step before it runs."""
    copying, computing = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    step_ends: deque[torch.cuda.Event] = deque()
    for batch in batches:
        # Further ahead, waiting batches would only fill the GPU's memory.
        if len(step_ends) > 1:
            step_ends.popleft().synchronize()
        with torch.cuda.stream(copying):
            copied = to_device(batch, device)
        computing.wait_stream(copying)
        for values in copied.values():
            values.record_stream(computing)
        yield copied
        step_ends.append(computing.record_event())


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
    # A forked process must not free what its parent left on the GPU.
    gc.freeze()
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
                yield batch
        except (ConnectionError, EOFError) as error:
            # A loader that dies while it hands a batch over shows as a broken connection.
            raise MvsegError(LOADER_DIED) from error

    try:
        yield _copied_ahead(batches(), device) if device.type == "cuda" else batches()
    finally:
        if workers:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            for process in iterator._workers:  # type: ignore[attr-defined]
                process.kill()
