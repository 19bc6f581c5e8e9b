"""A training run's folder."""

import functools
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mvseg_cli.labels.layers import Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.models import checkpoints
from mvseg_cli.models.spec import ModelSpec
from mvseg_cli.store import format1, json_files
from mvseg_cli.store.json_files import Damaged, Json, Stored
from mvseg_cli.support.console import command_line
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.shapes import shaped
from mvseg_cli.support.text import read_json

# The keys under which exported weights name their run, by its fingerprint, and the views that it saw.
EXPORTED_FROM, EXPORTED_SEEN = "mvseg_run", "mvseg_seen"
_OUR_EVENTS = "events.out.tfevents.*.mvseg"


class SeenScene(Stored):
    # The fingerprint of its views, and the `world` of their record.
    views: str
    world: str = ""
    # Format 1 kept only the indices of the views that were not seen, and the names that the scene may have had.
    held_out: list[int] | None = None
    names: list[str] = []

    @property
    def untraced_names(self) -> list[str]:
        return [] if self.held_out is None else self.names


class RunConfig(Stored):
    recipe: str
    fingerprint: str
    started: float
    command: list[str]
    settings: dict[str, Any]
    model: ModelSpec
    steps: int
    # The starting weights, in words.
    init: str
    scenes: list[str]
    # Of this run and of those that it started from. The checkpoint lists the views themselves.
    seen: list[SeenScene] = []
    # What the head tells apart; None after pre-training alone.
    subject: Subject | None = None
    # The head's classes in order of id, and by scene the names that its own classes were mapped to.
    classes: LabelSpace = LabelSpace()
    class_maps: dict[str, dict[str, str]] = {}
    # The range that a photo's shorter side is brought into for prediction.
    short_side: tuple[int, int] = (0, 0)


def _as_config(content: Json, origin: Path) -> RunConfig:
    with reading(origin, "a run's settings"):
        return shaped(RunConfig, format1.migrate_run(content) if content["format_version"] == 1 else content)


def checkpoint_config(path: Path) -> RunConfig:
    """The config of the run that wrote one of mvseg's checkpoints."""
    with reading(path, "a checkpoint of mvseg's"):
        text = checkpoints.read_metadata(path)["config"]
    return _as_config(json_files.decode(text, path), path)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.config_path = folder / "config.json"
        self.checkpoint_path = folder / "checkpoint.safetensors"
        self.metrics_path = folder / "metrics.json"
        self.evaluation_path = folder / "evaluation.json"
        self.export_folder = folder / "export"
        # Whether it was trained through this object, so that a command can say what it did.
        self.built = False

    def exists(self) -> bool:
        """Whether mvseg has started a run here. People keep folders of their own among the runs."""
        if not json_files.fault(self.config_path) or any(self.folder.glob(_OUR_EVENTS)):
            return True
        with suppress(MvsegError):
            return checkpoints.is_ours(self.checkpoint_path)
        return False

    def files_in_the_way(self) -> list[Path]:
        """Somebody's files with the names of a run's, which starting one here would replace."""
        if not self.exists():
            paths = self.config_path, self.checkpoint_path, self.metrics_path, self.evaluation_path
            return [path for path in paths if path.exists()]
        with suppress(MvsegError):
            if not checkpoints.is_ours(self.checkpoint_path):
                return [self.checkpoint_path]
        return []

    def is_finished(self) -> bool:
        return self.step() >= self.config.steps

    @functools.cached_property
    def config(self) -> RunConfig:
        """The checkpoint has a copy, which stands in for a damaged config.json."""
        try:
            return _as_config(json_files.read(self.config_path), self.config_path)
        except Damaged as error:
            if self.checkpoint_path.exists():
                return checkpoint_config(self.checkpoint_path)
            raise MvsegError(f"{error}, and the run has no checkpoint. Delete {self.folder}.") from None

    def step(self) -> int:
        """The steps that the checkpoint holds; 0 without one."""
        if not self.checkpoint_path.exists():
            return 0
        with reading(self.checkpoint_path, "a checkpoint of mvseg's"):
            return int(checkpoints.read_metadata(self.checkpoint_path)["step"])

    def metrics(self) -> list[dict[str, float]]:
        return read_json(self.metrics_path, "Delete it.") if self.metrics_path.exists() else []

    def evaluation(self) -> dict[str, Any] | None:
        return read_json(self.evaluation_path, "Run `mvseg evaluate` again.") if self.evaluation_path.exists() else None

    def new_events_path(self) -> Path:
        return self.folder / _OUR_EVENTS.replace("*", f"{time.time():.6f}")

    def require_whole(self) -> None:
        checkpoints.read_checked(self.checkpoint_path)

    def resume_command(self) -> str:
        return command_line(*self.config.command, "--run", self.name, "-w", self.folder.parent.parent)

    def start_over(self, config: RunConfig) -> None:
        for path in (self.checkpoint_path, self.metrics_path, self.evaluation_path, *self.folder.glob(_OUR_EVENTS)):
            path.unlink(missing_ok=True)
        self.config = config
        self.save_config()

    def save_config(self) -> None:
        write_atomically(self.config_path, json_files.encode(self.config))

    def checkpoint_metadata(self, step: int) -> dict[str, str]:
        return checkpoints.own_metadata(step=str(step), config=json_files.encode(self.config).decode())

    def save_checkpoint(self, serialized: bytes, metrics: list[dict[str, float]]) -> None:
        self.evaluation_path.unlink(missing_ok=True)
        write_atomically(self.metrics_path, json.dumps(metrics).encode())
        write_atomically(self.checkpoint_path, checkpoints.with_checksum(serialized))

    def save_evaluation(self, evaluation: dict[str, Any]) -> None:
        write_atomically(self.evaluation_path, json.dumps(evaluation).encode())
