"""The commands that show, check and export a workspace."""

import json
from typing import Any

import click

from mvseg_cli.cli import options
from mvseg_cli.cli.options import command, option
from mvseg_cli.support.errors import MvsegError


@command("demo", "mvseg demo", folder="demo-workspace")
@option("--steps", options.COUNT, None, "Train each model for only this many steps, to check an installation.")
def demo(workspace: Any, steps: int | None) -> None:
    """Run everything on a built-in scene, on the CPU, with no download."""
    from mvseg_cli.cli.demo import run_demo

    run_demo(workspace, steps)


@command("status", "mvseg status --json")
@options.scenes
@options.as_json
def status(workspace: Any, scenes: tuple[str, ...], as_json: bool) -> str | None:
    """List a workspace's scenes and runs."""
    from mvseg_cli.stages.status import status

    found = status(workspace, scenes)
    if as_json:
        click.echo(json.dumps(found, indent=1))
        return None
    click.echo(found["workspace"] + ("" if found["scenes"] or found["runs"] else " is empty."))
    for scene in found["scenes"]:
        size = "{}x{} views".format(*scene["size"]) if scene["size"] else "photos"
        click.echo(
            f"scene {scene['name']}: {scene['views']:,} {size}, {scene['held_out']:,} held out, from {scene['source']}"
        )
        for name, content in scene["contents"].items():
            detail = f"{content['selected']:,} of {content['candidates']:,} selected" if name == "pairs" else ""
            detail = f"{content['classes']} classes ({content['label_space']})" if "classes" in content else detail
            click.echo(f"  {name:<19}{content['state']:<12}{detail}".rstrip())
    for run in found["runs"]:
        score = f"; {run['scores']['split']} mIoU {run['scores']['miou']:.3f}" if run["scores"] else ""
        click.echo(
            f"run {run['name']}: {run['recipe']}, step {run['step']:,} of {run['steps']:,}, from {run['init']}{score}"
        )
    if not found["scenes"]:
        return "render --scene demo"
    if any(scene["size"] and "pairs" not in scene["contents"] for scene in found["scenes"]):
        return "pairs --iou 0.3 0.7"
    return "report" if found["runs"] else "pretrain"


@command("report", "mvseg report")
@options.scenes
def report(workspace: Any, scenes: tuple[str, ...]) -> None:
    """Write one HTML file that shows the data and the runs."""
    from mvseg_cli.report import report

    click.echo(report(workspace, scenes))


@command("verify", "mvseg verify")
@options.scenes
def verify(workspace: Any, scenes: tuple[str, ...]) -> None:
    """Find damaged files and stale stages, and say what repairs each."""
    from mvseg_cli.stages.status import verify

    problems = verify(workspace, scenes)
    for problem in problems:
        click.echo(problem.what + (f"\n  repair: {problem.repair}" if problem.repair else ""), err=True)
    if problems:
        raise MvsegError(
            f"{workspace.root} has {len(problems)} problem{'s' * (len(problems) > 1)}. Repair in the order above."
        )
    click.echo(f"{workspace.root}: every file is whole, and nothing is stale.", err=True)


@command("export", "mvseg export exported", cluster=True)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace an earlier export of other views.")
@options.scenes
def export(workspace: Any, **settings: Any) -> None:
    """Write scenes as PNG and text files, which import reads back."""
    from mvseg_cli.stages.export import export

    export(workspace, **settings)


COMMANDS = (status, report, verify, export)
