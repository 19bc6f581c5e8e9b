"""Frozen settings with one-line errors, and fingerprints of them."""

import difflib
import hashlib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.text import read_text


def _split_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    sides = value.lower().split("x")
    if len(sides) != 2:
        raise ValueError("write it as WIDTHxHEIGHT, such as 640x480")
    return sides


_Side = Annotated[int, Field(ge=16, le=limits.VIEW_SIDE)]
ImageSize = Annotated[tuple[_Side, _Side], BeforeValidator(_split_size)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, options: Mapping[str, Any], origin: object = None) -> Self:
        """Build from options, where None stands for the default."""
        try:
            return cls(**given(options))
        except ValidationError as failure:
            error = failure.errors()[0]
            key = str(error["loc"][0]) if error["loc"] else ""
            if error["type"] == "extra_forbidden":
                close = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(cls.model_fields)}."
                problem = f"Unknown setting {key!r}. {hint}"
            else:
                problem = error["msg"].removeprefix("Value error, ")
                if key:
                    problem = f"Bad value {error['input']!r} for {key.replace('_', '-')}: {problem}."
            raise MvsegError(f"{origin}: {problem}" if origin else problem) from None

    def flags(self, only: set[str] | None = None) -> list[str]:
        """The command-line options that give the settings named, or else those that are not at their defaults."""
        words: list[str] = []
        for key, value in self.model_dump(mode="json", include=only, exclude_defaults=only is None).items():
            flag = "--" + key.replace("_", "-")
            if isinstance(value, bool):
                words.append(flag if value else f"--no-{flag[2:]}")
            elif key == "size":
                words += [flag, f"{value[0]}x{value[1]}"]
            elif isinstance(value, list):
                words += [flag, *map(str, value)]
            else:
                words += [flag, str(value)]
        return words


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def read_toml(path: Path) -> dict[str, Any]:
    """Keys may be spelt as the command-line options are, with hyphens."""
    with reading(path, "TOML", "Check its path and syntax."):
        return {key.lower().replace("-", "_"): value for key, value in tomllib.loads(read_text(path)).items()}


def fingerprint(*parts: Any) -> str:
    """A short digest of settings, arrays and plain values."""

    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        return hashlib.sha256(value.tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=plain).encode()).hexdigest()[:16]
