"""What a checkpoint holds of a training in progress: every weight, the optimiser's state, and the views seen."""

from collections.abc import Mapping

import numpy as np
import safetensors.torch
import torch
from torch import nn

from mvseg_cli.models import checkpoints, weights
from mvseg_cli.models.networks import Network
from mvseg_cli.models.weights import Tensors
from mvseg_cli.store.runs import Run
from mvseg_cli.store.seen import SEEN


def _modules(model: nn.Module, network: Network) -> dict[str, nn.Module]:
    """By the prefix of their weights: the network's parts, and what a recipe trains beside it."""
    beside = (
        [] if model is network else [(name, child) for name, child in model.named_children() if child is not network]
    )
    return {weights.NETWORK: network.parts} | {f"{name}.": child for name, child in beside}


def serialize(
    run: Run, step: int, model: nn.Module, network: Network, optimizer: torch.optim.Optimizer | None, beside: Tensors
) -> bytes:
    tensors = dict(beside)
    for prefix, module in _modules(model, network).items():
        tensors |= module.state_dict(prefix=prefix)
    for index, state in (optimizer.state_dict()["state"] if optimizer else {}).items():
        tensors |= {f"optimizer.{index}.{name}": value for name, value in state.items() if value is not None}
    return safetensors.torch.save(weights.on_host(tensors), run.checkpoint_metadata(step))


def seen_views(saved: Tensors, seen: Mapping[str, np.ndarray]) -> Tensors:
    """A resumed run keeps its own record, which goes with its own config."""
    if saved:
        return {name: value.clone() for name, value in saved.items() if name.startswith(SEEN)}
    return {name: torch.tensor(array) for name, array in seen.items()}


def restore_weights(run: Run, model: nn.Module, network: Network, tensors: Tensors) -> None:
    for prefix, module in _modules(model, network).items():
        weights.load_fully(module, weights.under(prefix, tensors), run.checkpoint_path)


def restore_optimizer(run: Run, optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    is_format_1 = checkpoints.read_metadata(run.checkpoint_path)["format_version"] == "1"
    state: dict[int, Tensors] = {}
    for key, value in weights.under("optimizer.", tensors).items():
        index, name = key.split(".")
        if value.ndim == 4:
            # Format 1 kept a filter's state with its input channels last.
            value = value.permute(0, 3, 1, 2) if is_format_1 else value
            # A fused optimiser needs the state laid out in memory as its weight is.
            value = torch.empty_like(parameters[int(index)]).copy_(value)
        state.setdefault(int(index), {})[name] = value.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
