"""What the stages share: going through scenes, and filling a series of files."""

from collections.abc import Callable, Sequence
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


def for_each(
    workspace: Workspace, items: Sequence[Item], action: Callable[[Item], Result], kind: str = "scenes"
) -> list[Result]:
    """One broken scene does not stop the others; it is named at the end."""
    failed = []

    def attempt(item: Item) -> list[Result]:
        try:
            return [action(item)]
        except (MvsegError, OSError, MemoryError) as error:
            if len(items) == 1:
                raise
            say(f"{item.name} failed: {error or 'out of memory'}")
            failed.append(item.name)
            return []
        finally:
            VIEW_CACHE.clear()

    at_once = min(len(items), workspace.workers.scenes_at_once())
    if at_once > 1:
        with workspace.workers.threads(at_once) as pool:
            outcomes = list(pool.map(attempt, items))
    else:
        outcomes = list(map(attempt, items))
    results = [result for outcome in outcomes for result in outcome]
    if failed:
        message = f"{len(failed)} of {len(items)} {kind} failed, for the reasons above: {some_of(sorted(failed), 50)}."
        raise SomeFailed(message, results)
    return results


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
