import os
import signal

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mvseg_cli
from benchmarks.training import prepare
from mvseg_cli import MvsegError, Workspace
from mvseg_cli.models.networks import build_network
from mvseg_cli.stages.verify import verify
from mvseg_cli.training.samples.batches import collate
from mvseg_cli.training.trainer import Trainer
from tests.helpers import TINY, TINY_FLAGS, cli, flip_bit, read_image, repair, save_image
from tests.sources import layouts
from tests.sources.test_photos import write_dms

RECIPES = {
    "pretrain": lambda w, **o: mvseg_cli.pretrain(w, **TINY | o),
    "semantic": lambda w, **o: mvseg_cli.finetune(w, "semantic", **TINY | o),
    "dms46": lambda w, **o: mvseg_cli.finetune(w, "dms46", "room", crop=32, **TINY | o),
}


def assert_same_weights(run, other):
    torch.testing.assert_close(load_file(run.checkpoint_path), load_file(other.checkpoint_path), rtol=0, atol=0)


def at_step(monkeypatch, wanted, action):
    original = Trainer.step

    def step(self, batch, step, steps):
        if step == wanted:
            action(self)
        return original(self, batch, step, steps)

    monkeypatch.setattr(Trainer, "step", step)


@pytest.mark.parametrize("recipe", RECIPES)
def test_sigterm_saves_and_the_resumed_run_ends_with_the_same_weights(workspace, monkeypatch, recipe):
    unbroken = RECIPES[recipe](workspace, steps=6, run="unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 2, lambda trainer: os.kill(os.getpid(), signal.SIGTERM))
        RECIPES[recipe](workspace, steps=6, run="broken")
    assert workspace.run("broken").step() == 3
    resumed = RECIPES[recipe](Workspace(workspace.root, workers=2), steps=6, run="broken")
    assert_same_weights(unbroken, resumed)
    assert resumed.metrics() == unbroken.metrics()


def test_pretraining_lowers_each_of_its_losses(workspace):
    def change(**options):
        metrics = RECIPES["pretrain"](workspace, steps=80, projector=32, places=64, **options).metrics()
        names = [name for name in metrics[0] if name.startswith("loss")]
        return [np.mean([m[name] for m in metrics[-15:]]) / np.mean([m[name] for m in metrics[:5]]) for name in names]

    assert max(change()) < 0.8
    # Without learning, the same measure stays put.
    assert min(change(lr=1e-9, settle=0)) > 0.85


def test_a_damaged_config_comes_back_from_the_checkpoint(workspace):
    run = RECIPES["semantic"](workspace, steps=1)
    whole = run.config_path.read_bytes()
    for damage in (flip_bit, os.remove):
        damage(run.config_path)
        assert len(repair(workspace)) == 1
        assert run.config_path.read_bytes() == whole


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "evaluation.json", "checkpoint.safetensors"])
def test_a_users_folder_among_the_runs_is_left_alone(workspace, name):
    mine = workspace.runs_folder / "semantic" / name
    mine.parent.mkdir(parents=True)
    save_file({"mine": torch.ones(1)}, mine) if name.endswith("tensors") else mine.write_text('{"mine": 1}')
    before = mine.read_bytes()
    with pytest.raises(MvsegError, match="did not write"):
        RECIPES["semantic"](workspace, steps=1, run="semantic", overwrite=True)
    assert RECIPES["semantic"](workspace, steps=1).name == "semantic-2"
    assert (mine.read_bytes(), verify(workspace)) == (before, [])


def test_a_finished_pretraining_is_preferred_to_a_newer_interrupted_one(workspace, monkeypatch):
    RECIPES["pretrain"](workspace, steps=2, run="finished")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 0, lambda trainer: os.kill(os.getpid(), signal.SIGTERM))
        RECIPES["pretrain"](workspace, steps=9, run="interrupted")
    assert RECIPES["semantic"](workspace, steps=1, init=None).config.settings["init"] == "finished"


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(workspace, monkeypatch):
    at_step(monkeypatch, 2, lambda trainer: next(trainer.model.parameters()).data.fill_(torch.nan))
    with pytest.raises(MvsegError, match="checkpoint of step 2 is kept"):
        RECIPES["pretrain"](workspace, steps=6, checkpoint_seconds=0)
    assert all(tensor.isfinite().all() for tensor in load_file(workspace.run("pretrain").checkpoint_path).values())


def test_a_non_finite_loss_stops_both_ranks(workspace):
    with pytest.raises(MvsegError, match="stopped being finite"):
        RECIPES["pretrain"](workspace, steps=30, lr=1e30, cpus=2)


@pytest.mark.parametrize("error", [ConnectionResetError, EOFError])
def test_a_loader_lost_while_it_hands_over_a_batch_is_a_short_message(workspace, monkeypatch, error):
    def lost(self):
        raise error

    monkeypatch.setattr("multiprocessing.resource_sharer.DupFd.detach", lost)
    with pytest.raises(MvsegError, match="loader process died"):
        RECIPES["pretrain"](Workspace(workspace.root, workers=1), steps=2)


def test_runs_are_logged_and_never_replaced_unasked(workspace):
    first = RECIPES["pretrain"](workspace, steps=2)
    tags = EventAccumulator(str(first.folder)).Reload().Tags()["scalars"]
    assert {"loss_pixel", "loss_region", "loss_pool", "loss_place", "feature_spread"} <= set(tags)
    written = first.checkpoint_path.stat().st_mtime_ns
    assert [RECIPES["pretrain"](workspace, steps=steps).name for steps in (2, 1)] == ["pretrain", "pretrain-2"]
    with pytest.raises(MvsegError, match=r"another steps.*--overwrite"):
        RECIPES["pretrain"](workspace, steps=3, run="pretrain")
    assert first.checkpoint_path.stat().st_mtime_ns == written
    flip_bit(first.checkpoint_path, 0.9)
    (problem,) = verify(workspace)
    cli(*problem.repair.split()[1:])
    assert not verify(workspace)


@pytest.mark.parametrize("off", [["place"], ["pixel", "region", "pool"]])
def test_two_ranks_train_with_some_losses_off(workspace, off):
    run = RECIPES["pretrain"](workspace, steps=3, cpus=2, **{f"{name}_weight": 0 for name in off})
    logged = {name.removeprefix("loss_") for name in run.metrics()[-1] if name.startswith("loss_")}
    assert logged == {"pixel", "region", "pool", "place"} - set(off)


def test_fine_tuning_suits_its_start_and_its_number_of_views(workspace):
    def chosen(**options):
        settings = RECIPES["semantic"](workspace, steps=1, label_fraction=0.1, **options).config.settings
        return settings["encoder_lr_share"], settings["settle"], max(settings["ratios"])

    RECIPES["pretrain"](workspace, steps=1)
    assert chosen() == (1, 0.4, 1)
    assert chosen(propagate=False) == (1, 0.4, 2)
    assert chosen(init="pretrain") == (0.1, 0.4, 1)
    assert chosen(init="pretrain", propagate=False) == (0.1, 0.4, 2)
    assert chosen(init="pretrain", propagate=False, encoder_lr_share=0, settle=0, ratios=[1.5]) == (0, 0, 1.5)


@pytest.mark.parametrize(("settle", "updates"), [(0, 5), (0.4, 3), (1, 0)])
def test_batch_norm_stops_learning_for_the_last_share_of_the_steps(workspace, settle, updates):
    tensors = load_file(RECIPES["semantic"](workspace, steps=5, settle=settle).checkpoint_path)
    assert tensors["network.encoder.model.bn1.num_batches_tracked"] == updates


def test_the_optimiser_moves_each_weight_against_its_own_gradient(built_room):
    trainer = prepare(
        built_room, "pretrain", "cpu", encoder="test_resnet", channels=16, crop=32, weight_decay=0, encoder_lr_share=1
    )
    before = [parameter.detach().clone() for parameter in trainer.model.parameters()]
    trainer.step(collate([trainer.recipe.source(0, slot) for slot in range(4)]), 0, 10)
    for start, parameter in zip(before, trainer.model.parameters(), strict=True):
        # The closed form of Adam's first step.
        expected = start - trainer.recipe.settings.lr * parameter.grad / (parameter.grad.abs() + 1e-8)
        torch.testing.assert_close(parameter.detach(), expected)


def test_held_out_colours_and_labels_change_nothing_in_training(workspace, tmp_path):
    cli("export", tmp_path / "scan", "-w", workspace.root)
    scene, folder, results = workspace.scene("room"), tmp_path / "scan/room", []
    with (folder / "classes.csv").open("a") as file:
        file.write("semantic,99,seen only when held out\n")
    for name in ("true", "changed"):
        mvseg_cli.import_data(tmp_path / name, folder)
        runs = [RECIPES["pretrain"](tmp_path / name, steps=4), RECIPES["dms46"](tmp_path / name, steps=2)]
        runs += [
            RECIPES["semantic"](tmp_path / name, steps=4, init="pretrain", label_fraction=share)
            for share in (None, 0.1)
        ]
        results.append(runs)
        for view in scene.held_out():
            save_image(folder / f"rgb/{view:06d}.png", 255 - scene.views.color(view)[::-1])
            save_image(folder / f"semantic/{view:06d}.png", np.full((48, 64), 99, np.uint8))
            save_image(folder / f"material/{view:06d}.png", read_image(folder / f"material/{view:06d}.png") * 0 + 1)
    for run, other in zip(*results, strict=True):
        assert_same_weights(run, other)
    result = mvseg_cli.evaluate(tmp_path / "changed", cpus=1)
    assert (result["classes_not_in_head"], result["miou"]) == (["seen only when held out"], 0)


def test_a_changed_split_cannot_leak_into_a_score(workspace, room_file):
    RECIPES["pretrain"](workspace, steps=1)
    RECIPES["semantic"](workspace, steps=1)
    mvseg_cli.render(workspace, room_file, size="64x48", grid=1, holdout=0.5)
    for attempt in (
        lambda: mvseg_cli.evaluate(workspace, cpus=1),
        lambda: RECIPES["semantic"](workspace, steps=1, init="pretrain"),
    ):
        with pytest.raises(MvsegError, match="now holds out"):
            attempt()


def test_machine_labels_are_trained_on_only_with_nothing_held_out(built_room, tmp_path):
    layouts.avd(tmp_path / "avd", layouts.frames_of(built_room, range(16, 56)), built_room.cameras.intrinsics[0])
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "avd", size="64x48", holdout=0.1)
    with pytest.raises(MvsegError, match="only the class 'wall'"):
        RECIPES["semantic"](tmp_path / "w", steps=1)
    cli("split", "--holdout", 0, "-w", tmp_path / "w")
    assert list(RECIPES["semantic"](tmp_path / "w", steps=1).config.classes.classes.values()) == ["wall", "floor"]
    with pytest.raises(MvsegError, match="never scored"):
        mvseg_cli.evaluate(tmp_path / "w", cpus=1)


def test_the_four_commands_in_order(shared, tmp_path):
    write_dms(tmp_path / "data/DMS_v1")
    where = "-w", tmp_path / "w"
    cli("render", "--scene", "replica", "--data", shared / "habitat/scenes", "--size", "64x48", "--grid", 1.5, *where)
    cli("pairs", "--iou", 0.3, 0.7, *where)
    assert "building them" in cli("pretrain", *TINY_FLAGS, "--cpus", 1, "--steps", 2, *where).output
    words = "finetune", "dms46", "--cpus", 1, "--steps", 2, "--batch-size", 1, "--crop", 32, "--channels", 8, *where
    assert "--scene" not in cli(*words, "--data", tmp_path / "nothing", fails=True).output
    # There is no network, so the pre-training is all that there is to start from.
    assert (
        "Starting from run 'pretrain' (step 2 of 2, from random weights): loaded the encoder"
        in cli(*words, "--data", tmp_path / "data").output
    )
    assert "paper" not in cli("evaluate", *where).output.replace(str(tmp_path), "")
    other = "--init", "pretrain", "--encoder", "resnet18"
    assert "has a test_resnet encoder" in cli(*words, *other, fails=True).output


def test_the_default_dms_model_steps_at_512_on_one_image(tmp_path):
    mvseg_cli.import_data(tmp_path / "w", write_dms(tmp_path / "DMS_v1"))
    run = mvseg_cli.finetune(tmp_path / "w", "dms46", init="random", steps=1, batch_size=1, cpus=1)
    assert (run.config.settings["encoder"], run.config.settings["crop"], len(run.config.classes.classes)) == (
        "resnet50d",
        512,
        46,
    )
    torch.manual_seed(0)
    start, end = build_network(run.config.model).parts.state_dict(prefix="network."), load_file(run.checkpoint_path)
    name = "network.pyramid.join.0.weight"
    assert end[name].shape == (512, 4096, 3, 3)
    assert 0 < (end[name] - start[name]).abs().max() < 0.005


def test_a_users_weights_load_whole_or_not_at_all(workspace, tmp_path):
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "mine.safetensors")
    run = RECIPES["semantic"](workspace, steps=1, lr=1e-9, init=str(tmp_path / "mine.safetensors"))
    torch.testing.assert_close(
        load_file(run.checkpoint_path)["network.encoder.model.conv1.0.weight"], weights["conv1.0.weight"]
    )
    del weights["layer2.0.conv1.weight"]
    save_file(weights, tmp_path / "partial.safetensors")
    torch.save(weights, tmp_path / "pickled.pt")
    for init, message in (("partial.safetensors", "1 missing"), ("pickled.pt", "can run code")):
        with pytest.raises(MvsegError, match=message):
            RECIPES["semantic"](workspace, steps=1, init=str(tmp_path / init))
    with pytest.raises(MvsegError, match=r"Cannot download.*--init random"):
        RECIPES["semantic"](workspace, steps=1, init="imagenet")
