"""Recording a step as a CUDA graph, and replaying it. Python launches kernels more slowly than a GPU runs them."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from mvseg_cli.training.samples.batches import Batch

Step = Callable[[Batch], dict[str, Tensor]]
# Libraries choose their algorithms, and the optimiser makes its state, in steps that cannot be recorded.
_PLAIN_STEPS = 3


class Replay:
    """For a step that does the same work each time, on batches of one shape."""

    def __init__(self) -> None:
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream()
        self._plain_steps, self._waits = 0, False
        # The graph reads from the one and writes to the other.
        self._batch: Batch = {}
        self._figures: dict[str, Tensor] = {}

    def __call__(self, step: Step, batch: Batch) -> dict[str, Tensor]:
        if self._plain_steps < _PLAIN_STEPS:
            self._plain_steps += 1
            return self._watched(step, batch)
        if self._waits:
            return step(batch)
        if self.graph is None:
            self.graph, self._batch = torch.cuda.CUDAGraph(), {name: own.clone() for name, own in batch.items()}
            # The loader's thread pins memory meanwhile.
            with torch.cuda.graph(self.graph, stream=self._stream, capture_error_mode="thread_local"):
                self._figures = step(self._batch)
        for name, values in batch.items():
            self._batch[name].copy_(values)
        self.graph.replay()
        return {name: figure.clone() for name, figure in self._figures.items()}

    def _watched(self, step: Step, batch: Batch) -> dict[str, Tensor]:
        """Notes whether the step waits for the device, as some encoders do. Such a step cannot be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(self._stream):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                figures = step(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        self._waits = any("called a synchronizing" in str(own.message) for own in caught)
        return figures
