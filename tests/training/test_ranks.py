"""More ranks, or more passes, must not change the objective."""

import os
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

import mvseg_cli
from benchmarks.training import build
from mvseg_cli.settings.training import PretrainSettings, SemanticSettings
from mvseg_cli.training.launch import Devices, launch
from mvseg_cli.training.loop import Trainer
from mvseg_cli.training.recipes.paired import Pretraining
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.samples.batches import collate
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.samples.pairs import ScenePairs
from tests.helpers import COMMAND, TINY, TINY_FLAGS, places_of

SMALL = {"encoder": "test_resnet", "channels": 16, "crop": 32, "batch_size": 5, "clip": None}


def save_gradients(cases, path, fabric):
    results = []
    for recipe, samples in cases:
        torch.manual_seed(0)
        model, network = build(recipe, "deeplab", 7 * isinstance(recipe, Supervised))
        trainer = Trainer(fabric, recipe, model, network)
        for module in model.modules():
            if isinstance(module, (torch.nn.BatchNorm2d, torch.nn.Dropout)):
                module.eval()
        figures = trainer.step(collate(samples[fabric.global_rank :: fabric.world_size]), 0, 10)
        results.append((figures["loss"], torch.cat([parameter.grad.flatten() for parameter in model.parameters()])))
    if fabric.is_global_zero:
        torch.save(results, path)


def test_two_ranks_give_the_loss_and_gradients_of_one(built_room, tmp_path):
    settings = PretrainSettings(projector=8, **SMALL)
    pretraining = Pretraining(settings, [ScenePairs(built_room)] * 2, [places_of(built_room, settings.places)] * 2)
    pairs = [pretraining.source(0, slot) for slot in range(5)]
    assert {pair["scene"][0] for pair in pairs} == {0, 1}
    assert all(len(pair["matches"]) > 1 for pair in pairs)
    second_rank_unmatched = [
        pair | {"matches": pair["matches"][-1:]} if slot % 2 else pair for slot, pair in enumerate(pairs)
    ]
    none_matched = [pair | {"matches": pair["matches"][-1:]} for pair in pairs]
    labels = LabelledViews(
        built_room.views, built_room.layer("semantic"), built_room.split("train"), np.arange(65536).astype(np.int16) - 1
    )
    results = []
    for ranks, micro_batch in ((1, 5), (2, 1)):
        cases = [(pretraining, own) for own in (pairs, second_rank_unmatched, none_matched)]
        for options in ({"micro_batch": micro_batch, "beta": 0.5}, {"iou_weight": 1.0}):
            settings = SemanticSettings(**options, **SMALL)
            source = AugmentedImages(Mixture([labels], 7, settings), settings, None)
            cases.append((Supervised(settings, source, np.arange(1.0, 8)), [source(0, slot) for slot in range(5)]))
        launch(Devices("cpu", ranks), partial(save_gradients, cases, tmp_path / "result"))
        results.append(torch.load(tmp_path / "result"))
    for (loss, gradient), (other_loss, other_gradient) in zip(*results, strict=True):
        assert other_loss.item() == pytest.approx(loss.item(), rel=1e-4)
        assert (gradient - other_gradient).norm() < 2e-3 * gradient.norm()


def test_evaluation_is_the_same_on_two_ranks(workspace):
    mvseg_cli.finetune(workspace, "semantic", steps=3, **TINY)
    assert mvseg_cli.evaluate(workspace, cpus=1) == mvseg_cli.evaluate(workspace, cpus=2)


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_nodes_on_loopback(workspace, launcher):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    words = ["pretrain", *TINY_FLAGS, "--cpus", "1", "--steps", "2", "-w", str(workspace.root)]
    nodes = []
    for node in "01":
        command, variables = COMMAND, {"GLOO_SOCKET_IFNAME": "lo"}
        if launcher == "torchrun":
            options = f"--nnodes 2 --nproc-per-node 1 --node-rank {node} --master-addr 127.0.0.1 --master-port {port}"
            command = [sys.executable, "-m", "torch.distributed.run", *options.split(), "-m", "mvseg_cli"]
        else:
            slurm = {"NTASKS": "2", "NNODES": "2", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "2", "NTASKS_PER_NODE": "1"}
            slurm |= {"PROCID": node, "NODEID": node, "LOCALID": "0", "JOB_ID": "1", "JOB_NAME": "test"}
            variables |= {f"SLURM_{key}": value for key, value in slurm.items()} | {
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": port,
            }
        nodes.append(
            subprocess.Popen([*command, *words], stderr=subprocess.PIPE, text=True, env=os.environ | variables)
        )
    messages = [node.communicate(timeout=240)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], messages
    assert "on 2 CPU processes" in messages[0]
    assert [(run.name, run.step()) for run in workspace.all_runs()] == [("pretrain", 2)]
