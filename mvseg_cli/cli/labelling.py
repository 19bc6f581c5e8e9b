"""The commands that turn a few labelled views into many, and rename their classes."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from mvseg_cli.cli.command import Next, command, shown
from mvseg_cli.settings.labelling import (
    AnnotateSettings,
    LabelsSettings,
    PropagateSettings,
    RemapSettings,
    SuggestSettings,
    SurfaceSettings,
)
from mvseg_cli.settings.training import Dms46Settings, SemanticSettings

if TYPE_CHECKING:
    from mvseg_cli.labels.layers import Subject
    from mvseg_cli.store.scene import Scene
    from mvseg_cli.store.workspace import Workspace


@command(SurfaceSettings)
def surface(workspace: Workspace, settings: SurfaceSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.surface import surface

    scene = shown(lambda: surface.run(workspace, settings), summaries.fused)[0]
    if scene.labels("classes"):
        return SemanticSettings(features=settings.features).words()
    return SuggestSettings(20, features=settings.features).words()


@command(AnnotateSettings)
def annotate(workspace: Workspace, settings: AnnotateSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.web.annotate import Server

    server = Server(workspace, settings)
    click.echo(
        "Open this address. Each action is saved at once; press Ctrl-C here when you are done.\n"
        f"From another machine, first run there: ssh -L {server.port}:127.0.0.1:{server.port} THIS_MACHINE",
        err=True,
    )
    with suppress(KeyboardInterrupt):
        click.echo(server.address)
        if settings.browser:
            server.open_browser()
        server.run()
    opened = [(session.finish(), session.subject) for session in server.sessions.values()]
    for scene, subject in opened:
        click.echo(summaries.annotated(scene, subject), err=True)
    return next((_finetuning(*own, features=settings.features) for own in opened if own[0].is_annotated(own[1])), None)


@command(SuggestSettings)
def suggest(workspace: Workspace, settings: SuggestSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.suggest import suggest

    folder = shown(lambda: suggest.run(workspace, settings), summaries.suggested)[0].folder
    click.echo("Label them with LabelMe, CVAT, Label Studio or Roboflow.", err=True)
    return LabelsSettings(folder).words(materials=settings.materials)


@command(LabelsSettings)
def labels(workspace: Workspace, settings: LabelsSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.labels import add_labels

    results = shown(lambda: add_labels.run(workspace, settings), summaries.labelled)
    if not results or not results[0].scene.labels(results[0].subject):
        return None
    scene, subject = results[0].scene, results[0].subject
    if not scene.posed:
        return _finetuning(scene, subject)
    return PropagateSettings().words(materials=True if subject == "materials" else None)


@command(PropagateSettings)
def propagate(workspace: Workspace, settings: PropagateSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.mask_layer import chosen_subjects
    from mvseg_cli.stages.propagate import propagate

    def summary(scene: Scene) -> str:
        return "\n".join(summaries.propagated(scene, own) for own in chosen_subjects(scene, settings.materials))

    scene = shown(lambda: propagate.run(workspace, settings), summary)[0]
    return _finetuning(scene, chosen_subjects(scene, settings.materials)[0], **settings.stored())


@command(RemapSettings)
def remap(workspace: Workspace, settings: RemapSettings) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.stages.remap import remap

    scene = shown(lambda: remap.run(workspace, settings), summaries.remapped)[0]
    if scene.labels("materials") and not scene.labels("classes"):
        return _finetuning(scene, "materials")
    return SemanticSettings(classes="remapped").words()


def _finetuning(scene: Scene, subject: Subject, **options: Any) -> Next:
    if subject == "classes":
        return SemanticSettings(**options).words()
    # Only scenes with material masks are taken unasked.
    return Dms46Settings(**options).words(scenes=None if scene.is_annotated(subject) else scene.name)


COMMANDS = (surface, annotate, suggest, labels, propagate, remap)
