"""A recipe, and one optimiser step of it."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from mvseg_cli.models.networks import Network
from mvseg_cli.models.weights import Tensors
from mvseg_cli.settings.training import TrainingSettings
from mvseg_cli.support.console import say
from mvseg_cli.training.replay import Replay
from mvseg_cli.training.samples.batches import Batch, SampleSource

# Over so many pixels of crops, compiling saves more time than it takes.
_LONG_RUN = 3e10


class Recipe(ABC):
    """What differs between pre-training and the fine-tunings. It is sent to every rank, so it holds no model."""

    settings: TrainingSettings
    source: SampleSource

    @abstractmethod
    def objective(self, network: Network) -> nn.Module:
        """The module to train: the network, with whatever else the losses need."""

    @abstractmethod
    def backward(self, fabric: Fabric, model: Any, batch: Batch) -> dict[str, Tensor]:
        """Add one step's gradients. Returns figures to log, among them `loss`."""

    def prepare(self, network: Network, fabric: Fabric, steps: int) -> bool:
        """Get ready for so many steps. Returns whether it has said how long they will take."""
        return False

    def compile(self, model: nn.Module) -> None:
        model.compile()

    def final_tensors(self, network: Network, device: torch.device) -> Tensors:
        """What the last checkpoint holds beside the weights."""
        return {}

    def optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, weight_decay=self.settings.weight_decay, fused=True, capturable=True)

    def rate_factor(self, step: int, steps: int) -> float:
        """A warm-up over 5% of the steps, then cosine decay."""
        return min(1, (step + 1) / math.ceil(0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


class Trainer:
    """A recipe's model and optimiser on one rank."""

    def __init__(self, fabric: Fabric, recipe: Recipe, model: nn.Module, network: Network) -> None:
        settings, on_gpu = recipe.settings, fabric.device.type == "cuda"
        self.fabric, self.recipe, self.model, self.network = fabric, recipe, model, network
        native_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        network.bf16 = settings.precision == "bf16" or (settings.precision == "auto" and native_bf16)
        if fabric.world_size > 1:
            _freeze_unused(network)
        if on_gpu:
            torch.backends.cudnn.benchmark = True
            if fabric.world_size > 1:
                from timm.layers import convert_sync_batchnorm  # unlike torch's, it keeps timm's fused activations

                convert_sync_batchnorm(model)
        model.to(fabric.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        # Several GPUs wait for one another within a step, which no graph can hold.
        self.replay = Replay() if on_gpu and fabric.world_size == 1 else None
        if _should_compile(settings, fabric):
            recipe.compile(model)
        self._rates = [settings.lr * share for share in (settings.encoder_lr_share, settings.decoder_lr_share, 1)]
        self.optimizer = recipe.optimizer([{"params": group} for group in _parameter_groups(model, network)])
        for group in self.optimizer.param_groups:
            # A replayed step would keep a plain number as it was recorded.
            group["lr"] = torch.zeros((), device=fabric.device)
        self._wrapped = fabric.setup_module(model, move_to_device=False)
        self._is_settled = False

    def step(self, batch: Batch, step: int, steps: int) -> dict[str, Tensor]:
        """After the first few, no step waits for the device."""
        settings = self.recipe.settings
        # Dropout and noise are then the same after a resume.
        torch.manual_seed(
            int(np.random.SeedSequence([settings.seed, step, self.fabric.global_rank]).generate_state(1)[0])
        )
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"].fill_(rate * self.recipe.rate_factor(step, steps))
        if steps - step <= settings.settle * steps and not self._is_settled:
            self._settle()
        return self.replay(self._update, batch) if self.replay else self._update(batch)

    def _settle(self) -> None:
        self._is_settled = True
        for module in self.model.modules():
            if isinstance(module, (nn.BatchNorm2d, nn.SyncBatchNorm, nn.Dropout, nn.Dropout2d)):
                module.eval()
        if self.replay:
            self.optimizer.zero_grad()
            self.replay = Replay()
            torch.cuda.empty_cache()

    def _update(self, batch: Batch) -> dict[str, Tensor]:
        self.optimizer.zero_grad()
        figures = self.recipe.backward(self.fabric, self._wrapped, batch)
        norm = nn.utils.get_total_norm([p.grad for p in self.model.parameters() if p.grad is not None])
        if clip := self.recipe.settings.clip:
            nn.utils.clip_grads_with_norm_(self.model.parameters(), clip, norm)
        self.optimizer.step()
        return {name: value.detach() for name, value in figures.items()} | {"gradient_norm": norm}


def _should_compile(settings: TrainingSettings, fabric: Fabric) -> bool:
    is_long = (settings.steps or 0) * settings.batch_size * settings.crop**2 >= _LONG_RUN
    by_default = is_long and fabric.device.type == "cuda" and fabric.world_size == 1
    if not (by_default if settings.compile is None else settings.compile):
        return False
    if fabric.is_global_zero:
        say("Compiling the step, which takes a minute or two. --no-compile starts at once, and runs more slowly.")
    try:
        torch.compile(lambda ones: ones + 1)(torch.ones(2, device=fabric.device))
    except RuntimeError as error:
        say(f"Going on without that, as torch.compile does not work here: {str(error).splitlines()[0]}")
        return False
    return True


def _parameter_groups(model: nn.Module, network: Network) -> list[list[nn.Parameter]]:
    """The encoder's, the decoder's, and those that always start anew: the head's, and a recipe's own."""
    encoder = set(network.encoder.parameters())
    decoder = set(network.parameters()) - encoder - set(network.head.parameters())
    new = set(model.parameters()) - encoder - decoder
    return [[parameter for parameter in model.parameters() if parameter in own] for own in (encoder, decoder, new)]


def _freeze_unused(network: Network) -> None:
    """Some timm models have weights that no feature map depends on, which DDP would wait for."""
    trained = [parameter for parameter in network.encoder.parameters() if parameter.requires_grad]
    if trained:
        output = network.eval()(torch.zeros(1, 3, 32, 32)).sum()
        for parameter, gradient in zip(trained, torch.autograd.grad(output, trained, allow_unused=True), strict=True):
            parameter.requires_grad_(gradient is not None)
