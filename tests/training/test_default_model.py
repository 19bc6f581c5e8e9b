"""The guided decoder on a frozen encoder, and how its samples are drawn."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file
from scipy import sparse

import mvseg_cli
from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.inference.export_model import export_model
from mvseg_cli.models.guided import GuidedDecoder
from mvseg_cli.settings.training import SemanticSettings
from mvseg_cli.training import training_set
from mvseg_cli.training.launch import Devices
from mvseg_cli.training.losses import label_trust, soft_iou_loss
from mvseg_cli.training.recipes import semantic
from mvseg_cli.training.runs import job_for_machine
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture, Pool, classes_of, doubts_of
from mvseg_cli.training.trainer import Trainer
from tests.helpers import COMMAND, cli, parse, read_image, save_image


@pytest.fixture
def small(small_vit):
    return small_vit | {"label_fraction": 0.1, "features": False}


def weights(run):
    return load_file(run.checkpoint_path)


def test_the_decoder_gives_each_point_a_mean_of_its_nine_patches_logits():
    torch.manual_seed(0)
    decoder, features = GuidedDecoder(6, 8, 3).eval(), torch.randn(2, 6, 4, 5)
    patches = decoder.narrow(features)
    own = decoder.classify(patches + decoder.mix(patches))
    highest, lowest = (
        sign * torch.max_pool2d(sign * own, 3, 1, 1).repeat_interleave(4, 2).repeat_interleave(4, 3) for sign in (1, -1)
    )
    logits = decoder(features, torch.rand(2, 3, 32, 40))
    assert ((lowest - 1e-5 <= logits) & (logits <= highest + 1e-5)).all()
    with torch.no_grad():
        decoder.nearness *= 1000
    torch.testing.assert_close(decoder(features, torch.rand(2, 3, 32, 40))[..., 1::4, 2::4], own)


def test_the_iou_loss_of_sure_predictions_is_one_less_their_miou():
    target = torch.tensor([0] * 6000 + [1] * 2000 + [-1] * 500)[None, None]
    predicted = torch.tensor([0] * 5000 + [1] * 3500)[None, None]
    logits = 50.0 * torch.nn.functional.one_hot(predicted, 3).permute(0, 3, 1, 2)
    assert soft_iou_loss(logits, target).item() == pytest.approx(1 - (5 / 6 + 2 / 3) / 2, abs=1e-3)


def test_only_a_doubtful_label_that_the_model_disputes_loses_weight():
    logits = torch.tensor([[9.0, 9, 9], [0, 0, 0]])[None, :, None]
    trust = label_trust(logits, torch.tensor([[[1, 0, 1]]]), torch.tensor([[[0, 0.5, 0.5]]]))
    torch.testing.assert_close(trust.flatten(), torch.tensor([1.0, 1, 0]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("balance", "expected"), [(1, [0.5, 0, 0.5]), (0, [0.99, 0, 0.01])])
def test_classes_are_drawn_by_the_balance_and_from_pictures_that_show_them(balance, expected):
    pixels, generator = np.array([[5000.0, 0, 0], [4900, 0, 100]]), np.random.default_rng(0)
    pool = Pool(sparse.csr_array(pixels), balance)
    pictures, classes = np.array([pool.draw(generator) for _ in range(3000)]).T
    assert pixels[pictures, classes].all()
    np.testing.assert_allclose(np.bincount(classes, minlength=3) / 3000, expected, atol=0.03)


def test_given_masks_keep_their_share_and_propagated_ones_carry_their_doubt(workspace):
    (scene,) = mvseg_cli.propagate(workspace, label_fraction=0.03, features=False)
    lookup, layer = np.arange(65536).astype(np.int16) - 1, scene.layer("propagated")
    given = LabelledViews(scene.views, scene.layer("semantic"), np.array(scene.contents["propagated"].sources), lookup)
    derived = LabelledViews(scene.views, layer, scene.split("train"), lookup, "derived")
    settings = SemanticSettings(steps=2, batch_size=8)
    turns = list(map(Mixture([given, derived], 7, settings, 0.25).turn, range(16)))
    assert turns[:8] == [(0, 0), (1, 0), (1, 1), (1, 2), (0, 1), (1, 3), (1, 4), (1, 5)]
    assert [group for group, _ in turns[8:]].count(0) == 7
    ids, confidence, targets = (
        np.array(list(map(read, range(0, 80, 9)))) for read in (layer.require, layer.confidence, derived.targets)
    )
    np.testing.assert_array_equal(classes_of(targets), ids.astype(int) - 1)
    np.testing.assert_array_equal(doubts_of(targets)[ids > 0], 255 - confidence[ids > 0])
    assert doubts_of(targets).max() > 50
    checked = np.array(list(map(LabelledViews(scene.views, layer, derived.indices, lookup).targets, range(0, 80, 9))))
    np.testing.assert_array_equal(doubts_of(checked), doubts_of(targets) > 0)


def test_propagated_labels_count_for_less_the_nearer_their_views_are_to_labelled_ones(workspace, small):
    def share(fraction):
        run = mvseg_cli.finetune(workspace, "semantic", **small | {"label_fraction": fraction, "steps": 1})
        scene = workspace.scene("room")
        points, labelled = viewpoints(scene.cameras.world_from_camera), scene.contents["propagated"].sources
        others = np.setdiff1d(scene.split("train"), labelled)
        metres = np.linalg.norm(points[others, None] - points[labelled], axis=2).min(1).mean()
        assert run.config.settings["given_share"] == pytest.approx(1 - min(metres, 1) / 2, abs=0.006)
        return run.config.settings["given_share"]

    assert share(0.03) == 0.5 < share(0.9)


def test_it_learns_from_cached_features_what_it_then_predicts_and_exports(workspace, small, tmp_path):
    run = mvseg_cli.finetune(workspace, "semantic", **small | {"steps": 150, "pictures": 60, "lr": 0.01})
    assert (run.config.model.decoder, run.config.model.frozen_encoder) == ("guided", True)
    assert mvseg_cli.evaluate(workspace)["pixel_accuracy"] > 0.8
    view = workspace.scene("room").views.color(33)
    photos = [save_image(tmp_path / "room.png", view)]
    photos.append(
        save_image(tmp_path / "noise.png", np.random.default_rng(0).integers(0, 2, (48, 64, 3), np.uint8) * 255)
    )
    assert (
        "unlike anything labelled"
        in cli("predict", *photos, "--out", tmp_path / "out", "--confidence", "-w", workspace.root).output
    )
    segmenter, image = mvseg_cli.load_model(workspace), np.float32(view).transpose(2, 0, 1)[None] / 255
    known, strange = (read_image(tmp_path / f"out/{name}_confidence.png") for name in ("room", "noise"))
    assert (known == 0).mean() < 0.3 < 0.8 < (strange == 0).mean()
    chances = segmenter.network(torch.tensor(image)).softmax(1).amax(1)[0].detach().numpy()
    assert np.abs(known / 255 - chances)[known > 0].mean() < 0.03
    np.testing.assert_array_equal(read_image(tmp_path / "out/room.png"), segmenter(view))

    session = onnxruntime.InferenceSession(export_model(workspace).folder / "model.onnx")
    assert np.mean(session.run(["labels"], {"image": image})[0][0] == segmenter(view)) >= 0.999
    other = torch.rand(2, 3, 131, 77)
    np.testing.assert_allclose(
        session.run(["logits"], {"image": other.numpy()})[0], segmenter.network(other).detach(), atol=1e-2
    )


def stopping_at_step_3(monkeypatch):
    step = Trainer.step

    def stopping(self, batch, number, steps):
        if number == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(self, batch, number, steps)

    monkeypatch.setattr(Trainer, "step", stopping)


def pretend_gpu(monkeypatch):
    """Only the choice of settings sees it."""
    monkeypatch.setattr(semantic, "job_for_machine", lambda w, _, job: job_for_machine(w, Devices("cuda", 1), job))


def test_a_gpu_trains_the_encoder_only_on_many_different_views(workspace, walk, small, monkeypatch, tmp_path):
    pretend_gpu(monkeypatch)
    monkeypatch.setattr(training_set, "_VARIED_VIEWS", 60)
    shutil.copytree(walk.folder.parents[1], tmp_path / "video")

    def is_frozen(root, **options):
        return mvseg_cli.finetune(root, "semantic", **small | {"steps": 1} | options).config.model.frozen_encoder

    assert not is_frozen(workspace)
    assert is_frozen(workspace, label_fraction=0.1, propagate=False)
    # Its many views are all near the labelled ones.
    assert len(walk.split("train")) > 100
    assert is_frozen(tmp_path / "video", label_fraction=0.1, features=False)


@pytest.mark.parametrize("begun_on_gpu", [False, True])
def test_a_run_resumes_exactly_on_the_other_kind_of_machine(workspace, small, monkeypatch, begun_on_gpu):
    monkeypatch.setattr(training_set, "_VARIED_VIEWS", 1)
    with monkeypatch.context() as patched:
        if begun_on_gpu:
            pretend_gpu(patched)
        unbroken = mvseg_cli.finetune(workspace, "semantic", run="unbroken", **small)
        stopping_at_step_3(patched)
        with pytest.raises(KeyboardInterrupt):
            mvseg_cli.finetune(workspace, "semantic", run="stopped", **small)
    assert unbroken.config.model.frozen_encoder != begun_on_gpu
    assert parse(workspace.run("stopped").resume_command()).freeze_encoder != begun_on_gpu
    if not begun_on_gpu:
        pretend_gpu(monkeypatch)
    resumed = mvseg_cli.finetune(workspace, "semantic", run="stopped", **small)
    torch.testing.assert_close(weights(resumed), weights(unbroken), rtol=0, atol=0)
    assert "already trained" in cli(*resumed.resume_command().split()[1:]).output


def test_two_ranks_share_the_encoding_and_a_run_can_start_from_another(workspace, small):
    one, two = (
        mvseg_cli.finetune(workspace, "semantic", cpus=n, run=f"on-{n}", **small | {"pictures": 23}) for n in (1, 2)
    )
    assert two.metrics()[0]["loss"] == pytest.approx(one.metrics()[0]["loss"], rel=0.05)
    later = mvseg_cli.finetune(workspace, "semantic", init="on-2", steps=1, lr=1e-9, pictures=4, classes="ade20k")
    name = "network.guided.mix.1.weight"
    torch.testing.assert_close(weights(later)[name], weights(two)[name])


def test_photos_of_many_shapes_train_it_and_one_photo_is_enough(small, tmp_path):
    generator = np.random.default_rng(0)
    for index, shape in enumerate([(90, 130), (400, 70), (33, 40)]):
        ids = 1 + np.uint8(np.arange(shape[1]) * 2 // shape[1]) * np.ones(shape, np.uint8)
        save_image(tmp_path / f"set/masks/{index}.png", ids)
        save_image(
            tmp_path / f"set/images/{index}.png", np.uint8(ids[..., None] * 90 + generator.integers(0, 30, (*shape, 3)))
        )
    (tmp_path / "set/classes.csv").write_text("id,name\n1,dark\n2,light\n")
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "set", holdout=0)
    for fraction in (1, 0.3):
        mvseg_cli.finetune(
            tmp_path / "w", "semantic", **small | {"label_fraction": fraction, "steps": 60, "rotate": 0.3}
        )
        result = mvseg_cli.load_model(tmp_path / "w").with_confidence(read_image(tmp_path / "set/images/0.png"))
        assert (result.ids == read_image(tmp_path / "set/masks/0.png")).mean() > 0.9


def test_the_encoder_can_be_trained_on_a_cpu_too(workspace, small):
    run = mvseg_cli.finetune(workspace, "semantic", freeze_encoder=False, **small | {"steps": 1})
    assert not run.config.model.frozen_encoder
    assert parse(run.resume_command()).given["freeze_encoder"] is False


def test_the_papers_protocol_is_one_option(workspace):
    run = mvseg_cli.finetune(
        workspace, "semantic", paper=True, init="random", steps=1, batch_size=2, label_fraction=0.1, features=False
    )
    assert (run.config.model.encoder.name, run.config.model.decoder) == ("resnet50d", "deeplab")
    assert "propagated" not in workspace.scene("room").contents


def test_six_masks_of_the_real_kitchen_give_a_good_model_that_doubts_another_room(shared, online, tmp_path):
    """A short run at a coarse scale, with DINOv2's real weights."""

    def run(*words):
        command = [*COMMAND, *map(str, words), "-w", tmp_path]
        result = subprocess.run(command, env=online, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    masks = shared / "kitchen-masks"
    mvseg_cli.import_data(tmp_path, shared / "kitchen-scan", split=masks / "split.csv", size="160x120")
    for part in ("train", "test"):
        cli("labels", masks / part, "-w", tmp_path)
    said = run("finetune", "semantic", "--pictures", 60, "--steps", 120).stderr
    assert "vit_small_patch14_dinov2" in said and "in all" in said
    assert mvseg_cli.evaluate(tmp_path)["miou"] > 0.75
    propagated = json.loads(cli("status", "--json", "-w", tmp_path).stdout)["scenes"][0]["contents"]["propagated"]
    assert propagated["held_out"]["accuracy"] > 0.9 and propagated["held_out"]["coverage"] > 0.9
    segmenter = mvseg_cli.load_model(tmp_path)
    photos = shared / "kitchen-scan/frame-000460.color.jpg", sorted((shared / "hololens-scan/images").iterdir())[10]
    here, elsewhere = (segmenter.with_confidence(read_image(path)).unfamiliar.mean() for path in photos)
    assert here < 0.15 and elsewhere > 0.5
