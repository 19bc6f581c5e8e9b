"""`make test-gpu`: on the built-in scene, with no download."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning_fabric import Fabric

import mvseg_cli
from benchmarks.training import RECIPES, prepare, recipe_and_model
from mvseg_cli.inference.predict import predict
from mvseg_cli.models import features
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.samples.batches import collate, to_device
from mvseg_cli.training.trainer import Trainer
from tests.helpers import read_image, save_image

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
def test_a_model_scores_and_predicts_alike_on_gpu_and_cpu(demo, recipe, tmp_path):
    run = mvseg_cli.finetune(demo, recipe, "demo", gpus=1, steps=200, lr=0.01, **SMALL)
    on_gpu, on_cpu = (
        mvseg_cli.evaluate(demo, run.name, **device)["pixel_accuracy"] for device in ({"gpus": 1}, {"cpus": 1})
    )
    assert on_gpu > 0.4
    assert on_gpu == pytest.approx(on_cpu, abs=0.005)

    photos = [demo.scene("demo").views.color(view) for view in range(20)]
    for index, photo in enumerate(photos):
        save_image(tmp_path / f"photos/{index:02d}.png", photo)
    written = predict(demo, [tmp_path / "photos"], run=run.name, out=tmp_path / "out", confidence=True).label_images
    model = mvseg_cli.load_model(demo, run.name, "cpu")
    assert np.mean([read_image(path) == model(photo) for path, photo in zip(written, photos, strict=True)]) > 0.99


@pytest.mark.parametrize("frozen", [False, True])
def test_the_guided_decoder_learns_with_and_without_labels(demo, small_vit, monkeypatch, frozen):
    monkeypatch.setattr(features, "FeatureExtractor", lambda: np.float32)
    options = small_vit | {"gpus": 1, "steps": 200, "pictures": 200, "freeze_encoder": frozen}
    pretrained = mvseg_cli.pretrain(demo, **options)
    assert pretrained.metrics()[-1]["loss"] < 0.7 * pretrained.metrics()[0]["loss"]
    run = mvseg_cli.finetune(demo, "semantic", **options | {"init": pretrained.name})
    assert mvseg_cli.evaluate(demo, run.name)["pixel_accuracy"] > 0.4


def trainer_and_batches(demo, recipe, count, **options):
    torch.manual_seed(0)
    sizes = {"batch_size": 8, "crop": 96} if recipe == "semantic" else SMALL
    trainer = prepare(demo.scene("demo"), recipe, "cuda", **sizes | options)
    batches = [collate([trainer.recipe.source(step, slot) for slot in range(8)]) for step in range(count)]
    return trainer, [to_device(batch, trainer.fabric.device) for batch in batches]


def weights_of(trainer):
    return torch.cat([parameter.detach().flatten() for parameter in trainer.model.parameters()])


def gradients_of(trainer):
    return torch.cat([parameter.grad.flatten() for parameter in trainer.model.parameters()])


def assert_alike(result, expected):
    """Of a loss and its gradients."""
    assert result[0].item() == pytest.approx(expected[0].item(), rel=1e-3)
    assert (result[1] - expected[1]).norm() < 0.02 * expected[1].norm()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_step_is_replayed_and_never_waits_for_the_device(demo, recipe):
    trainer, batches = trainer_and_batches(demo, recipe, 5)
    for step in range(4):
        trainer.step(batches[step], step, 100)
    assert trainer.replay.graph
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = trainer.step(batches[4], 4, 100)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert figures["loss"].isfinite()


@pytest.mark.parametrize("recipe", RECIPES)
def test_replayed_steps_equal_plain_ones_as_the_rate_changes_and_the_run_settles(demo, recipe, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    results = []
    for replayed in (True, False):
        trainer, batches = trainer_and_batches(demo, recipe, 14, precision="float32", settle=0.5, lr=2e-5)
        trainer.replay, before = trainer.replay if replayed else None, weights_of(trainer)
        losses = torch.stack([trainer.step(batch, step, 14)["loss"] for step, batch in enumerate(batches)])
        results.append((losses, weights_of(trainer) - before))
    (losses, change), (plain_losses, plain_change) = results
    torch.testing.assert_close(losses, plain_losses, rtol=0.01, atol=0)
    assert (change - plain_change).norm() < 0.15 * plain_change.norm()


def test_an_encoder_that_waits_for_the_device_still_trains(demo):
    trainer, batches = trainer_and_batches(demo, "dms46", 6)
    trainer.network.encoder.register_forward_pre_hook(lambda module, inputs: inputs[0] - inputs[0].mean().item())
    assert all(trainer.step(batch, step, 100)["loss"].isfinite() for step, batch in enumerate(batches))
    assert trainer.replay.graph is None


@pytest.mark.parametrize("recipe", ["pretrain", "dms46"])
def test_a_compiled_step_has_the_loss_and_gradients_of_a_plain_one(demo, recipe, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    results = []
    for compiled in (True, False):
        options = {"encoder": "test_resnet", "precision": "float32", "settle": 1, "compile": compiled}
        trainer, batches = trainer_and_batches(demo, recipe, 1, **options)
        if "blur_or_noise" in batches[0]:
            # The compiler draws other random numbers.
            batches[0]["blur_or_noise"][:, 1] = 0
        results.append((trainer.step(batches[0], 0, 10)["loss"], gradients_of(trainer)))
    assert_alike(*results)


def save_step_on_the_first_card(workspace, recipe, path, fabric):
    """The ranks met as CPU processes, and so talk over gloo. NCCL wants a card for each."""
    if fabric.world_size > 1:
        fabric.strategy.parallel_devices = [torch.device("cuda", 0)] * fabric.world_size
    else:
        fabric = Fabric(accelerator="cuda", devices=1)
    torch.manual_seed(0)
    options = SMALL | {"precision": "float32"} | ({"blur_or_noise": 0} if recipe == "dms46" else {})
    trainer = Trainer(fabric, *recipe_and_model(mvseg_cli.Workspace(workspace).scene("demo"), recipe, **options))
    for module in trainer.model.modules():
        if isinstance(module, torch.nn.Dropout2d):
            module.eval()
    batch = collate([trainer.recipe.source(0, slot) for slot in range(fabric.global_rank, 8, fabric.world_size)])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        loss = trainer.step(to_device(batch, fabric.device), 0, 10)["loss"]
    variances = torch.cat([own for name, own in trainer.model.named_buffers() if name.endswith("running_var")])
    if fabric.is_global_zero:
        torch.save([own.cpu() for own in (loss, gradients_of(trainer), variances)], path)


@pytest.mark.parametrize("recipe", ["pretrain", "dms46"])
def test_two_ranks_with_synchronised_batchnorm_equal_one(demo, recipe, tmp_path):
    results = []
    for ranks in (2, 1):
        launch(Devices("cpu", ranks), partial(save_step_on_the_first_card, demo.root, recipe, tmp_path / "step"))
        results.append(torch.load(tmp_path / "step"))
    assert_alike(*results)
    torch.testing.assert_close(results[0][2], results[1][2], rtol=1e-3, atol=1e-5)
