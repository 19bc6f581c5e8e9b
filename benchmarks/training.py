"""Training speed on the built-in scene, with no download: the loader alone, the step alone, and both together.

On a GPU it uses the papers' batch sizes. The plain loop has the same model, loss and batches, in float32 and
the default memory layout, with an unfused optimiser, and it reads the loss at every step.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric

import mvseg_cli
from benchmarks.common import hardware, print_header, print_row
from mvseg_cli.geometry.places import find_places
from mvseg_cli.models.networks import Network, build_network
from mvseg_cli.models.spec import DecoderName
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings
from mvseg_cli.stages.surface import fuse
from mvseg_cli.support.allocator import reuse_freed_memory
from mvseg_cli.training.loop import Recipe, Trainer, loader_workers
from mvseg_cli.training.recipes.dms46 import Dms46
from mvseg_cli.training.recipes.paired import Pretraining
from mvseg_cli.training.samples.batches import collate, loading, to_device
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.samples.pairs import ScenePairs
from mvseg_cli.training.start import RANDOM, Start, choose_model


def build(recipe: Recipe, decoder: DecoderName, classes: int) -> tuple[torch.nn.Module, Network]:
    """A recipe's module to train and the network in it, with random weights."""
    spec = choose_model(recipe.settings, Start(RANDOM, ""), decoder)[1]
    network = build_network(spec.model_copy(update={"classes": classes}))
    return recipe.objective(network), network


def prepare(scene: mvseg_cli.Scene, name: str, accelerator: str, **options: Any) -> Trainer:
    fabric = Fabric(accelerator=accelerator, devices=1)
    if name == "pretrain":
        settings = PretrainSettings.parse(options)
        places = [find_places(fuse(mvseg_cli.Workspace(), scene, scene.split("train")), settings.places)]
        pretraining = Pretraining(settings, [ScenePairs(scene)], places if settings.place_weight else [])
        return Trainer(fabric, pretraining, *build(pretraining, "deeplab", 0))
    lookup = (np.arange(65536) % 46).astype(np.int16)
    labels = LabelledViews(scene.views, scene.layer("material"), scene.split("train"), lookup)
    own = Dms46Settings.parse(options)
    dms46 = Dms46(own, AugmentedImages(Mixture([labels], 46, own), own, own.crop), np.ones(46))
    return Trainer(fabric, dms46, *build(dms46, "pyramid", 46))


def seconds_per_step(step: Callable[[int], object], steps: int, warm_up: int) -> float:
    for index in range(warm_up + steps):
        if index == warm_up:
            start = clock()
        step(index)
    return (clock() - start) / steps


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def plain_step(trainer: Trainer, batch: dict[str, Any]) -> Callable[[int], object]:
    model = trainer.model.to(memory_format=torch.contiguous_format)
    kind = type(trainer.optimizer)
    trainer.optimizer = kind([{"params": list(model.parameters())}, {"params": []}, {"params": []}], lr=1e-3)
    trainer.network.encoder.register_forward_pre_hook(lambda module, inputs: inputs[0].contiguous())
    return lambda index: trainer.step(batch, index, 1000)["loss"].item()


def measure(scene: mvseg_cli.Scene, name: str, on_gpu: bool, with_compile: bool) -> None:
    accelerator, steps, warm_up = ("cuda", 30, 6) if on_gpu else ("cpu", 2, 1)
    options = {} if on_gpu else {"batch_size": 2}
    trainer = prepare(scene, name, accelerator, **options)
    source, slots, device = trainer.recipe.source, range(trainer.recipe.settings.batch_size), trainer.fabric.device
    loading_seconds = seconds_per_step(lambda step: source(step, 0), 100, 5)
    batch = to_device(collate([source(0, slot) for slot in slots]), device)
    alone = seconds_per_step(lambda index: trainer.step(batch, index, 1000), steps, warm_up)
    with loading(source, range(1000), slots, loader_workers(trainer.fabric, None), device) as batches:
        fed = seconds_per_step(
            lambda index: trainer.step(next(batches), index, 1000), 3 * steps if on_gpu else steps, warm_up
        )
    compiled = "not run"
    if with_compile:
        trainer = prepare(scene, name, accelerator, compile=True, **options)
        compiled = f"{seconds_per_step(lambda index: trainer.step(batch, index, 1000), steps, warm_up) * 1000:.0f} ms"
    # float32 needs twice the memory, so the plain loop accumulates over smaller parts.
    trainer = prepare(
        scene, name, accelerator, precision="float32", **options | ({"micro_batch": 16} if name == "dms46" else {})
    )
    plain = seconds_per_step(plain_step(trainer, batch), max(2, steps // 3), warm_up)
    cells = (
        f"{1 / loading_seconds:.0f}",
        f"{alone * 1000:.0f} ms",
        compiled,
        f"{plain * 1000:.0f} ms",
        f"{plain / alone:.2f}x",
    )
    print_row(name, len(slots), *cells, f"{max(0, 1 - alone / fed):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which takes minutes to start")
    arguments, on_gpu = parser.parse_args(), torch.cuda.is_available()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        mvseg_cli.render(folder, "demo", grid=1.0)
        (scene,) = mvseg_cli.precompute(folder)
        print(
            torch.cuda.get_device_name() if on_gpu else "No GPU", "with", hardware(), f"and torch {torch.__version__}\n"
        )
        print_header(
            "Recipe",
            "Batch",
            "Samples loaded a second on one core",
            "Step",
            "Compiled",
            "Plain loop",
            "Gain",
            "Waiting for data",
        )
        for name in ("pretrain", "dms46"):
            measure(scene, name, on_gpu, arguments.compile)


if __name__ == "__main__":
    main()
