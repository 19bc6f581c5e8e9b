"""`mvseg demo`: the real commands one after another, on the built-in scene, at a size that a laptop finishes."""

from typing import Any

import click

from mvseg_cli.cli import summaries
from mvseg_cli.inference.evaluate import evaluate
from mvseg_cli.inference.predict import predict
from mvseg_cli.labels.layers import INSTANCE
from mvseg_cli.stages.pairs import pairs
from mvseg_cli.stages.precompute import precompute
from mvseg_cli.stages.propagate import propagate
from mvseg_cli.stages.remap import remap
from mvseg_cli.stages.render import render
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.images import encode_png
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.training.finetune import finetune
from mvseg_cli.training.recipes.pretrain import pretrain
from mvseg_cli.web.report import report

_SCENE = "demo"
_SMALL: dict[str, Any] = {"encoder": "resnet10t", "channels": 64, "batch_size": 8, "crop": 96, "cpus": 1, "jitter": 0.1}
_LABEL_FRACTION = 0.1


def run_demo(workspace: Workspace, steps: int | None) -> None:
    _heading("render, pairs, precompute, remap")
    (scene,) = render(workspace, _SCENE, size=(160, 120), grid=0.8)
    say(summaries.rendered(scene))
    say(summaries.paired(*pairs(workspace, _SCENE)))
    say(summaries.precomputed(*precompute(workspace, _SCENE)))
    say(summaries.remapped(*remap(workspace, _SCENE)))

    _heading("pretrain, from random weights so that nothing is downloaded")
    pair_batches: dict[str, Any] = _SMALL | {"batch_size": 4}
    pretrained = pretrain(workspace, _SCENE, init="random", steps=steps or 80, lr=2e-3, projector=64, **pair_batches)
    say(summaries.trained(pretrained))

    _heading(f"propagate the labels of {_LABEL_FRACTION:.0%} of the views, finetune semantic, evaluate")
    say(summaries.propagated(propagate(workspace, _SCENE, label_fraction=_LABEL_FRACTION, features=False)[0]))
    semantic = finetune(
        workspace,
        "semantic",
        _SCENE,
        init=pretrained.name,
        steps=steps or 600,
        lr=4e-3,
        # The encoder began at random, and has had little pre-training.
        encoder_lr_share=1,
        # So short a run can learn only a little of other light and tilts.
        camera_changes=0.1,
        label_fraction=_LABEL_FRACTION,
        features=False,
        **_SMALL,
    )
    click.echo(summaries.score_table(evaluate(workspace, semantic.name, cpus=1), per_class=False))

    _heading("finetune dms46 on the scene's materials, evaluate")
    # So short a run cannot learn the paper's zooms and upside-down rooms.
    gentle: dict[str, Any] = {"ratios": (1.25,), "vertical_flip": 0, "rotate": 0, "lr": 0.01, "encoder_lr_share": 1}
    materials = finetune(workspace, "dms46", _SCENE, init=semantic.name, steps=steps or 200, **_SMALL | gentle)
    click.echo(summaries.score_table(evaluate(workspace, materials.name, cpus=1), per_class=False))

    _heading("predict on held-out views, report")
    views = sorted(scene.held_out(), key=lambda view: -len(set(scene.layer(INSTANCE).require(view).flat)))[:6]
    photos = OutputFolder(workspace.root / "photos", in_workspace=True)
    paths = [photos.write(f"view-{view}.png", encode_png(scene.views.color(view))) for view in views]
    for run in (semantic, materials):
        predict(workspace, paths, workspace.root / "predictions" / run.name, run.name)
    path = report(workspace)
    say(f"Predictions are in {workspace.root / 'predictions'}. Open the report in a browser:")
    click.echo(path)


def _heading(text: str) -> None:
    say(f"\n== {text}")
