"""One setting as the command line, the Python signature and the manual all see it."""

import dataclasses
import types
import typing
from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from typing import Annotated, Any, Literal

from mvseg_cli.settings.kinds import OneWord, PathTo

# `result`: it decides what is made, so it is stored, and changing it rebuilds.
# `manner`: it decides only how, so a recorded command repeats it, and changing it rebuilds nothing.
# `call`: it belongs to this one call, and is never repeated.
Scope = Literal["result", "manner", "call"]


@dataclass(frozen=True)
class Declaration:
    help: str
    scope: Scope
    # The default in words, where its value does not say it.
    shown: str | None
    metavar: str | None
    # The option's name where it is not the setting's, or "" for a command's argument.
    flag: str | None
    envvar: str | None


def setting(
    default: Any,
    help: str,
    *,
    scope: Scope = "result",
    shown: str | None = None,
    metavar: str | None = None,
    flag: str | None = None,
    envvar: str | None = None,
) -> Any:
    """Declare a field of a `Settings` class. A subclass may give it another default with a plain assignment."""
    return dataclasses.field(default=default, metadata={"is": Declaration(help, scope, shown, metavar, flag, envvar)})


def argument(metavar: str, help: str) -> Any:
    """Declare what a command takes before its options."""
    return setting(MISSING, help, scope="manner", metavar=metavar, flag="")


@dataclass(frozen=True)
class Option:
    name: str
    default: Any
    declared: Declaration
    # The type without its bounds or None.
    type: Any
    marker: OneWord | PathTo | None

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-") if self.declared.flag is None else self.declared.flag

    @property
    def required(self) -> bool:
        return self.default is MISSING

    @property
    def has_negative(self) -> bool:
        """A flag that is on by default, or at times, also comes as `--no-NAME`."""
        return self.type is bool and bool(self.default or self.declared.shown)

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.type) if typing.get_origin(self.type) is Literal else ()

    @property
    def repeats(self) -> bool:
        return typing.get_origin(self.type) is Sequence and not isinstance(self.marker, OneWord)

    @property
    def length(self) -> int:
        """How many words one value takes."""
        is_tuple = typing.get_origin(self.type) is tuple and not isinstance(self.marker, OneWord)
        return len(typing.get_args(self.type)) if is_tuple else 1

    @property
    def shown_default(self) -> str | None:
        if self.declared.shown:
            return self.declared.shown
        if self.required or self.default is None or self.default is False:
            return None
        return "on" if self.default is True else " ".join(self._value_words(self.default))

    def words(self, value: Any) -> list[str]:
        """What gives this value on a command line."""
        if value is None or (value is False and not self.has_negative):
            return []
        if isinstance(value, bool):
            return [self.flag if value else f"--no-{self.flag[2:]}"]
        flag = [self.flag] if self.flag else []
        if self.repeats:
            return [word for item in ([value] if isinstance(value, str) else value) for word in (*flag, str(item))]
        return [*flag, *self._value_words(value)]

    def _value_words(self, value: Any) -> list[str]:
        items = value if isinstance(value, (tuple, list)) else [value]
        words = [repr(item).removesuffix(".0") if isinstance(item, float) else str(item) for item in items]
        return [self.marker.separator.join(words)] if isinstance(self.marker, OneWord) else words


_OPTIONS: dict[type, dict[str, Option]] = {}


def options_of(settings: type) -> dict[str, Option]:
    """By name, with the settings that Python takes by position first."""
    if settings in _OPTIONS:
        return _OPTIONS[settings]
    options = {}
    for field in sorted(dataclasses.fields(settings), key=lambda field: bool(field.kw_only)):
        options[field.name] = Option(field.name, field.default, _declaration(settings, field.name), *_plain(field.type))
    return _OPTIONS.setdefault(settings, options)


def _declaration(settings: type, name: str) -> Declaration:
    """The nearest one up the class's bases."""
    fields = (vars(base).get("__dataclass_fields__", {}).get(name) for base in settings.__mro__)
    return next(field.metadata["is"] for field in fields if field and field.metadata)


def _plain(hint: Any) -> tuple[Any, OneWord | PathTo | None]:
    """The first type of a union, without its annotations, and its marker if it has one."""
    marker = None
    while typing.get_origin(hint) in (Annotated, typing.Union, types.UnionType):
        hint, *others = typing.get_args(hint)
        marker = next((other for other in others if isinstance(other, (OneWord, PathTo))), marker)
    return hint, marker
