"""Run tasks on this machine's cores or on a dask cluster, through one interface.

Local workers are threads: the kernels and the compressor release the GIL, a mesh is held once, and a killed
command leaves no process behind.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_AHEAD = 8


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mapped_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with threads that keep a few results ready. `Executor.map` would take in all the items at once."""
    count = min(_MOST_AHEAD, available_cores())
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Workers:
    def __init__(self, count: int | None = None, scheduler: str | None = None) -> None:
        self.asked = count
        self.count = count or available_cores()
        self.scheduler = scheduler
        self._clients: set[Any] = set()

    def run(
        self,
        tasks: Sequence[Callable[[], Result]],
        label: str | None,
        sizes: Sequence[int] | None = None,
        unit: str = "view",
    ) -> list[Result]:
        """Results in the order of `tasks`, which must be picklable and safe to run twice. No `label`, no bar."""
        results: list[Any] = [None] * len(tasks)
        if not tasks:
            return results
        sizes = sizes or [1] * len(tasks)
        finished = self._on_cluster(tasks) if self.scheduler else self._on_threads(tasks)
        with progress(label or "", sum(sizes), unit, hidden=not label) as bar, closing(finished):  # type: ignore[type-var]
            for index, result in finished:
                results[index] = result
                bar.update(sizes[index])
        return results

    def scenes_at_once(self) -> int:
        """A cluster is kept busy by working on several scenes together."""
        if not self.scheduler:
            return 1
        with self._client() as client:
            return min(32, max(1, len(client.nthreads())))

    @contextmanager
    def threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        """A pool that drops its waiting tasks when it is left early, by an error or by Ctrl-C."""
        pool = ThreadPoolExecutor(count)
        try:
            yield pool
        except KeyboardInterrupt:
            # Threads that are waiting on the cluster only wake when their connections close.
            for client in list(self._clients):
                client.close()
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _on_threads(self, tasks: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        if len(tasks) == 1:
            # Ctrl-C reaches only the main thread, and would wait for any other to finish.
            yield 0, tasks[0]()
            return
        with self.threads(self.count) as pool:
            index_of = {pool.submit(task): index for index, task in enumerate(tasks)}
            for future in as_completed(index_of):
                yield index_of[future], future.result()

    def _on_cluster(self, tasks: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
        with self._client() as client:
            import distributed

            # Earlier tasks go first, so that neighbours meet the views that a worker has just loaded.
            futures = [client.submit(task, pure=False, priority=-index) for index, task in enumerate(tasks)]
            index_of = {future.key: index for index, future in enumerate(futures)}
            try:
                for future in distributed.as_completed(futures, loop=client.loop):
                    yield index_of[future.key], future.result()
            except distributed.KilledWorker as error:
                raise MvsegError("One task killed several workers. Give the workers more memory.") from error
            except distributed.CancelledError as error:
                raise MvsegError(f"Lost the scheduler at {self.scheduler}. Run the same command again.") from error

    @contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            from distributed import Client
        except ImportError as error:
            raise MvsegError("--scheduler needs dask: pip install 'dask[distributed]'") from error
        try:
            client = Client(self.scheduler, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise MvsegError(f"No scheduler answers at {self.scheduler}. Start one with `dask scheduler`.") from error
        self._clients.add(client)
        try:
            with client:
                yield client
        finally:
            self._clients.discard(client)
