"""Fine-tuning for materials: by the DMS paper's recipe, or as for a scene's classes."""

import math
from typing import Any

import numpy as np
import torch

from mvseg_cli.labels.maps import default_map
from mvseg_cli.labels.spaces import LabelSpace, dms46_weights, dms52_ids, known_space
from mvseg_cli.settings.training import Dms46Settings
from mvseg_cli.sources.photos import DMS_HOW_TO_GET, is_dms
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.import_data import import_data
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.remap import ensure_remapped
from mvseg_cli.stages.render_jobs import data_root
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.records import VIEWS
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import search_folders
from mvseg_cli.training.adoption import choose_beginning
from mvseg_cli.training.losses import class_weights
from mvseg_cli.training.recipes.finetuning import finetuning_job, format_1_run_is_named, guided_job, scene_labels
from mvseg_cli.training.recipes.supervised import Supervised
from mvseg_cli.training.runs import Job, checked_devices, job_for_machine, train_run
from mvseg_cli.training.samples.drawing import Mixture
from mvseg_cli.training.samples.labelled import AugmentedImages
from mvseg_cli.training.start import Beginning
from mvseg_cli.training.training_set import TrainingSet

_HOW_TO_LABEL = "draw them on the views from `mvseg suggest 20 --materials`, and run `mvseg labels DIR --materials`"


class Dms46(Supervised):
    def optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=self.settings.weight_decay, fused=True)

    def rate_factor(self, step: int, steps: int) -> float:
        """Cosine annealing that restarts half way: the paper's 60 epochs are two cycles of 30."""
        cycle = math.ceil(steps / 2)
        return (1 + math.cos(math.pi * (step % cycle) / cycle)) / 2


@takes(Dms46Settings)
def finetune_dms46(workspace: Workspace, settings: Dms46Settings) -> Run:
    devices = checked_devices(settings)
    if settings.paper:
        settings = settings.with_defaults(propagate=False)
    with workspace.keeping_files():
        scenes = _scenes(workspace, settings)
        data = _training_set(workspace, scenes, settings)
        if data.novelty:
            settings = settings.beside_other_labels(data.novelty)

        def job(on_cpu: bool) -> Job:
            # The paper's recipe is for DMS's many photos, and would take a CPU years.
            suits_paper = not on_cpu and any(scene.views_record.is_dms for scene in scenes)
            on_foundation = not (suits_paper or "epochs" in settings.given)
            beginning = choose_beginning(workspace, settings, scenes, "pyramid", on_foundation)
            if beginning.model.decoder == "pyramid":
                return _papers_job(beginning, data)
            if "epochs" in settings.given:
                raise MvsegError("The guided decoder counts no epochs. Pass --steps, or --decoder pyramid.")
            return guided_job(beginning, data, on_cpu)

        return train_run(workspace, devices, job_for_machine(workspace, devices, job))


def _papers_job(beginning: Beginning[Dms46Settings], data: TrainingSet) -> Job:
    settings, weights = beginning.settings, class_weights(torch.tensor(data.pixels)).numpy()
    if settings.classes == "dms46" and all(scene.views_record.is_dms for scene in data.scenes):
        weights = np.array(list(dms46_weights().values()))
    settings = settings.replaced(steps=settings.steps or settings.epochs * math.ceil(len(data) / settings.batch_size))
    mixture = Mixture(data.sources, len(weights), settings, settings.given_share)
    recipe = Dms46(settings, AugmentedImages(mixture, settings, settings.crop), weights)
    return finetuning_job(recipe, beginning, data, (settings.crop, 2 * settings.crop))


def _scenes(workspace: Workspace, settings: Dms46Settings) -> list[Scene]:
    def suits(scene: Scene) -> bool:
        return bool(scene.labels("materials") or scene.is_annotated("materials"))

    names = settings.scenes or _default_scenes(workspace, settings)
    return list(map(ensure_mask_layers, scenes_where(workspace, names, suits, f"material labels ({_HOW_TO_LABEL})")))


def _training_set(workspace: Workspace, scenes: list[Scene], settings: Dms46Settings) -> TrainingSet:
    maps = {}
    for scene in scenes:
        layer = scene.labels("materials")
        assert layer
        # A table made for a mesh's material names does not list those of the masks, which are DMS's already.
        maps[scene.name] = {name: name for name in _drawn_names(scene)}
        maps[scene.name] |= ensure_remapped(workspace, scene, layer).by_name(layer.label_space)
    if format_1_run_is_named(workspace, settings):
        settings = settings.replaced(propagate=False)
    labels = [own for scene in scenes for own in scene_labels(workspace, scene, "materials", settings)]
    ids = list(dms46_weights()) if settings.classes == "dms46" else dms52_ids()
    head = LabelSpace(name="dms", classes={i: known_space("dms").classes[i] for i in ids})
    return TrainingSet.gather(scenes, labels, head, maps)


def _drawn_names(scene: Scene) -> set[str]:
    drawn = {name for masks in scene.masks("materials").values() for mask in masks for name in mask.classes.values()}
    return drawn | {click.name for clicks in scene.clicks("materials").values() for click in clicks}


def _default_scenes(workspace: Workspace, settings: Dms46Settings) -> list[str]:
    scenes = [scene for scene in workspace.all_scenes() if scene.has(VIEWS)]
    if names := [scene.name for scene in scenes if scene.views_record.is_dms or scene.is_annotated("materials")]:
        return names
    root = data_root(settings.data)
    if folders := search_folders(root, is_dms, 2):
        say(f"The workspace has no DMS yet; importing {folders[0]}.")
        return [scene.name for scene in import_data(workspace, folders[0])]
    others = f"To learn a scene's own materials instead, {_HOW_TO_LABEL}."
    if own := next(filter(_has_known_materials, scenes), None):
        others = f"To train on a rendered scene's materials instead, pass --scene {own.name}."
    raise MvsegError(
        f"DMS is neither in {workspace.root} nor under {root} (looked for DMS_v1/labels/train). {DMS_HOW_TO_GET}, "
        f"then run `mvseg import DMS_v1 --originals DIR`. {others}"
    )


def _has_known_materials(scene: Scene) -> bool:
    layer = scene.labels("materials")
    return bool(layer and default_map(layer.label_space, "dms").ids)
