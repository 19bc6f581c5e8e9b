"""Training speed on the built-in scene, with no download: the loader alone, the step alone, and both together.

On a GPU each recipe has its default sizes, and on a CPU a batch of 2. `plain_loop.py` is the baseline.
"""

import argparse
import gc
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric

import mvseg_cli
from benchmarks.common import hardware, print_header, print_row
from benchmarks.plain_loop import plain_step
from mvseg_cli.geometry.places import find_places
from mvseg_cli.models.networks import Network, build_network
from mvseg_cli.models.spec import DecoderName
from mvseg_cli.settings.shared import FOUNDATION
from mvseg_cli.settings.training import Dms46Settings, PretrainSettings, SemanticSettings
from mvseg_cli.stages.surface import fuse
from mvseg_cli.support.allocator import reuse_freed_memory
from mvseg_cli.training.loop import loader_workers
from mvseg_cli.training.recipes.dms46 import Dms46
from mvseg_cli.training.recipes.paired import Pretraining
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.samples.batches import collate, loading, to_device
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.samples.pairs import ScenePairs
from mvseg_cli.training.start import RANDOM, Start, choose_model
from mvseg_cli.training.trainer import Recipe, Trainer

RECIPES = "pretrain", "dms46", "semantic"
# The DMS paper's 60 epochs of about 24,250 images.
_DMS_STEPS = 22_740


def build(recipe: Recipe, decoder: DecoderName, classes: int) -> tuple[torch.nn.Module, Network]:
    """A recipe's module to train and the network in it, with random weights."""
    spec = choose_model(recipe.settings, Start(RANDOM, ""), decoder)[1]
    network = build_network(spec.model_copy(update={"classes": classes, "patch": recipe.settings.patch}))
    return recipe.objective(network), network


def recipe_and_model(scene: mvseg_cli.Scene, name: str, **options: Any) -> tuple[Recipe, torch.nn.Module, Network]:
    """`pretrain` and `dms46` are the papers', and `semantic` is the default model as a GPU trains it."""
    if name == "pretrain":
        settings = PretrainSettings.parse(options)
        places = [find_places(fuse(mvseg_cli.Workspace(), scene, scene.split("train")), settings.places)]
        pretraining = Pretraining(settings, [ScenePairs(scene)], places if settings.place_weight else [])
        return pretraining, *build(pretraining, "deeplab", 0)
    lookup = (np.arange(65536) % 46).astype(np.int16)
    labels = [LabelledViews(scene.views, scene.layer("material"), scene.split("train"), lookup)]
    if name == "dms46":
        own = Dms46Settings.parse({"steps": _DMS_STEPS} | options)
        dms46 = Dms46(own, AugmentedImages(Mixture(labels, 46, own), own, own.crop), np.ones(46))
        return dms46, *build(dms46, "pyramid", 46)
    guided = SemanticSettings.parse({"encoder": FOUNDATION} | options).for_guided_decoder(False, 16, 0, 0)
    semantic = Supervised(guided, AugmentedImages(Mixture(labels, 46, guided), guided, None), np.ones(46))
    return semantic, *build(semantic, "guided", 46)


def prepare(scene: mvseg_cli.Scene, name: str, accelerator: str, **options: Any) -> Trainer:
    return Trainer(Fabric(accelerator=accelerator, devices=1), *recipe_and_model(scene, name, **options))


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


def measure(scene: mvseg_cli.Scene, name: str, on_gpu: bool) -> None:
    accelerator, steps, warm_up = ("cuda", 20, 5) if on_gpu else ("cpu", 3, 1)
    options = {} if on_gpu else {"batch_size": 2}

    def ours(**more: Any) -> tuple[float, float, float]:
        """Seconds for a sample, for the step alone, and for the step as the loaders feed it."""
        trainer = prepare(scene, name, accelerator, **options, **more)
        recipe, fabric = trainer.recipe, trainer.fabric
        source, slots = recipe.source, range(recipe.settings.batch_size)
        recipe.prepare(trainer.network, fabric, 1000)
        batch = to_device(collate([source(0, slot) for slot in slots]), fabric.device)
        alone = seconds_per_step(lambda index: trainer.step(batch, index, 1000), steps, warm_up)
        if more:
            return 0, alone, 0
        workers = loader_workers(fabric, None)
        # Long enough that the batches loaded ahead hide nothing.
        fed_steps = max(steps, 6 * workers, int(4 / alone))
        with loading(source, range(100_000), slots, workers, fabric.device) as batches:
            fed = seconds_per_step(lambda i: trainer.step(next(batches), i, 100_000), fed_steps, warm_up + workers)
        alone = seconds_per_step(lambda index: trainer.step(batch, index, 1000), steps, 0)
        return seconds_per_step(lambda step: source(step, 0), 100, 5), alone, fed

    def plain() -> float:
        # float32 needs twice the memory, so it accumulates over smaller parts.
        parts = {"micro_batch": 32} if name == "dms46" else {}
        recipe, *modules = recipe_and_model(scene, name, **options, **parts)
        fabric = Fabric(accelerator=accelerator, devices=1)
        step = plain_step(recipe, *modules, fabric)
        batch = to_device(collate([recipe.source(0, s) for s in range(recipe.settings.batch_size)]), fabric.device)
        return seconds_per_step(lambda index: step(batch), max(3, steps // 4), min(2, warm_up))

    def freeing(function: Callable[..., Any], **more: Any) -> Any:
        gc.collect()
        torch.cuda.empty_cache()
        return function(**more)

    sample, alone, fed = freeing(ours)
    uncompiled = freeing(ours, compile=False)[1] if on_gpu else alone
    baseline = freeing(plain)
    times = (f"{1000 * seconds:,.1f} ms" for seconds in (alone, uncompiled, baseline))
    print_row(name, f"{1 / sample:.0f}", *times, f"{baseline / alone:.2f}x", f"{max(0, 1 - alone / fed):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=RECIPES, nargs="+", default=RECIPES)
    arguments, on_gpu = parser.parse_args(), torch.cuda.is_available()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        mvseg_cli.render(folder, "demo", grid=1.0)
        (scene,) = mvseg_cli.precompute(folder)
        device = torch.cuda.get_device_name() if on_gpu else "No GPU"
        print(f"{device} with {hardware()} and torch {torch.__version__}\n")
        print_header(
            "Recipe", "Samples a second on one core", "Step", "`--no-compile`", "Plain loop", "Gain", "Waiting for data"
        )
        for name in arguments.only:
            measure(scene, name, on_gpu)


if __name__ == "__main__":
    main()
