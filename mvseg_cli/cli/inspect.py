"""The commands that show, check and export a workspace."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from mvseg_cli.cli.command import Next, command, shown
from mvseg_cli.cli.data import FIND_PAIRS
from mvseg_cli.settings.data import RenderSettings
from mvseg_cli.settings.training import PretrainSettings
from mvseg_cli.settings.workspace import DemoSettings, ExportSettings, ReportSettings, StatusSettings, VerifySettings
from mvseg_cli.support.errors import MvsegError

if TYPE_CHECKING:
    from mvseg_cli.store.workspace import Workspace


@command(DemoSettings, folder="demo-workspace")
def demo(workspace: Workspace, settings: DemoSettings) -> Next:
    from mvseg_cli.cli.demo import run_demo

    run_demo(workspace, settings.steps)
    return None


@command(StatusSettings, as_json=True)
def status(workspace: Workspace, settings: StatusSettings, as_json: bool) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.status import status

    found = status.run(workspace, settings)
    click.echo(json.dumps(found, indent=1) if as_json else summaries.status(found))
    if as_json:
        return None
    if not found["scenes"]:
        return RenderSettings("demo").words()
    if any(scene["size"] and "pairs" not in scene["contents"] for scene in found["scenes"]):
        return FIND_PAIRS
    can_pretrain = any(scene["size"] for scene in found["scenes"])
    return (PretrainSettings() if can_pretrain and not found["runs"] else ReportSettings()).words()


@command(ReportSettings)
def report(workspace: Workspace, settings: ReportSettings) -> Next:
    from mvseg_cli.support.console import byte_size
    from mvseg_cli.web.report import report

    path = report.run(workspace, settings)
    click.echo(f"Wrote the report ({byte_size(path.stat().st_size)}). Open it in a browser:", err=True)
    click.echo(path)
    return None


@command(VerifySettings)
def verify(workspace: Workspace, settings: VerifySettings) -> Next:
    from mvseg_cli.stages.verify import verify

    problems = verify.run(workspace, settings)
    for problem in problems:
        click.echo(problem.what + (f"\n  repair: {problem.repair}" if problem.repair else ""), err=True)
    if problems:
        raise MvsegError(
            f"{workspace.root} has {len(problems)} problem{'s' * (len(problems) > 1)}. Repair in the order above."
        )
    click.echo(f"{workspace.root}: every file is whole, and nothing is stale.", err=True)
    return None


@command(ExportSettings)
def export(workspace: Workspace, settings: ExportSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.export import export

    shown(lambda: export.run(workspace, settings), summaries.exported)
    return None


COMMANDS = (status, report, verify, export)
