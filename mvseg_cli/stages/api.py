"""Python signatures that follow from a command's settings."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.option import options_of
from mvseg_cli.store.workspace import Workspace, WorkspaceLike, as_workspace

Options = ParamSpec("Options")
Declared = TypeVar("Declared", bound=Settings)
Parsed = TypeVar("Parsed", bound=Settings, contravariant=True)
Result = TypeVar("Result", covariant=True)


class Command(Protocol[Options, Parsed, Result]):
    def __call__(self, workspace: WorkspaceLike, *args: Options.args, **kwargs: Options.kwargs) -> Result: ...

    def run(self, workspace: Workspace, settings: Parsed) -> Result:
        """For a caller that has the settings already."""


def takes(
    declared: Callable[Options, Declared],
) -> Callable[[Callable[[Workspace, Declared], Result]], Command[Options, Declared, Result]]:
    """Turn `function(workspace, settings)` into one that takes a workspace and each of the settings by name."""
    settings_class = cast(type[Declared], declared)
    own = inspect.Signature(parameters_of(settings_class))
    positional = [name for name, p in own.parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]

    def decorate(function: Callable[[Workspace, Declared], Result]) -> Command[Options, Declared, Result]:
        @functools.wraps(function)
        def call(workspace: WorkspaceLike, *args: Any, **kwargs: Any) -> Result:
            by_position = own.bind(*args, **{name: kwargs.pop(name) for name in positional if name in kwargs})
            return function(as_workspace(workspace), settings_class.parse(by_position.arguments | kwargs))

        signature = with_workspace(list(own.parameters.values()), function.__annotations__["return"])
        vars(call).update(run=function, __signature__=signature)
        return cast(Command[Options, Declared, Result], call)

    return decorate


def parameters_of(settings: type[Settings]) -> list[inspect.Parameter]:
    fields = {field.name: field for field in dataclasses.fields(settings)}
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY if fields[name].kw_only else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=inspect.Parameter.empty if option.required else option.default,
            annotation=fields[name].type,
        )
        for name, option in options_of(settings).items()
    ]


def with_workspace(parameters: list[inspect.Parameter], returns: object) -> inspect.Signature:
    workspace = inspect.Parameter("workspace", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=WorkspaceLike)
    return inspect.Signature([workspace, *parameters], return_annotation=returns)
