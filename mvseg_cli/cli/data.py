"""The commands that build a data set."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from mvseg_cli.cli.command import Next, command, shown
from mvseg_cli.settings.data import ImportSettings, PairSettings, PrecomputeSettings, RenderSettings, SplitSettings
from mvseg_cli.settings.labelling import SuggestSettings
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings, SemanticSettings

if TYPE_CHECKING:
    from mvseg_cli.store.workspace import Workspace

# The band is shown though it is the default, as it is what people change first.
FIND_PAIRS = PairSettings().words(iou=PairSettings.iou)


@command(RenderSettings)
def render(workspace: Workspace, settings: RenderSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.render import render

    shown(lambda: render.run(workspace, settings), summaries.rendered)
    return FIND_PAIRS


@command(ImportSettings)
def import_data(workspace: Workspace, settings: ImportSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.import_data import import_data

    scene = shown(lambda: import_data.run(workspace, settings), summaries.imported)[0]
    if scene.posed and not scene.labels("classes"):
        click.echo("`mvseg annotate` labels it by clicking. For another labelling tool:", err=True)
        return SuggestSettings(6).words(held_out=3 if len(scene.split("test")) else None)
    return (Dms46Settings() if scene.views_record.is_dms else SemanticSettings()).words()


@command(SplitSettings)
def split(workspace: Workspace, settings: SplitSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.split import split

    shown(lambda: split.run(workspace, settings), summaries.split)
    return None


@command(PairSettings)
def pairs(workspace: Workspace, settings: PairSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.pairs import pairs

    scenes = shown(lambda: pairs.run(workspace, settings), summaries.paired)
    return PretrainSettings().words() if all(scene.pairs().selected.any() for scene in scenes) else None


@command(PrecomputeSettings)
def precompute(workspace: Workspace, settings: PrecomputeSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.precompute import precompute

    shown(lambda: precompute.run(workspace, settings), summaries.precomputed)
    return PretrainSettings().words()


COMMANDS = (render, import_data, split, pairs, precompute)
