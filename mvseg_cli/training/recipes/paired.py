"""Pre-training DeepLabV3+ on the pairs in the shards."""

from collections.abc import Sequence
from typing import Any

from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.geometry.places import Places, find_places
from mvseg_cli.models.networks import DeepLab, Network
from mvseg_cli.settings.training import PretrainSettings
from mvseg_cli.stages.precompute import ensure_shards
from mvseg_cli.stages.surface import SceneSurface
from mvseg_cli.store.records import SHARDS, SPLIT
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.consistency import Consistency
from mvseg_cli.training.runs import Job, fitted_crop
from mvseg_cli.training.samples.batches import Batch
from mvseg_cli.training.samples.pair_crops import AugmentedPairs
from mvseg_cli.training.samples.pairs import ScenePairs
from mvseg_cli.training.start import RANDOM, Beginning
from mvseg_cli.training.trainer import Recipe


class Pretraining(Recipe):
    settings: PretrainSettings
    source: AugmentedPairs

    def __init__(self, settings: PretrainSettings, pairs: list[ScenePairs], places: Sequence[Places] = ()) -> None:
        self.settings, self.source = settings, AugmentedPairs(pairs, settings, places)

    def objective(self, network: Network) -> nn.Module:
        assert isinstance(network, DeepLab)
        # Every view is trained on, so dropout would only slow the learning.
        for module in network.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0
        return Consistency(network, self.settings, len(self.source.scenes))

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        if fabric.device.type == "cuda":
            self.source.keep_decoded()
        return False

    def backward(self, fabric: Fabric, model: Any, batch: Batch) -> dict[str, Tensor]:
        figures = model(batch)
        fabric.backward(figures["loss"])
        return figures


def paired_job(workspace: Workspace, scenes: list[Scene], beginning: Beginning[PretrainSettings], on_cpu: bool) -> Job:
    start, model = beginning.start, beginning.model
    settings = beginning.settings.for_start(start.name == RANDOM, model.encoder.is_transformer)
    settings = settings.for_pairs_on_a_cpu() if on_cpu else settings
    settings = settings.replaced(crop=fitted_crop(settings, scenes))
    if settings.place_weight:
        weights, cure = len(scenes) * settings.places * settings.channels, "Lower --places, or pass --place-weight 0."
        limits.require_at_most(weights, limits.PLACE_WEIGHTS, "weights", "L_place's classifier", cure)
    pairs = [_training_pairs(workspace, scene) for scene in scenes]
    data = [scene.fingerprints(SHARDS, SPLIT) for scene in scenes]
    surfaces = (SceneSurface(workspace, scene).surface for scene in scenes if settings.place_weight)
    recipe = Pretraining(settings, pairs, [find_places(surface, settings.places) for surface in surfaces])
    summary = (
        f"Pre-training on {sum(len(own.rows) for own in pairs):,} pairs with no held-out view: "
        f"{settings.batch_size} a step, cropped to {settings.crop} px."
    )
    return Job(recipe, model, start, scenes, data, summary=summary)


def _training_pairs(workspace: Workspace, scene: Scene) -> ScenePairs:
    pairs = ScenePairs(ensure_shards(workspace, scene))
    if not len(pairs.rows):
        raise MvsegError(
            f"Every selected pair of {scene.name} has a held-out view. "
            "Widen the band with `mvseg pairs --iou 0.1 0.9`, or hold out less with `mvseg split --holdout 0.1`."
        )
    return pairs
