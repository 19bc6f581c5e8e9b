"""The commands that train, score and use a model."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from mvseg_cli.cli.command import Next, command
from mvseg_cli.settings.inference import EvaluateSettings, ExportModelSettings, PredictSettings
from mvseg_cli.settings.labelling import SuggestSettings
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings, SemanticSettings
from mvseg_cli.settings.workspace import ReportSettings

if TYPE_CHECKING:
    from mvseg_cli.store.runs import Run
    from mvseg_cli.store.workspace import Workspace


@command(PretrainSettings)
def pretrain(workspace: Workspace, settings: PretrainSettings) -> Next:
    from mvseg_cli.training.recipes.pretrain import pretrain

    run = pretrain.run(workspace, settings)
    has_labels = any(scene.labels("classes") for scene in workspace.scenes(run.config.scenes))
    return _trained(run, (SemanticSettings() if has_labels else SuggestSettings(20)).words())


@command(Dms46Settings)
def dms46(workspace: Workspace, settings: Dms46Settings) -> Next:
    from mvseg_cli.training.recipes.dms46 import finetune_dms46

    return _finetuned(workspace, finetune_dms46.run(workspace, settings))


@command(SemanticSettings)
def semantic(workspace: Workspace, settings: SemanticSettings) -> Next:
    from mvseg_cli.training.recipes.semantic import finetune_semantic

    return _finetuned(workspace, finetune_semantic.run(workspace, settings))


finetune = click.Group(
    "finetune",
    [dms46, semantic],
    help="Fine-tune for DMS-46 materials, or for object classes.",
    epilog="\b\nExample:\n  mvseg finetune dms46\n  mvseg finetune semantic --label-fraction 0.05",
)


def _finetuned(workspace: Workspace, run: Run) -> Next:
    newest = workspace.newest_finetuning()
    return _trained(run, EvaluateSettings().words(run=None if newest and newest.name == run.name else run.name))


def _trained(run: Run, following: Next) -> Next:
    """Of the processes that a launcher started, one speaks."""
    from mvseg_cli.cli import summaries
    from mvseg_cli.training.launch import is_main_process

    if not is_main_process():
        return None
    click.echo(summaries.trained(run), err=True)
    return following


@command(EvaluateSettings, as_json=True)
def evaluate(workspace: Workspace, settings: EvaluateSettings, as_json: bool) -> Next:
    from mvseg_cli.cli import summaries
    from mvseg_cli.inference.evaluate import evaluate

    result = evaluate.run(workspace, settings)
    if not result:
        return None
    click.echo(json.dumps(result, indent=1) if as_json else summaries.score_table(result))
    return ReportSettings().words()


@command(ExportModelSettings)
def export_model(workspace: Workspace, settings: ExportModelSettings) -> Next:
    from mvseg_cli.inference.export_model import export_model

    exported = export_model.run(workspace, settings)
    click.echo(f"{exported.run.name}: wrote {', '.join(exported.files)} to {exported.folder}.", err=True)
    if not exported.run.config.model.classes:
        return None
    return PredictSettings(["PHOTOS"], "predictions").words(run=settings.run)


@command(PredictSettings)
def predict(workspace: Workspace, settings: PredictSettings) -> Next:
    from mvseg_cli.inference.predict import predict

    result = predict.run(workspace, settings)
    count = len(result.label_images)
    is_png = settings.format == "png"
    what = "label ids and overlays" if is_png else "polygons"
    click.echo(f"{result.run.name}: wrote {what} for {count:,} photos to {settings.out}.", err=True)
    if result.unfamiliar_share is not None:
        share = f"{result.unfamiliar_share:.1%} of their pixels are unlike anything labelled"
        marked = "0 in the confidence maps, and striped in the overlays" if is_png else "labelled __ignore__"
        click.echo(f"  {share}: {marked}.", err=True)
    if not is_png:
        click.echo("Correct them in LabelMe. `mvseg labels DIR` then takes those of a scene's views, and", err=True)
        click.echo("`mvseg import DIR` makes a scene of other photos.", err=True)
        return None
    return ExportModelSettings().words(run=settings.run)


COMMANDS = (finetune, evaluate, export_model, predict)
