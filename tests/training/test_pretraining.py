"""Pre-training the guided decoder, and which fine-tunings take up a pre-training unasked."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy.spatial.distance import pdist

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.models import features, weights
from mvseg_cli.settings.training import FEW_SCENES, PretrainSettings
from mvseg_cli.training import start
from mvseg_cli.training.losses import description_loss
from mvseg_cli.training.samples.pair_crops import AugmentedPairs
from mvseg_cli.training.samples.segments import SceneSegments, compressed
from tests.helpers import TINY, cli, parse
from tests.training.test_default_model import stopping_at_step_3


@pytest.fixture
def small(small_vit, monkeypatch):
    """Colour stands in for the surface's features, and the tiny transformer for DINOv2."""
    monkeypatch.setattr(features, "FeatureExtractor", lambda: np.float32)
    monkeypatch.setattr(start, "FOUNDATION", "test_vit")
    monkeypatch.setattr(weights, "_pretrained_tensors", lambda spec: weights.build_encoder(spec).state_dict())
    return small_vit


def test_the_loss_is_a_weighted_mean_of_squared_errors():
    predicted = torch.tensor([[1.0, 0, 9], [1, 4, 9]])[None, :, None]
    descriptions, weights = torch.tensor([[0.0, 0], [0, 2]]), torch.tensor([3.0, 1])
    loss = description_loss(predicted, torch.tensor([[[0, 1, -1]]]), descriptions, weights)
    assert loss.item() == pytest.approx((3 * 1 + 1 * 2) / 4)


def test_compressing_keeps_the_distances_between_rows_of_few_dimensions():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(60, 20)) @ generator.normal(size=(20, 300))
    result = compressed([rows[:25], rows[25:]]).astype(float)
    ratios = pdist(result) / pdist(rows)
    np.testing.assert_allclose(ratios, ratios.mean(), rtol=0.01)
    assert result.shape == (60, 128) and np.square(result).mean() == pytest.approx(1, rel=0.01)


def test_a_target_is_one_object_in_every_training_view_of_one_scene(workspace, small, room_file):
    mvseg_cli.render(workspace, room_file, name="other", size="64x48", grid=1.3)
    segments = SceneSegments.of(workspace, workspace.all_scenes())
    seen = []
    for scene, source in zip(segments.scenes, segments.sources, strict=True):
        assert set(source.indices) <= set(scene.split("train"))
        targets = np.array(list(map(source.targets, source.indices)))
        objects = np.array(list(map(scene.layer("instance").require, source.indices)))
        counts = np.zeros((len(segments.descriptions), objects.max() + 1))
        np.add.at(counts, (targets[targets >= 0], objects[targets >= 0]), 1)
        assert counts.max(1).sum() > 0.93 * targets.size
        seen.append(counts.sum(1))
    assert not (seen[0] * seen[1]).any()
    assert np.corrcoef(sum(seen), segments.pixels())[0, 1] > 0.99


def test_it_learns_and_a_few_views_then_keep_what_it_learnt(workspace, small):
    run = mvseg_cli.pretrain(workspace, **small | {"steps": 80, "pictures": 60, "lr": 0.01})
    assert (run.config.model.decoder, run.config.model.frozen_encoder) == ("guided", True)
    assert run.metrics()[-1]["loss"] < 0.4 * run.metrics()[0]["loss"]
    assert parse(run.resume_command()).decoder == "guided"

    def change(**options):
        tuned = mvseg_cli.finetune(workspace, "semantic", label_fraction=0.1, steps=4, pictures=12, **options)
        assert tuned.config.settings["init"] == "pretrain"
        before, after = (load_file(own.checkpoint_path)["network.guided.mix.1.weight"] for own in (run, tuned))
        return (after - before).abs().mean().item()

    assert 0.05 < change(propagate=False) / change(init="pretrain") < 0.2


@pytest.mark.parametrize("frozen", [True, False])
def test_it_resumes_exactly(workspace, small, monkeypatch, frozen):
    options = small | {"freeze_encoder": frozen, "batch_size": 4}
    unbroken = mvseg_cli.pretrain(workspace, run="unbroken", **options)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        stopping_at_step_3(patched)
        mvseg_cli.pretrain(workspace, run="stopped", **options)
    cli(*workspace.run("stopped").resume_command().split()[1:])
    resumed, expected = (load_file(run.checkpoint_path) for run in (workspace.run("stopped"), unbroken))
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_two_ranks_have_the_loss_of_one(workspace, small):
    one, two = (mvseg_cli.pretrain(workspace, cpus=n, run=f"on-{n}", **small | {"steps": 2}) for n in (1, 2))
    assert two.metrics()[0]["loss"] == pytest.approx(one.metrics()[0]["loss"], rel=0.02)


def test_without_the_surfaces_features_it_stops_and_says_why(workspace, small_vit):
    with pytest.raises(MvsegError, match="Without a network"):
        mvseg_cli.pretrain(workspace, **small_vit)


def test_a_fine_tuning_takes_up_only_a_pre_training_that_helps_it(workspace, small, room_file):
    def begun(recipe, *words):
        quick = "--steps", 1, "--batch-size", 2, "--crop", 32, "--pictures", 4, "--run", "last", "--overwrite"
        said = cli("finetune", recipe, *words, *quick, "-w", workspace.root).output
        init = workspace.run("last").config.settings["init"]
        assert ("does not build on" in said) == (init == "imagenet")
        return init

    mvseg_cli.pretrain(workspace, run="resnet", steps=1, **TINY)
    assert begun("semantic") == "imagenet"
    assert begun("semantic", "--paper") == begun("semantic", "--encoder", "test_resnet") == "resnet"
    assert begun("dms46", "--scene", "room", "--encoder", "test_resnet") == "imagenet"
    mvseg_cli.pretrain(workspace, run="guided", **small)
    assert begun("semantic", "--no-propagate") == "guided"
    assert begun("semantic") == "imagenet"
    assert begun("dms46", "--scene", "room") == "imagenet"
    assert begun("semantic", "--paper") == "resnet"
    mvseg_cli.render(workspace, room_file, name="other", size="64x48", grid=1.3)
    assert begun("semantic", "--no-propagate", "--scene", "other") == "imagenet"


def test_with_no_network_any_pre_training_is_better_than_none(workspace):
    mvseg_cli.pretrain(workspace, steps=1, **TINY)
    said = cli("finetune", "semantic", "--steps", 1, "--batch-size", 2, "-w", workspace.root).output
    assert "Cannot download" in said and workspace.run("semantic").config.settings["init"] == "pretrain"


def test_the_papers_protocol_has_its_three_losses_at_sizes_for_a_cpu(workspace, monkeypatch):
    stopping_at_step_3(monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        mvseg_cli.pretrain(workspace, paper=True, init="random", encoder="test_resnet", channels=16)
    run = workspace.run("pretrain")
    assert {name for name in run.metrics()[0] if "loss_" in name} == {"loss_pixel", "loss_region", "loss_pool"}
    assert (run.config.steps, run.config.settings["batch_size"]) == (2000, 4)


def test_many_scenes_learn_from_pairs_with_no_classifier_for_each(workspace, monkeypatch):
    folder = workspace.scene("room").folder
    for copy in range(FEW_SCENES):
        shutil.copytree(folder, folder.with_name(f"copy-{copy}"), copy_function=os.link)
    run = mvseg_cli.pretrain(workspace, steps=1, init="random", encoder="test_vit", crop=32, batch_size=2)
    assert {name for name in run.metrics()[0] if "loss_" in name} == {"loss_pixel", "loss_region", "loss_pool"}
    assert not list(workspace.root.glob("scenes/*/surface"))
    with pytest.raises(MvsegError, match="138,412,032 weights"):
        mvseg_cli.pretrain(workspace, **TINY | {"place_weight": 1, "places": 16384, "channels": 256})


@pytest.mark.parametrize("steps", [1000, 20_000])
def test_many_scenes_take_turns_and_get_equal_shares(steps):
    # Ten whole shards, and thirty that are mostly held out.
    scene = SimpleNamespace(rows=np.concatenate([np.arange(1280), np.arange(1280, 5120, 8)]))
    source, generator = AugmentedPairs([scene] * 100, PretrainSettings(steps=steps)), np.random.default_rng(0)
    drawn, rows = np.array([source.draw_pair(sample, generator) for sample in range(12_800)]).T
    assert np.isin(rows, scene.rows).all()
    assert np.mean(rows < 1280) == pytest.approx(1280 / len(scene.rows), abs=0.05)
    assert len(set(zip(drawn, rows // 128, strict=True))) <= 8 * (100 + 16)
    np.testing.assert_allclose(np.bincount(drawn), np.full(100, 128), rtol=0.35)
    assert max(len(set(own)) for own in drawn.reshape(-1, 128)) == 16
