"""Fine-tuning for materials, by the DMS paper's recipe."""

import math
from typing import Any

import numpy as np
import torch

from mvseg_cli.labels.spaces import LabelSpace, dms46_weights, dms52_ids, known_space
from mvseg_cli.settings.training import Dms46Settings
from mvseg_cli.sources.photos import DMS_HOW_TO_GET, is_dms
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.import_data import import_data
from mvseg_cli.stages.remap import ensure_remapped
from mvseg_cli.stages.render_jobs import data_root
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.records import VIEWS, LayerRecord
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import search_folders
from mvseg_cli.training.losses import class_weights
from mvseg_cli.training.recipes.supervised import Supervised, finetuning_start
from mvseg_cli.training.runs import Job, checked_devices, train_run
from mvseg_cli.training.samples.drawing import Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.start import choose_model
from mvseg_cli.training.training_set import SceneLabels, TrainingSet


class Dms46(Supervised):
    def optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=self.settings.weight_decay, fused=True)

    def rate_factor(self, step: int, steps: int) -> float:
        """Cosine annealing that restarts half way: the paper's 60 epochs are two cycles of 30."""
        cycle = math.ceil(steps / 2)
        return (1 + math.cos(math.pi * (step % cycle) / cycle)) / 2


@takes(Dms46Settings)
def finetune_dms46(workspace: Workspace, settings: Dms46Settings) -> Run:
    devices, start = checked_devices(settings), finetuning_start(workspace, settings)
    settings, model = choose_model(settings, start, "pyramid")
    with workspace.keeping_files():
        data = _training_set(workspace, settings)
        if devices.is_main:
            say(f"Fine-tuning {data}.")
        weights = class_weights(torch.tensor(data.pixels)).numpy()
        if settings.classes == "dms46" and all(scene.views_record.is_dms for scene in data.scenes):
            weights = np.array(list(dms46_weights().values()))
        steps = settings.steps or settings.epochs * math.ceil(len(data) / settings.batch_size)
        mixture = Mixture(data.sources, len(weights), settings)
        recipe = Dms46(settings.replaced(steps=steps), AugmentedImages(mixture, settings, settings.crop), weights)
        short_side = settings.crop, 2 * settings.crop
        job = Job(recipe, model, start, data.scenes, data.identity(), "materials", data.head, data.maps, short_side)
        return train_run(workspace, devices, job)


def _training_set(workspace: Workspace, settings: Dms46Settings) -> TrainingSet:
    names = settings.scenes or _dms_scenes(workspace, settings)
    scenes = scenes_where(workspace, names, lambda scene: scene.labels("materials"), "material labels")
    labels = [
        SceneLabels(scene, scene.current(layer.name, LayerRecord), scene.split("train"))
        for scene in scenes
        if (layer := scene.labels("materials"))
    ]
    maps = {}
    for own in labels:
        maps[own.scene.name] = ensure_remapped(workspace, own.scene, own.layer).by_name(own.layer.label_space)
    ids = list(dms46_weights()) if settings.classes == "dms46" else dms52_ids()
    head = LabelSpace(name="dms", classes={i: known_space("dms").classes[i] for i in ids})
    return TrainingSet.gather(scenes, labels, head, maps)


def _dms_scenes(workspace: Workspace, settings: Dms46Settings) -> list[str]:
    if names := [scene.name for scene in workspace.all_scenes() if scene.views_record.is_dms and scene.has(VIEWS)]:
        return names
    root = data_root(settings.data)
    if folders := search_folders(root, is_dms, 2):
        say(f"The workspace has no DMS yet; importing {folders[0]}.")
        return [scene.name for scene in import_data(workspace, folders[0])]
    raise MvsegError(
        f"DMS is neither in {workspace.root} nor under {root} (looked for DMS_v1/labels/train). {DMS_HOW_TO_GET}, "
        "then run `mvseg import DMS_v1 --originals DIR`. "
        "To train on a rendered scene's materials instead, name it with --scene."
    )
