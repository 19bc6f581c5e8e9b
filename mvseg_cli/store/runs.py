"""A training run's folder. Checkpoints are safetensors files, so reading one runs no code."""

import functools
import json
import re
import time
from pathlib import Path
from typing import Any

from isal import isal_zlib
from pydantic import Field

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.manifest import JsonFile
from mvseg_cli.store.version import FORMAT_VERSION, require_known_version
from mvseg_cli.support.console import command_line
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.text import read_json

_CRC_FIELD = re.compile(rb'"crc32":"([0-9a-f]{8})"')
_OUR_EVENTS = "events.out.tfevents.*.mvseg"


class RunConfig(JsonFile):
    recipe: str
    fingerprint: str
    started: float
    command: list[str]
    settings: dict[str, Any]
    steps: int
    # The starting weights, in words.
    init: str
    scenes: list[str]
    # By the fingerprint of a scene's views, those that neither this run nor its starting weights saw.
    held_out: dict[str, list[int]] = Field(default_factory=dict)
    # The head's classes in order of id, and by scene the names that its own classes were mapped to.
    classes: LabelSpace = LabelSpace()
    class_maps: dict[str, dict[str, str]] = Field(default_factory=dict)
    # The range that a photo's shorter side is brought into for prediction.
    short_side: tuple[int, int] = (0, 0)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.config_path = folder / "config.json"
        self.checkpoint_path = folder / "checkpoint.safetensors"
        self.metrics_path = folder / "metrics.json"
        self.evaluation_path = folder / "evaluation.json"
        self.export_folder = folder / "export"

    @functools.cached_property
    def config(self) -> RunConfig:
        return RunConfig.load(self.config_path, f"Train again with --run {self.name} --overwrite.")

    def step(self) -> int:
        """The steps that the checkpoint holds; 0 without one."""
        return int(checkpoint_metadata(self.checkpoint_path)["step"]) if self.checkpoint_path.exists() else 0

    def metrics(self) -> list[dict[str, float]]:
        return read_json(self.metrics_path, "Delete it.") if self.metrics_path.exists() else []

    def evaluation(self) -> dict[str, Any] | None:
        return read_json(self.evaluation_path, "Run mvseg evaluate again.") if self.evaluation_path.exists() else None

    def new_events_path(self) -> Path:
        return self.folder / _OUR_EVENTS.replace("*", f"{time.time():.6f}")

    def require_whole(self) -> None:
        read_checkpoint(self.checkpoint_path)

    def resume_command(self) -> str:
        return command_line(*self.config.command, "--run", self.name, "-w", self.folder.parent.parent)

    def start_over(self, config: RunConfig) -> None:
        for path in (self.checkpoint_path, self.metrics_path, self.evaluation_path, *self.folder.glob(_OUR_EVENTS)):
            path.unlink(missing_ok=True)
        self.config = config
        config.save(self.config_path)

    def checkpoint_fields(self, step: int) -> dict[str, str]:
        """The metadata to serialise a checkpoint with. `save_checkpoint` fills in the checksum."""
        config = self.config.model_dump_json()
        return {"format_version": str(FORMAT_VERSION), "step": str(step), "config": config, "crc32": "0" * 8}

    def save_checkpoint(self, serialized: bytes, metrics: list[dict[str, float]]) -> None:
        content = bytearray(serialized)
        field = _crc_field(content)
        content[field] = b"%08x" % _crc_without(content, field)
        self.evaluation_path.unlink(missing_ok=True)
        write_atomically(self.metrics_path, json.dumps(metrics).encode())
        write_atomically(self.checkpoint_path, memoryview(content))

    def save_evaluation(self, evaluation: dict[str, Any]) -> None:
        write_atomically(self.evaluation_path, json.dumps(evaluation).encode())


def _crc_field(content: bytes | bytearray) -> slice:
    match = _CRC_FIELD.search(content, 8, 8 + int.from_bytes(content[:8], "little") % len(content))
    if match is None:
        raise ValueError("no checksum")
    return slice(*match.span(1))


def _crc_without(content: bytes | bytearray, field: slice) -> int:
    return isal_zlib.crc32(memoryview(content)[field.stop :], isal_zlib.crc32(content[: field.start]))


def checkpoint_metadata(path: Path) -> dict[str, str]:
    """The metadata of any safetensors file."""
    cure = "Only whole safetensors files are read, as pickled ones (.pt, .pth, .ckpt) can run code."
    with reading(path, "safetensors", cure), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length <= min(path.stat().st_size, 100_000_000):
            raise ValueError("bad header")
        metadata = json.loads(file.read(length)).get("__metadata__") or {}
        if "crc32" in metadata:
            require_known_version(int(metadata["format_version"]), path)
    return metadata


def read_checkpoint(path: Path) -> bytes:
    """The bytes of one of our checkpoints, checked against its checksum."""
    cure = "Restore it from a copy, or train again with --overwrite."
    checkpoint_metadata(path)
    with reading(path, "a checkpoint", cure):
        content = path.read_bytes()
        field = _crc_field(content)
    if content[field] != b"%08x" % _crc_without(content, field):
        raise MvsegError(f"{path} is corrupt. {cure}")
    return content
