"""A click command from a class of settings."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import OneWord, PathTo
from mvseg_cli.settings.option import Option, options_of
from mvseg_cli.support.errors import SomeFailed

Result = TypeVar("Result")
# The words of the command to suggest next, if there is one.
Next = list[str] | None

_DEFAULT_WORKSPACE = "workspace"


class Command(click.Command):
    """Its handler gets a workspace and the checked settings, and gives the next command."""

    def __init__(self, declared: type[Settings], handler: Callable[..., Next], folder: str, as_json: bool) -> None:
        self.declared, self._handler, self._folder = declared, handler, folder
        examples = [f"mvseg {declared.COMMAND} {example}".rstrip() for example in declared.EXAMPLES]
        super().__init__(
            declared.COMMAND.split()[-1],
            params=[*map(_parameter, options_of(declared).values()), *self._shared_parameters(as_json)],
            help=declared.__doc__,
            epilog="\n  ".join(["\b\nExample:", *examples]),
        )

    def settings_from(self, context: click.Context) -> Settings:
        """Options that were left out are not passed on, so each default stands only in its declaration."""
        names = options_of(self.declared)
        given = [name for name in names if context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT]
        return self.declared.parse({name: context.params[name] for name in given})

    def invoke(self, ctx: click.Context) -> None:
        settings = self.settings_from(ctx)

        from mvseg_cli.store.workspace import Workspace
        from mvseg_cli.support.allocator import reuse_freed_memory

        reuse_freed_memory()
        folder = ctx.params["workspace"]
        workspace = Workspace(folder, ctx.params["workers"], ctx.params.get("scheduler"))
        output = {"as_json": ctx.params["as_json"]} if "as_json" in ctx.params else {}
        if words := self._handler(workspace, settings, **output):
            typed = ctx.get_parameter_source("workspace") is click.core.ParameterSource.COMMANDLINE
            where = ["-w", folder] if typed or self._folder != _DEFAULT_WORKSPACE else []
            click.echo(f"Next: {shlex.join(['mvseg', *words, *where])}", err=True)

    def _shared_parameters(self, as_json: bool) -> list[click.Parameter]:
        variable = "MVSEG_WORKSPACE" if self._folder == _DEFAULT_WORKSPACE else None
        where: dict[str, Any] = {"default": self._folder, "envvar": variable, "show_envvar": bool(variable)}
        workers = "Threads for data stages; loader processes for training.  [default: all cores]"
        parameters: list[click.Parameter] = [
            click.Option(
                ["-w", "--workspace"],
                type=click.Path(file_okay=False),
                help="The workspace.",
                show_default=True,
                **where,
            ),
            click.Option(["--workers"], type=click.IntRange(min=1), help=workers),
        ]
        if self.declared.CLUSTER:
            cluster = "Run on the dask scheduler at this address."
            parameters.append(click.Option(["--scheduler"], metavar="ADDRESS", help=cluster))
        if as_json:
            parameters.append(click.Option(["--json", "as_json"], is_flag=True, help="Print JSON to stdout."))
        return parameters


def command(
    declared: type[Settings], folder: str = _DEFAULT_WORKSPACE, as_json: bool = False
) -> Callable[[Callable[..., Next]], Command]:
    return lambda handler: Command(declared, handler, folder, as_json)


def _parameter(option: Option) -> click.Parameter:
    declared, kind = option.declared, _click_type(option)
    if not option.flag:
        metavar = f"{declared.metavar}{'...' * option.repeats}"
        return click.Argument(
            [option.name],
            required=option.required,
            type=kind,
            nargs=-1 if option.repeats else 1,
            metavar=metavar if option.required else f"[{metavar}]",
        )
    text = declared.help + (f"  [default: {option.shown_default}]" if option.shown_default else "")
    if option.type is bool:
        flag = f"{option.flag}/--no-{option.flag[2:]}" if option.has_negative else option.flag
        return click.Option([flag, option.name], is_flag=True, help=text)
    return click.Option(
        [option.flag, option.name],
        type=kind,
        required=option.required,
        multiple=option.repeats,
        nargs=option.length,
        metavar=option.marker.metavar if isinstance(option.marker, OneWord) else declared.metavar,
        envvar=declared.envvar,
        show_envvar=bool(declared.envvar),
        help=text,
    )


def _click_type(option: Option) -> Any:
    if isinstance(option.marker, PathTo):
        return click.Path(file_okay=option.marker.kind != "folder", dir_okay=option.marker.kind in ("folder", "either"))
    if option.choices:
        return click.Choice(option.choices)
    if option.length > 1:
        return float
    return option.type if option.type in (int, float) else str


def shown(stage: Callable[[], Sequence[Result]], describe: Callable[[Result], str]) -> Sequence[Result]:
    """Run a stage and print each of its results, also where other scenes failed."""
    results: Sequence[Any] = ()
    try:
        results = stage()
    except SomeFailed as failure:
        results = failure.results
        raise
    finally:
        for result in results:
            click.echo(describe(result), err=True)
    return results
