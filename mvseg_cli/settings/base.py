"""The base of every command's settings: checking them, storing them, and writing them back as a command."""

import copy
import difflib
import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from mvseg_cli.settings.kinds import OneWord, PathTo
from mvseg_cli.settings.option import options_of
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.text import read_text


@dataclass(frozen=True)
class Settings:
    """A subclass is one command. Its docstring is the command's help, and each field is one setting."""

    COMMAND: ClassVar[str]
    EXAMPLES: ClassVar[tuple[str, ...]]
    # Whether the command can run on a dask cluster.
    CLUSTER: ClassVar[bool] = False

    __pydantic_config__: ClassVar[Any] = {"allow_inf_nan": False}

    @classmethod
    def parse(cls, options: Mapping[str, Any], file: Path | None = None) -> Self:
        """Check and convert options, where None stands for the default. `file` is where they were written."""
        from pydantic import TypeAdapter, ValidationError

        base = file.parent if file else Path.cwd()
        where = f"{file}: " if file else ""
        try:
            values = {name: cls._converted(name, value, base) for name, value in options.items() if value is not None}
            settings = TypeAdapter(cls).validate_python(values)
        except ValidationError as failure:
            first = failure.errors()[0]
            problem = first["msg"].removeprefix("Value error, ")
            if first["loc"]:
                name = str(first["loc"][0])
                problem = _bad_value(name, options.get(name), problem)
            raise MvsegError(where + problem) from None
        except ValueError as error:
            raise MvsegError(f"{where}{error}") from None
        object.__setattr__(settings, "_given", frozenset(values))
        return settings

    @classmethod
    def _converted(cls, name: str, value: Any, base: Path) -> Any:
        options = options_of(cls)
        if name not in options:
            close = difflib.get_close_matches(name.lower(), options, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The settings are {', '.join(options)}."
            raise ValueError(f"Unknown setting {name!r}. {hint}")
        marker = options[name].marker
        if isinstance(marker, PathTo):
            return marker.absolute(value, base)
        if isinstance(marker, OneWord) and isinstance(value, str):
            try:
                return marker.read(value)
            except ValueError as error:
                raise ValueError(_bad_value(name, value, error)) from None
        return value

    @property
    def given(self) -> dict[str, Any]:
        """The settings that the caller named, even where the value is the default."""
        return {name: getattr(self, name) for name in vars(self).get("_given", ())}

    def replaced(self, **values: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed

    def with_defaults(self, **values: Any) -> Self:
        """With these values for the settings that the caller did not name."""
        return self.replaced(**{name: value for name, value in values.items() if name not in self.given})

    def stored(self) -> dict[str, Any]:
        """The settings that decide what is made, as JSON would hold them."""
        names = [name for name, option in options_of(type(self)).items() if option.declared.scope == "result"]
        return json.loads(json.dumps({name: getattr(self, name) for name in names}, default=str))

    def identity(self, earlier: Mapping[str, Any] | None) -> dict[str, Any]:
        """`stored`, to compare with what was made with the stored settings `earlier`.

        A setting that did not exist then is left out while it is at its default, so adding one rebuilds nothing.
        A record must keep what this returns, and not `stored`, for that to hold the next time too.
        """
        stored = self.stored()
        kept = stored.keys() if earlier is None else earlier.keys() | self.changed()
        return {name: value for name, value in stored.items() if name in kept}

    def differing_from(self, earlier: Mapping[str, Any]) -> list[str]:
        """The names of the settings that something made with the stored settings `earlier` does not have."""
        return [name for name, value in self.identity(earlier).items() if earlier.get(name) != value]

    def changed(self) -> set[str]:
        """The stored settings that are not at their defaults."""
        options = options_of(type(self))
        return {name for name in self.stored() if getattr(self, name) != options[name].default}

    def words(self, **values: Any) -> list[str]:
        """The command that does this again, with `values` in place of its own."""
        words = self.COMMAND.split()
        for name, option in options_of(type(self)).items():
            own = getattr(self, name)
            if name in values:
                words += option.words(values[name])
            elif option.declared.scope != "call" and own != option.default:
                words += option.words(own)
        return words


def _bad_value(name: str, value: Any, problem: object) -> str:
    return f"Bad value {value!r} for {name.replace('_', '-')}: {problem}."


def read_toml(path: Path) -> dict[str, Any]:
    """Keys may be spelt as the command-line options are, with hyphens."""
    with reading(path, "TOML", "Check its path and syntax."):
        return {key.lower().replace("-", "_"): value for key, value in tomllib.loads(read_text(path)).items()}
