"""`make test-gpu`: on the built-in scene, with no download."""

import numpy as np
import pytest
import torch

import mvseg_cli
from benchmarks.training import prepare
from mvseg_cli.models import features
from mvseg_cli.training.samples.batches import collate, to_device

pytestmark = pytest.mark.gpu
SMALL = {"encoder": "resnet18", "channels": 64, "batch_size": 8, "init": "random", "crop": 96}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    workspace = mvseg_cli.Workspace(tmp_path_factory.mktemp("cuda"))
    mvseg_cli.render(workspace, "demo", size="160x120", grid=1.0)
    mvseg_cli.precompute(workspace)
    return workspace


@pytest.mark.parametrize("gpus", [1, 2])
def test_pretraining_lowers_its_loss(demo, gpus):
    if gpus > torch.cuda.device_count():
        pytest.skip("needs two GPUs")
    metrics = mvseg_cli.pretrain(demo, gpus=gpus, steps=100, lr=2e-3, run=f"on-{gpus}", **SMALL).metrics()
    assert metrics[-1]["loss"] < 0.7 * metrics[0]["loss"]


@pytest.mark.parametrize("recipe", ["semantic", "dms46"])
def test_fine_tuning_scores_alike_on_gpu_and_cpu(demo, recipe):
    run = mvseg_cli.finetune(demo, recipe, "demo", gpus=1, steps=200, lr=0.01, **SMALL)
    on_gpu, on_cpu = (
        mvseg_cli.evaluate(demo, run.name, **device)["pixel_accuracy"] for device in ({"gpus": 1}, {"cpus": 1})
    )
    assert on_gpu > 0.4
    assert on_gpu == pytest.approx(on_cpu, abs=0.005)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_guided_decoder_learns_with_and_without_labels(demo, small_vit, monkeypatch, frozen):
    monkeypatch.setattr(features, "FeatureExtractor", lambda: np.float32)
    options = small_vit | {"gpus": 1, "steps": 200, "pictures": 200, "freeze_encoder": frozen}
    pretrained = mvseg_cli.pretrain(demo, **options)
    assert pretrained.metrics()[-1]["loss"] < 0.7 * pretrained.metrics()[0]["loss"]
    run = mvseg_cli.finetune(demo, "semantic", **options | {"init": pretrained.name})
    assert mvseg_cli.evaluate(demo, run.name)["pixel_accuracy"] > 0.4


@pytest.mark.parametrize("recipe", ["pretrain", "dms46"])
def test_a_step_never_waits_for_the_device(demo, recipe):
    trainer = prepare(demo.scene("demo"), recipe, "cuda", **SMALL)
    batch = to_device(collate([trainer.recipe.source(0, slot) for slot in range(8)]), trainer.fabric.device)
    trainer.step(batch, 0, 10)
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = trainer.step(batch, 1, 10)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures["loss"].isfinite()
