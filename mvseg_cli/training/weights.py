"""Starting weights and checkpoints. A load is complete, or it is an error."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from mvseg_cli.store.runs import Run, RunConfig, checkpoint_metadata, read_checkpoint
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import some_of
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import content_signature
from mvseg_cli.training.models import Backbone, DeepLab, build_backbone

Tensors = dict[str, Tensor]
# Where a checkpoint, a segmentation-models-pytorch file and a plain timm file keep the encoder.
_ENCODER_PREFIXES = ("network.encoder.model.", "network.encoder.", "encoder.model.", "encoder.", "")
_DECODER_PREFIXES = ("network.decoder.", "decoder.")
_CLASSIFIERS = ("fc.", "head.", "classifier.", "conv_head.", "bn2.", "norm_head.", "norm.", "final_conv.")


@dataclass(frozen=True)
class Init:
    # As `--init` would name it.
    name: str
    description: str
    path: Path | None = None
    # The run that made the weights, if mvseg did.
    config: RunConfig | None = None

    def suited_settings(self) -> dict[str, float]:
        """A trained encoder needs less change than a new decoder."""
        return {"encoder_lr_share": 1.0 if self.name == "random" else 0.1, "settle": 0.4}

    def knows_places_of(self, scenes: Iterable[Scene]) -> bool:
        return (
            self.config is not None
            and self.config.settings.get("place_weight", 0) > 0
            and all(scene.views.fingerprint in self.config.held_out for scene in scenes)
        )

    def identity(self) -> object:
        if self.config and self.path:
            return self.config.fingerprint, checkpoint_metadata(self.path)["step"]
        return content_signature(self.path) if self.path else self.name


def resolve_init(workspace: Workspace, name: str) -> Init:
    if name in ("imagenet", "random"):
        return Init(name, "ImageNet weights" if name == "imagenet" else "random weights")
    if name in (run.name for run in workspace.all_runs()):
        path, where = workspace.run(name).checkpoint_path, f"run {name!r}"
    elif Path(name).exists():
        path = Path(name).absolute()
        path = Run(path).checkpoint_path if path.is_dir() else path
        name = where = str(path)
    else:
        raise MvsegError(
            f"--init {name} is neither a run in {workspace.root} nor a file. It also takes imagenet or random."
        )
    metadata = checkpoint_metadata(path)
    if "crc32" not in metadata:
        return Init(name, where, path)
    config = checkpoint_config(path)
    return Init(name, f"{where} (step {metadata['step']} of {config.steps}, from {config.init})", path, config)


def checkpoint_config(path: Path) -> RunConfig:
    metadata = checkpoint_metadata(path)
    with reading(path, "a checkpoint of mvseg's"):
        return RunConfig.model_validate_json(metadata["config"])


def read_tensors(path: Path) -> Tensors:
    ours = "crc32" in checkpoint_metadata(path)
    with reading(path, "safetensors", also=(SafetensorError,)):
        return safetensors.torch.load(read_checkpoint(path)) if ours else safetensors.torch.load_file(path)


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def load_init(backbone: Backbone, encoder: str, init: Init) -> str:
    """Returns which parts were loaded."""
    if init.name == "random":
        return "nothing"
    if init.path is None:
        load_fully(backbone.encoder, _imagenet_weights(encoder), "timm's weights", _CLASSIFIERS)
        return "the encoder"
    tensors = read_tensors(init.path)
    load_fully(
        backbone.encoder,
        next(filter(None, (under(p, tensors) for p in _ENCODER_PREFIXES)), {}),
        init.path,
        _CLASSIFIERS,
    )
    decoder = next(filter(None, (under(prefix, tensors) for prefix in _DECODER_PREFIXES)), None)
    if decoder is None or not isinstance(backbone, DeepLab):
        return "the encoder"
    load_fully(backbone.network.decoder, decoder, init.path)
    return "the encoder and decoder"


def _imagenet_weights(encoder: str) -> Tensors:
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        return timm.create_model(encoder, pretrained=True, features_only=True).state_dict()
    except Exception as error:  # the hub's client raises its own kinds, which change between its versions
        raise MvsegError(
            f"Cannot download the ImageNet weights of {encoder} ({type(error).__name__}). On a machine with a network, "
            "save model.safetensors from its page under huggingface.co/timm and pass it as --init FILE; "
            "or use --init random."
        ) from error


def load_fully(module: nn.Module, tensors: Tensors, origin: object, spare_prefixes: tuple[str, ...] = ()) -> None:
    wanted = module.state_dict()
    # timm's feature extractors flatten `stages.0` to `stages_0`.
    spelling = {name.replace("_", "."): name for name in wanted}
    tensors = {spelling.get(name.replace("_", "."), name): tensor for name, tensor in tensors.items()}
    faults = {
        "missing": [name for name in wanted if name not in tensors and not name.endswith("num_batches_tracked")],
        "of another shape": [name for name in wanted if name in tensors and tensors[name].shape != wanted[name].shape],
        "left over": [name for name in tensors if name not in wanted and not name.startswith(spare_prefixes)],
    }
    if any(faults.values()):
        found = "; ".join(f"{len(names)} {kind} ({some_of(names, 1)})" for kind, names in faults.items() if names)
        raise MvsegError(
            f"The weights in {origin} do not fit the model: {found}. "
            "Pass the --encoder and --channels that they were made with."
        )
    module.load_state_dict({name: tensors.get(name, value) for name, value in wanted.items()})


def load_backbone(path: Path) -> tuple[Backbone, RunConfig]:
    """A trained network, ready for inference."""
    tensors, config = read_tensors(path), checkpoint_config(path)
    backbone = build_backbone(
        config.recipe, config.settings["encoder"], config.settings["channels"], len(config.classes.classes)
    )
    load_fully(backbone.network, under("network.", tensors), path)
    return backbone.eval(), config


def serialize(run: Run, step: int, parts: dict[str, nn.Module], optimizer: torch.optim.Optimizer | None) -> bytes:
    tensors = {f"{part}.{name}": value for part, module in parts.items() for name, value in module.state_dict().items()}
    for index, state in (optimizer.state_dict()["state"] if optimizer else {}).items():
        tensors |= {f"optimizer.{index}.{name}": value for name, value in state.items() if value is not None}
    return safetensors.torch.save(on_host(tensors), run.checkpoint_fields(step))


def on_host(tensors: Tensors) -> Tensors:
    return {name: value.detach().cpu().contiguous() for name, value in tensors.items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    state: dict[int, Tensors] = {}
    for key, value in under("optimizer.", tensors).items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = value.clone()
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})
