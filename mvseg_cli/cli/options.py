"""Options that several commands share. An option left out is None, and the stage's settings give its default."""

import functools
import shlex
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
COUNT = click.IntRange(min=1)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


def option(name: str, kind: Any, default: object, text: str, **more: Any) -> Decorator:
    """`default` is only shown."""
    return click.option(name, type=kind, help=text if default is None else f"{text}  [default: {default}]", **more)


def flag(name: str, text: str) -> Decorator:
    return click.option(name, is_flag=True, default=None, help=text)


def command(
    name: str, example: str, cluster: bool = False, folder: str = "workspace", group: Any = click
) -> Callable[[Any], click.Command]:
    """A command that gets a Workspace as its first argument. What it returns is printed as the next command."""

    def decorate(function: Callable[..., str | None]) -> click.Command:
        @functools.wraps(function)
        def run(workspace: str, workers: int | None, scheduler: str | None = None, **arguments: Any) -> None:
            from mvseg_cli.store.workspace import Workspace
            from mvseg_cli.support.allocator import reuse_freed_memory

            reuse_freed_memory()
            if following := function(Workspace(workspace, workers, scheduler), **arguments):
                typed = (
                    click.get_current_context().get_parameter_source("workspace")
                    is click.core.ParameterSource.COMMANDLINE
                )
                where = f" -w {shlex.quote(workspace)}" if typed or workspace == folder != "workspace" else ""
                click.echo(f"Next: mvseg {following}{where}", err=True)

        made = group.command(name, epilog="\b\nExample:\n  " + example.replace("\n", "\n  "))(run)
        variable = "MVSEG_WORKSPACE" if folder == "workspace" else None
        where: dict[str, Any] = {
            "default": folder,
            "envvar": variable,
            "show_default": True,
            "show_envvar": bool(variable),
        }
        click.option("-w", "--workspace", type=click.Path(file_okay=False), help="The workspace.", **where)(made)
        option("--workers", COUNT, "all cores", "Threads for data stages; loader processes for training.")(made)
        if cluster:
            option("--scheduler", str, None, "Run on the dask scheduler at this address.", metavar="ADDRESS")(made)
        return made

    return decorate


scenes = click.option("--scene", "scenes", multiple=True, metavar="NAME", help="Only this scene; may be repeated.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON to stdout.")
data_root = click.option(
    "--data",
    type=click.Path(file_okay=False),
    envvar="MVSEG_DATA",
    show_envvar=True,
    help="The data root.  [default: data]",
)
new_views = together(
    option("--name", str, "from the source", "The scene's name in the workspace."),
    option("--holdout", float, 0.2, "The share of views to hold out; 1 holds out the whole scene."),
    option(
        "--split", click.Path(dir_okay=False), None, "A CSV file of view (or source) and split, in place of --holdout."
    ),
    click.option(
        "--overwrite", is_flag=True, help="Replace a scene's other views, with its labels and all that came from them."
    ),
)
label_choice = together(
    option("--label-fraction", float, None, "Use the labels of only this share of the training views."),
    option("--choose", click.Choice(["suggest", "random"]), "suggest", "How those views are chosen."),
)
devices = together(
    option("--gpus", COUNT, "all", "GPUs on each node."),
    option("--cpus", COUNT, None, "CPU processes, in place of GPUs."),
)
trained_run = option("--run", str, "the newest fine-tuned", "The run to use.")
