"""A workspace: its scenes, its runs, and the workers that act on it."""

import os
import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from mvseg_cli.settings.kinds import SceneNames
from mvseg_cli.store.locks import keeping_files
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.support.console import byte_size, say, some_of
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import folders_in
from mvseg_cli.support.fingerprint import digest
from mvseg_cli.support.workers import Workers

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]')
_WORTH_SAYING_BYTES = 50_000_000


def check_name(name: str, kind: str) -> str:
    if not name.strip() or name.startswith((".", "-")) or _UNSAFE.search(name) or len(name.encode()) > 200:
        raise MvsegError(f"{name!r} cannot name a {kind}. Use a plain folder name, with no slash or leading dot.")
    return name


def safe_name(text: str) -> str:
    """A default scene name from a file's or folder's."""
    name = _UNSAFE.sub("_", text).lstrip(".- ") or "scene"
    # Long names often differ only at their ends.
    return name if len(name) <= 60 and len(name.encode()) <= 200 else f"{name[:45]}-{digest(name.encode())[:8]}"


class Workspace:
    """`workers` threads do the data stages, or the dask cluster at `scheduler` does."""

    def __init__(
        self, root: Path | str = "workspace", workers: int | None = None, scheduler: str | None = None
    ) -> None:
        self.root = Path(os.path.abspath(root))
        self.workers = Workers(workers, scheduler)
        self.runs_folder = self.root / "runs"
        self.suggestions_folder = self.root / "to-label"

    def keeping_files(self) -> AbstractContextManager[None]:
        """Hold this while reading scenes, from before they are opened, and no other command deletes their files."""
        return keeping_files(self.root)

    def scene_slot(self, name: str) -> Scene:
        """The scene of this name, which need not exist yet."""
        return Scene(self.root / "scenes" / check_name(name, "scene"))

    def default_name(self, text: str, source: object) -> str:
        """For a new scene from a file or folder named `text`, unless the workspace has that source under a cut name."""
        if len(text) > 60:
            earlier = Scene(self.root / "scenes" / _UNSAFE.sub("_", text).lstrip(".- ")[:60])
            if earlier.exists() and earlier.manifest.source == str(source):
                return earlier.name
        return safe_name(text)

    def scene(self, name: str) -> Scene:
        scene = self.scene_slot(name)
        if not scene.exists():
            present = some_of([other.name for other in self.all_scenes()], 10) or "none"
            raise MvsegError(f"{self.root} has no scene {name!r}. Its scenes are: {present}.")
        return scene

    def all_scenes(self, with_lost: bool = False) -> list[Scene]:
        """`with_lost` adds those that have views and no manifest."""
        slots = map(Scene, folders_in(self.root / "scenes"))
        return [scene for scene in slots if scene.exists() or (with_lost and scene.has_view_files())]

    def scenes(self, names: SceneNames = None) -> list[Scene]:
        """The named scenes, or else all, of which there must be one."""
        if names:
            return [self.scene(name) for name in dict.fromkeys([names] if isinstance(names, str) else names)]
        if scenes := self.all_scenes():
            return scenes
        raise MvsegError(f"{self.root} has no scenes. Start with `mvseg render --scene demo` or `mvseg import PATH`.")

    def run_slot(self, name: str) -> Run:
        return Run(self.runs_folder / check_name(name, "run"))

    def run(self, name: str) -> Run:
        run = self.run_slot(name)
        if not run.checkpoint_path.exists():
            present = some_of([other.name for other in self.all_runs() if other.checkpoint_path.exists()], 10) or "none"
            raise MvsegError(f"{self.root} has no trained run {name!r}. Its runs are: {present}.")
        return run

    def all_runs(self) -> list[Run]:
        return [run for run in map(Run, folders_in(self.runs_folder)) if run.exists()]

    def trained_runs(self, with_classes: bool) -> list[Run]:
        """The fine-tuned runs, or those that are only pre-trained, from the newest. Interrupted ones come last."""
        trained = [run for run in self.all_runs() if run.checkpoint_path.exists()]
        trained = [run for run in trained if bool(run.config.model.classes) == with_classes]
        return sorted(trained, key=lambda run: (run.is_finished(), run.config.started), reverse=True)

    def newest_finetuning(self) -> Run | None:
        return next(iter(self.trained_runs(with_classes=True)), None)

    def announce_space(self, what: str, estimate: float) -> None:
        if estimate >= _WORTH_SAYING_BYTES:
            free = shutil.disk_usage(self.root).free
            advice = " That may not be enough; if it stops, the same command continues." if estimate > free else ""
            say(f"{what} will take about {byte_size(estimate)} of disk; {byte_size(free)} is free.{advice}")


WorkspaceLike = Workspace | Path | str


def as_workspace(workspace: WorkspaceLike) -> Workspace:
    return workspace if isinstance(workspace, Workspace) else Workspace(workspace)
