"""Reading weights into a network. A load is complete, or it is an error."""

import logging
from collections.abc import Collection
from pathlib import Path

import safetensors.torch
import timm
from safetensors import SafetensorError
from torch import Tensor, nn

from mvseg_cli.models import checkpoints
from mvseg_cli.models.encoders import build_encoder
from mvseg_cli.models.networks import Network, build_network
from mvseg_cli.models.spec import EncoderSpec, ModelSpec
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError, reading

Tensors = dict[str, Tensor]
# What a checkpoint's names for a network's parts start with.
NETWORK = "network."
# Where a checkpoint, a segmentation-models-pytorch file and a plain timm file keep a part.
_PREFIXES = (NETWORK, "")


class NoWeights(MvsegError):
    """timm has them neither in its cache nor within reach."""


def read_tensors(path: Path) -> Tensors:
    ours = checkpoints.is_ours(path)
    with reading(path, "safetensors", also=(SafetensorError,)):
        return safetensors.torch.load(checkpoints.read_checked(path)) if ours else safetensors.torch.load_file(path)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def on_host(tensors: Tensors) -> Tensors:
    return {name: value.detach().cpu().contiguous() for name, value in tensors.items()}


def load_network(spec: ModelSpec, tensors: Tensors, checkpoint: Path) -> Network:
    """A trained network, ready for inference."""
    network = build_network(spec)
    load_fully(network.parts, under(NETWORK, tensors), checkpoint)
    return network.eval()


def load_pretrained_encoder(encoder: nn.Module, spec: EncoderSpec) -> None:
    load_fully(encoder, _pretrained_tensors(spec), "timm's weights")


def has_pretrained_weights(spec: EncoderSpec) -> bool:
    try:
        return bool(_pretrained_tensors(spec))
    except NoWeights:
        return False


def _pretrained_tensors(spec: EncoderSpec) -> Tensors:
    """timm's weights, from its cache or the hub."""
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        return build_encoder(spec, pretrained=True).state_dict()
    except Exception as error:  # the hub's client raises its own kinds, which change between its versions
        raise NoWeights(
            f"Cannot download the weights of {spec.name} ({type(error).__name__}). On a machine with a network, "
            "save model.safetensors from its page under huggingface.co/timm and pass it as --init FILE; "
            "or use --init random."
        ) from error


def load_start(network: Network, path: Path) -> list[str]:
    """Load a file's encoder, and its decoder if it is of this network's kind. Returns which parts were loaded."""
    tensors = read_tensors(path)
    _load_encoder(network, _part("encoder", tensors) or tensors, path)
    for name in ("decoder", "guided"):
        if (decoder := _part(name, tensors)) and name in network.parts:
            # A head is for one set of classes, so it always starts anew.
            head = under(f"{name}.", network.head.state_dict(prefix=f"{network.HEAD}."))
            load_fully(network.parts[name], decoder | head, path)
            return ["encoder", "decoder"]
    return ["encoder"]


def _part(name: str, tensors: Tensors) -> Tensors:
    return next(filter(None, (under(f"{prefix}{name}.", tensors) for prefix in _PREFIXES)), {})


def _load_encoder(network: Network, tensors: Tensors, origin: Path) -> None:
    # timm and segmentation-models-pytorch may each have wrapped the model in another, as `model`.
    encoder = network.encoder
    while [name for name, _ in encoder.named_children()] == ["model"]:
        encoder = encoder.get_submodule("model")
    while tensors and len(inner := under("model.", tensors)) == len(tensors):
        tensors = inner
    spare: Collection[str] = ()
    if not tensors.keys() <= encoder.state_dict().keys():
        # A file of the whole timm model also has the classifier, and whatever else follows the last feature map.
        spare = timm.create_model(network.spec.encoder.name).state_dict()
    load_fully(encoder, tensors, origin, spare)


def load_fully(module: nn.Module, tensors: Tensors, origin: object, spare: Collection[str] = ()) -> None:
    wanted = module.state_dict()
    # timm's feature extractors flatten `stages.0` to `stages_0`.
    spelling = {name.replace("_", "."): name for name in wanted}
    tensors = {spelling.get(name.replace("_", "."), name): tensor for name, tensor in tensors.items()}
    faults = {
        "missing": [name for name in wanted if name not in tensors and not name.endswith("num_batches_tracked")],
        "of another shape": [name for name in wanted if name in tensors and tensors[name].shape != wanted[name].shape],
        "left over": [name for name in tensors if name not in wanted and name not in spare],
    }
    if any(faults.values()):
        found = "; ".join(f"{len(names)} {kind} ({some_of(names, 1)})" for kind, names in faults.items() if names)
        raise MvsegError(
            f"The weights in {origin} do not fit the model: {found}. "
            "Pass the --encoder and --channels that they were made with."
        )
    module.load_state_dict({name: tensors.get(name, value) for name, value in wanted.items()})
