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
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.launch import Devices, cores_per_process, launch
from mvseg_cli.training.recipes.paired import Pretraining
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.samples.batches import collate
from mvseg_cli.training.samples.drawing import LabelledViews, Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.samples.pairs import ScenePairs
from mvseg_cli.training.trainer import Trainer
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
    assert all(pair["matches"].any() for pair in pairs)
    second_rank_unmatched = [
        pair | {"matches": 0 * pair["matches"]} if slot % 2 else pair for slot, pair in enumerate(pairs)
    ]
    none_matched = [pair | {"matches": 0 * pair["matches"]} for pair in pairs]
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
            slurm = {"NTASKS": "2", "STEP_NUM_TASKS": "2", "STEP_NUM_NODES": "2"}
            # `srun -n 2`, in a job that has more.
            slurm |= {"NNODES": "3", "NODELIST": "127.0.0.3,127.0.0.1", "STEP_NODELIST": "127.0.0.1,127.0.0.2"}
            slurm |= {"PROCID": node, "NODEID": node, "LOCALID": "0", "JOB_ID": "1", "JOB_NAME": "test"}
            variables |= {f"SLURM_{key}": value for key, value in slurm.items()} | {"MASTER_PORT": port}
        nodes.append(
            subprocess.Popen([*command, *words], stderr=subprocess.PIPE, text=True, env=os.environ | variables)
        )
    messages = [node.communicate(timeout=240)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], messages
    assert "on 2 CPU processes" in messages[0]
    assert [(run.name, run.step()) for run in workspace.all_runs()] == [("pretrain", 2)]


def as_slurm_task(monkeypatch, **variables):
    own = {"NTASKS": 4, "STEP_NUM_TASKS": 4, "STEP_NUM_NODES": 1, "PROCID": 0, "NODEID": 0, "LOCALID": 0} | variables
    for name, value in own.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.mark.parametrize("bound_to", [8, 16, 32], ids=["its cores", "a socket", "the node"])
def test_a_slurm_task_gets_its_share_of_the_cores_however_it_is_bound(monkeypatch, bound_to):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(bound_to)), raising=False)
    assert cores_per_process(4) == bound_to // 4
    as_slurm_task(monkeypatch, CPUS_ON_NODE=32)
    assert cores_per_process(4) == 8


def test_unequal_nodes_are_refused(monkeypatch):
    as_slurm_task(monkeypatch, STEP_NUM_NODES=2, STEP_TASKS_PER_NODE="3,1")
    with pytest.raises(MvsegError, match="--ntasks-per-node"):
        Devices.choose(None, 2)


def test_a_taken_port_is_named(workspace, monkeypatch):
    as_slurm_task(monkeypatch, STEP_NODELIST="127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setenv("MASTER_PORT", str(port))
        words = ["pretrain", *TINY_FLAGS, "--cpus", "4", "--steps", "2", "-w", str(workspace.root)]
        result = subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=120)
    assert f"Port {port} is taken" in result.stderr
    assert "Traceback" not in result.stderr


def fail_on_every_rank(fabric):
    raise torch.distributed.DistBackendError("NCCL error: unhandled system error\nException raised from frame 0")


def test_a_distributed_error_keeps_its_cause():
    with pytest.raises(MvsegError, match="NCCL error: unhandled system error\nThe same"):
        launch(Devices("cpu", 2), fail_on_every_rank)
