"""What scene.json holds."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.version import FORMAT_VERSION, require_known_version
from mvseg_cli.support import limits
from mvseg_cli.support.errors import reading
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.text import read_json

Split = Literal["train", "validation", "test"]


class JsonFile(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, path: Path, cure: str) -> Self:
        content = read_json(path, cure)
        with reading(path, "a file of mvseg's", cure):
            require_known_version(content["format_version"], path)
            return cls.model_validate(content)

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=1).encode())


class Record(BaseModel):
    """One thing that a scene holds: its views, a layer, its pairs or its shards."""

    model_config = ConfigDict(defer_build=True)

    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    rows: Annotated[int, Field(ge=0, le=limits.CANDIDATE_PAIRS)]
    # The words of the mvseg command that makes it.
    command: list[str]
    settings: dict[str, Any] = {}
    # The fingerprint of everything it was derived from, by name.
    inputs: dict[str, str] = {}
    label_space: LabelSpace = LabelSpace()
    summary: dict[str, Any] = {}
    complete: bool = False


class Manifest(JsonFile):
    source: str
    # None for a set of unposed photos, which may differ in size.
    size: tuple[int, int] | None
    held_out: dict[Split, list[int]] = {}
    contents: dict[str, Record] = {}
    # The checksum of each picture and table that mvseg wrote beside scene.json, to tell when a user has edited one.
    side_files: dict[str, int] = {}
