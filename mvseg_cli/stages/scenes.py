"""What the stages share: going through scenes, and filling a series of files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from mvseg_cli.settings.kinds import SceneNames
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.series import Series
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.console import say, some_of
from mvseg_cli.support.errors import MvsegError, SomeFailed


class Named(Protocol):
    @property
    def name(self) -> str: ...


Item = TypeVar("Item", bound=Named)
Result = TypeVar("Result")

# Decoded views, in bytes. This bounds the memory of the stages that work on pairs.
VIEW_CACHE = Cache(1 << 29)


class Attempts:
    """One broken item does not stop the others; it is named at the end."""

    def __init__(self, count: int, kind: str) -> None:
        self._count, self._kind = count, kind
        self._failed: list[str] = []

    @contextmanager
    def at(self, item: Named) -> Iterator[None]:
        try:
            yield
        except (MvsegError, OSError, MemoryError) as error:
            if self._count == 1:
                raise
            say(f"{item.name} failed: {error or 'out of memory'}")
            self._failed.append(item.name)

    def finish(self, results: list[Result]) -> list[Result]:
        if self._failed:
            share, names = f"{len(self._failed)} of {self._count} {self._kind}", some_of(sorted(self._failed), 50)
            raise SomeFailed(f"{share} failed, for the reasons above: {names}.", results)
        return results


def for_each(workspace: Workspace, items: Sequence[Item], action: Callable[[Item], Result]) -> list[Result]:
    attempts = Attempts(len(items), "scenes")

    def attempt(item: Item) -> list[Result]:
        try:
            with attempts.at(item):
                return [action(item)]
            return []
        finally:
            VIEW_CACHE.clear()

    at_once = min(len(items), workspace.workers.scenes_at_once())
    if at_once > 1:
        with workspace.workers.threads(at_once) as pool:
            outcomes = list(pool.map(attempt, items))
    else:
        outcomes = list(map(attempt, items))
    return attempts.finish([result for outcome in outcomes for result in outcome])


def scenes_where(workspace: Workspace, names: SceneNames, suits: Callable[[Scene], object], need: str) -> list[Scene]:
    """Scenes that do not suit are passed over. One that cannot be read is kept, to fail by name in its turn."""

    def kept(scene: Scene) -> bool:
        try:
            return bool(suits(scene))
        except MvsegError:
            return True

    candidates = workspace.scenes(names)
    scenes = list(filter(kept, candidates))
    passed_over = some_of([scene.name for scene in candidates if scene not in scenes])
    if not scenes:
        raise MvsegError(f"This needs {need}, unlike {passed_over}.")
    if names and passed_over:
        say(f"Passing over {passed_over}: this needs {need}.")
    return scenes


def posed_scenes(workspace: Workspace, names: SceneNames) -> list[Scene]:
    return scenes_where(workspace, names, lambda scene: scene.posed, "a rendered or scanned scene")


def fill(
    workspace: Workspace,
    series: Series,
    files: Sequence[int],
    task_for: Callable[[int], Callable[[], Result]],
    label: str,
    unit: str = "view",
) -> list[Result]:
    return workspace.workers.run(
        [task_for(file) for file in files], label, [len(series.rows(file)) for file in files], unit
    )
