"""A run's weights for other libraries: timm, segmentation-models-pytorch and ONNX."""

import json
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from mvseg_cli.inference.segmenter import finetuned_run
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.models.networks import DeepLab, Network
from mvseg_cli.models.weights import load_network, on_host, read_tensors
from mvseg_cli.settings.inference import ExportModelSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.store.runs import EXPORTED_FROM, EXPORTED_SEEN, Run, checkpoint_config
from mvseg_cli.store.seen import Seen
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table


@dataclass(frozen=True)
class ExportedModel:
    run: Run
    folder: Path
    files: list[str]


@takes(ExportModelSettings)
def export_model(workspace: Workspace, settings: ExportModelSettings) -> ExportedModel:
    """Write the model's files to `out`, or to `export` in the run's folder. A pre-training run gives its encoder."""
    run = finetuned_run(workspace, settings.run)
    config = checkpoint_config(run.checkpoint_path)
    spec, network = config.model, load_network(config.model, read_tensors(run.checkpoint_path), run.checkpoint_path)
    seen = Seen.by(run.checkpoint_path, workspace.all_scenes())
    metadata = {"format": "pt", EXPORTED_FROM: config.fingerprint, EXPORTED_SEEN: seen.identities()}
    files = {
        "encoder.safetensors": _safetensors(network.encoder, metadata),
        "spec.json": spec.model_dump_json(indent=1).encode(),
    }
    if spec.classes:
        outputs = [(output, *row) for output, row in enumerate(config.classes.classes.items())]
        files["model.safetensors"] = _safetensors(network.parts, metadata)
        files["classes.csv"] = format_table(["output", "id", "name"], outputs)
        files["model.onnx"] = _onnx(network, config.classes, config.short_side)
    # segmentation-models-pytorch builds its DeepLabV3+ on dilated encoders only.
    if spec.classes and isinstance(network, DeepLab) and spec.encoder.stride:
        arguments = {"encoder_name": f"tu-{spec.encoder.name}", "encoder_weights": None}
        sizes = {"decoder_channels": spec.channels, "classes": spec.classes}
        files["config.json"] = json.dumps({"_model_class": "DeepLabV3Plus", **arguments, **sizes}, indent=1).encode()
    folder = OutputFolder(Path(settings.out or run.export_folder), ledger="model", in_workspace=not settings.out)
    folder.replace_all(files)
    return ExportedModel(run, folder.path, list(files))


def _safetensors(module: nn.Module, metadata: dict[str, str]) -> bytes:
    return safetensors.torch.save(on_host(module.state_dict()), metadata)


class _WithLabels(nn.Module):
    ids: Tensor

    def __init__(self, network: Network, classes: LabelSpace) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("ids", torch.tensor(list(classes.classes)))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.network(image)
        return self.ids[logits.argmax(1)], logits


def _onnx(network: Network, classes: LabelSpace, short_side: tuple[int, int]) -> bytes:
    for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    any_size = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _WithLabels(network, classes).eval(),
            (torch.rand(2, 3, 150, 170),),
            input_names=["image"],
            output_names=["labels", "logits"],
            dynamic_shapes={"image": {0: any_size, 2: any_size, 3: any_size}},
            dynamo=True,
            verbose=False,
        )
    assert program
    model = program.model_proto
    # The exporter notes each node's Python stack, with this machine's paths in it.
    for node in model.graph.node:
        del node.metadata_props[:]
    notes = {
        "classes": classes.classes,
        "short_side": short_side,
        "input": "RGB from 0 to 1, as (images, 3, rows, columns)",
    }
    for key, value in notes.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return model.SerializeToString()
