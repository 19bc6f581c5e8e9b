"""The commands that train, score and use a model."""

import json
from typing import Any

import click

from mvseg_cli.cli import options
from mvseg_cli.cli.options import COUNT, command, flag, option, together

_SCORES = {"pixel_accuracy": "pixel accuracy", "mean_class_accuracy": "mean class accuracy", "miou": "mIoU"}


def _training(init: str, steps: object, batch: int, crop: object, rate: str) -> options.Decorator:
    return together(
        options.devices,
        option("--init", str, init, "Starting weights: a run, a safetensors file, imagenet or random."),
        option("--encoder", str, "that of --init, else resnet50d", "A timm model."),
        option("--channels", int, None, "The decoder's width."),
        option("--steps", int, steps, "Optimiser steps."),
        option("--batch-size", int, batch, "Over all devices together."),
        option("--crop", int, crop, "The side of a training crop; a multiple of 16."),
        option("--lr", float, rate, "The peak learning rate."),
        option("--seed", int, 0, "For the weights, the data order and the augmentation."),
        option("--run", str, "the recipe's name", "The run's name."),
        option("--config", click.Path(dir_okay=False), None, "A TOML file of these and further settings."),
        click.option(
            "--overwrite", is_flag=True, help="Replace the run. An unfinished one with these settings continues."
        ),
        options.scenes,
    )


_FROM_PRETRAINING = "the newest pre-training run, else imagenet"
_micro_batch = option("--micro-batch", COUNT, "what fits", "Images per device at a time; gradients accumulate.")


@command("pretrain", "mvseg pretrain --gpus 4\nmvseg pretrain --cpus 2 --encoder resnet18 --crop 128 --steps 500")
@_training("imagenet", "20000", 16, "384, less on small views", "0.01")
def pretrain(workspace: Any, **settings: Any) -> str:
    """Pre-train on the selected pairs, without labels."""
    from mvseg_cli.training.pretrain import pretrain

    run = pretrain(workspace, **settings)
    return (
        "finetune semantic"
        if any(scene.class_layer() for scene in workspace.scenes(run.config.scenes))
        else "suggest 20"
    )


@click.group(epilog="\b\nExample:\n  mvseg finetune dms46\n  mvseg finetune semantic --label-fraction 0.05")
def finetune() -> None:
    """Fine-tune for DMS-46 materials, or for object classes."""


@command("dms46", "mvseg finetune dms46 --gpus 4\nmvseg finetune dms46 --scene demo --init imagenet", group=finetune)
@_training(_FROM_PRETRAINING, "60 epochs", 64, 512, "1e-3")
@_micro_batch
@option("--classes", click.Choice(["dms46", "dms52"]), "dms46", "The materials to learn.")
@options.data_root
def dms46(workspace: Any, **settings: Any) -> str:
    """Materials, by the DMS paper's recipe: on DMS, or on the scenes named."""
    return _finetune(workspace, "dms46", settings)


@command("semantic", "mvseg finetune semantic --label-fraction 0.05", group=finetune)
@_training(_FROM_PRETRAINING, 4000, 16, "384, less on small views", "0.01")
@_micro_batch
@option(
    "--classes",
    click.Choice(["own", "ade20k", "remapped"]),
    "ade20k for Replica and AVD, else own",
    "The classes to learn.",
)
@options.label_choice
@flag("--propagate/--no-propagate", "Whether to spread a few labelled views first. The paper does not.")
def semantic(workspace: Any, **settings: Any) -> str:
    """Object classes, on the scenes' labelled training views."""
    return _finetune(workspace, "semantic", settings)


def _finetune(workspace: Any, recipe: str, settings: dict[str, Any]) -> str:
    from mvseg_cli.training.finetune import finetune

    run = finetune(workspace, recipe, **settings)
    newest = workspace.newest_run("dms46", "semantic")
    return "evaluate" if newest and newest.name == run.name else f"evaluate --run {run.name}"


@command("evaluate", "mvseg evaluate --json")
@options.trained_run
@option("--split", click.Choice(["validation", "test"]), "validation if there is one", "The views to score.")
@options.devices
@options.scenes
@options.as_json
def evaluate(workspace: Any, as_json: bool, **settings: Any) -> str | None:
    """Score a fine-tuned model on held-out views."""
    from mvseg_cli.training.evaluate import evaluate

    result = evaluate(workspace, **settings)
    if not result:
        return None
    click.echo(json.dumps(result, indent=1) if as_json else score_table(result))
    return "report"


def score_table(result: dict[str, Any], per_class: bool = True) -> str:
    lines = [f"{'class':<28}{'pixels':>14}{'accuracy':>10}{'IoU':>8}"]
    lines += [
        f"{row['name'][:27]:<28}{row['pixels']:>14,}{row['accuracy']:>10.3f}{row['iou']:>8.3f}"
        for row in result["classes"]
    ]
    lines = [*lines, ""] if per_class else []
    lines.append(
        f"{result['run']} at step {result['step']:,} of {result['steps']:,}, "
        f"on {result['views']:,} {result['split']} views. It started from {result['init']}."
    )
    for key, name in _SCORES.items():
        lines.append(
            f"  {name:<20}{result[key]:.3f}" + (f"   (paper: {result['paper'][key]:.3f})" if "paper" in result else "")
        )
    if result["classes_not_in_head"]:
        lines.append(f"  Never met in training, and scored as 0: {', '.join(result['classes_not_in_head'])}.")
    return "\n".join(lines)


@command("export-model", "mvseg export-model --out model")
@options.trained_run
@option("--out", click.Path(file_okay=False), "WORKSPACE/runs/RUN/export", "Where to write the files.")
def export_model(workspace: Any, **settings: Any) -> str:
    """Write a model as safetensors and ONNX."""
    from mvseg_cli.training.export_model import export_model

    export_model(workspace, **settings)
    return "predict PHOTOS --out predictions"


@command("predict", "mvseg predict photos/ hall.jpg --out predictions")
@click.argument("photos", metavar="IMAGES...", nargs=-1, required=True, type=click.Path())
@click.option(
    "--out", required=True, type=click.Path(file_okay=False), help="Where to write <stem>.png and the overlays."
)
@options.trained_run
def predict(workspace: Any, **settings: Any) -> str:
    """Label your photos with a fine-tuned model."""
    from mvseg_cli.training.predict import predict

    predict(workspace, **settings)
    return "export-model"


COMMANDS = (finetune, evaluate, export_model, predict)
