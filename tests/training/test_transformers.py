import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import mvseg_cli
from mvseg_cli.inference.export_model import export_model
from tests.helpers import TINY, cli, read_image, save_image
from tests.training.test_runs import RECIPES

DINO = "vit_small_patch14_dinov2.lvd142m"


def test_dinov2_trains_in_every_recipe_and_its_export_agrees_with_predict(workspace, tmp_path):
    start = timm.create_model(DINO).state_dict()
    save_file(start, tmp_path / "model.safetensors")
    small = {"steps": 2, "batch_size": 2, "encoder": DINO}
    pretrained = RECIPES["pretrain"](workspace, **small, init=str(tmp_path / "model.safetensors"), decoder="deeplab")
    assert pretrained.config.settings["encoder_lr_share"] == 0.0004
    name = "blocks.0.attn.qkv.weight"
    change = load_file(pretrained.checkpoint_path)[f"network.encoder.model.model.{name}"] - start[name]
    assert 0 < change.abs().max() < 1e-4
    RECIPES["dms46"](workspace, **small, init="pretrain", decoder="pyramid")
    RECIPES["semantic"](workspace, **small, init="dms46")

    photo = save_image(tmp_path / "photo.png", workspace.scene("room").views.color(33))
    cli("predict", photo, "--out", tmp_path / "out", "-w", workspace.root)
    folder, network = export_model(workspace).folder, mvseg_cli.load_model(workspace).network
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    image = np.float32(read_image(photo)).transpose(2, 0, 1)[None] / 255
    assert np.mean(session.run(["labels"], {"image": image})[0][0] == read_image(tmp_path / "out/photo.png")) >= 0.999
    other = torch.rand(2, 3, 131, 77)
    np.testing.assert_allclose(session.run(["logits"], {"image": other.numpy()})[0], network(other).detach(), atol=2e-3)
    timm.create_model(DINO, features_only=True).load_state_dict(load_file(folder / "encoder.safetensors"))
    assert json.loads((folder / "spec.json").read_text())["encoder"]["multiple"] == 14


@pytest.mark.parametrize(
    ("recipe", "encoder"), [("pretrain", "test_vit"), ("semantic", "test_resnet"), ("dms46", "test_vit")]
)
def test_a_frozen_encoder_keeps_every_weight_and_statistic(workspace, tmp_path, recipe, encoder):
    start = timm.create_model(encoder).state_dict()
    save_file(start, tmp_path / "model.safetensors")
    options = {"encoder": encoder, "init": str(tmp_path / "model.safetensors"), "freeze_encoder": True}
    options["decoder"] = "pyramid" if recipe == "dms46" else "deeplab"
    runs = [RECIPES[recipe](workspace, steps=steps, **options) for steps in (1, 3)]
    first, second = (load_file(run.checkpoint_path) for run in runs)
    for key, value in second.items():
        if key.startswith("network.encoder."):
            assert torch.equal(value, start[key.removeprefix("network.encoder.").replace("model.", "")])
    assert any(not torch.equal(first[key], second[key]) for key in first)


def test_a_run_keeps_the_normalisation_that_its_start_was_trained_with(workspace, monkeypatch):
    earlier = RECIPES["pretrain"](workspace, steps=1).config.model.encoder
    config = timm.get_pretrained_cfg("test_resnet")
    monkeypatch.setattr(config, "mean", (0.1, 0.2, 0.3))
    monkeypatch.setattr(timm, "get_pretrained_cfg", lambda name: config)
    assert RECIPES["semantic"](workspace, steps=1).config.model.encoder.mean == (0.1, 0.2, 0.3)
    assert RECIPES["semantic"](workspace, steps=1, init="pretrain").config.model.encoder.mean == earlier.mean


def test_two_ranks_train_an_encoder_with_unused_weights(workspace):
    run = mvseg_cli.finetune(
        workspace, "semantic", steps=3, **TINY | {"encoder": "pit_ti_224", "cpus": 2, "batch_size": 2}
    )
    assert run.step() == 3
