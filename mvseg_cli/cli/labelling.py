"""The commands that turn a few labelled views into many, and rename their classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from mvseg_cli.cli.command import Next, command, shown
from mvseg_cli.settings.labelling import (
    LabelsSettings,
    PropagateSettings,
    RemapSettings,
    SuggestSettings,
    SurfaceSettings,
)
from mvseg_cli.settings.training import Dms46Settings, SemanticSettings

if TYPE_CHECKING:
    from mvseg_cli.store.workspace import Workspace


@command(SurfaceSettings)
def surface(workspace: Workspace, settings: SurfaceSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.surface import surface

    scene = shown(lambda: surface.run(workspace, settings), summaries.fused)[0]
    if scene.labels("classes"):
        return SemanticSettings(features=settings.features).words()
    return SuggestSettings(20, features=settings.features).words()


@command(SuggestSettings)
def suggest(workspace: Workspace, settings: SuggestSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.suggest import suggest

    folder = shown(lambda: suggest.run(workspace, settings), summaries.suggested)[0].folder
    click.echo("Label them with LabelMe, or with any tool that saves COCO JSON or indexed PNG masks.", err=True)
    return LabelsSettings(folder).words()


@command(LabelsSettings)
def labels(workspace: Workspace, settings: LabelsSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.labels import add_labels

    scenes = [result.scene for result in shown(lambda: add_labels.run(workspace, settings), summaries.labelled)]
    if not scenes or not scenes[0].labels("classes"):
        return None
    return (PropagateSettings() if scenes[0].posed else SemanticSettings()).words()


@command(PropagateSettings)
def propagate(workspace: Workspace, settings: PropagateSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.propagate import propagate

    shown(lambda: propagate.run(workspace, settings), summaries.propagated)
    return SemanticSettings(**settings.stored()).words()


@command(RemapSettings)
def remap(workspace: Workspace, settings: RemapSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.remap import remap

    scene = shown(lambda: remap.run(workspace, settings), summaries.remapped)[0]
    if scene.labels("materials") and not scene.labels("classes"):
        return Dms46Settings().words(scenes=scene.name)
    return SemanticSettings(classes="remapped").words()


COMMANDS = (surface, suggest, labels, propagate, remap)
