"""The commands that turn a few labelled views into many."""

import shlex
from typing import Any

import click

from mvseg_cli.cli import options
from mvseg_cli.cli.options import command, option


@command("suggest", "mvseg suggest 20 --held-out 5", cluster=True)
@click.argument("count", type=options.COUNT)
@click.option(
    "--held-out", type=click.IntRange(min=0), default=0, help="Also this many held-out views, to measure the result."
)
@option("--out", click.Path(file_okay=False), "WORKSPACE/to-label", "Where to write the images.")
@options.scenes
def suggest(workspace: Any, **settings: Any) -> str:
    """Write the views most worth labelling, as images."""
    from mvseg_cli.stages.suggest import suggest

    suggest(workspace, **settings)
    click.echo("Label them with LabelMe, or with any tool that saves COCO JSON or indexed PNG masks.", err=True)
    return f"labels {shlex.quote(settings['out'] or str(workspace.suggestions_folder))}"


@command("labels", "mvseg labels workspace/to-label")
@click.argument("folder", metavar="DIR", type=click.Path())
@option("--classes", str, "DIR/classes.csv", "For PNG masks: a CSV file of id and name, or ade20k, replica or avd.")
@click.option("--overwrite", is_flag=True, help="Drop the masks that were given before.")
@options.scenes
def labels(workspace: Any, **settings: Any) -> str:
    """Bring in masks for some views: PNG, LabelMe or COCO."""
    from mvseg_cli.stages.labels import add_labels

    return "propagate" if add_labels(workspace, **settings)[0].posed else "finetune semantic"


@command("propagate", "mvseg propagate\nmvseg propagate --label-fraction 0.05", cluster=True)
@options.label_choice
@option("--seed", int, 0, "For --choose random.")
@options.scenes
def propagate(workspace: Any, **settings: Any) -> str:
    """Spread a few labelled views over the whole scene."""
    from mvseg_cli.stages.propagate import propagate

    _, _, _, *choice = propagate(workspace, **settings)[0].contents["propagated"].command
    return shlex.join(["finetune", "semantic", *choice])


COMMANDS = (suggest, labels, propagate)
