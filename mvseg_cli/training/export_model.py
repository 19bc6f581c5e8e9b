"""A run's weights for other libraries: timm, segmentation-models-pytorch and ONNX."""

import json
import logging
import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.store.workspace import WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table
from mvseg_cli.training.models import Backbone, DeepLab
from mvseg_cli.training.segmenter import finetuned_run
from mvseg_cli.training.weights import load_backbone, on_host


def export_model(workspace: WorkspaceLike, run: str | None = None, out: str | Path | None = None) -> Path:
    """Write the model's files to `out`, or to `export` in the run's folder. A pre-training run gives its encoder."""
    chosen = finetuned_run(as_workspace(workspace), run)
    backbone, config = load_backbone(chosen.checkpoint_path)
    files = {"encoder.safetensors": _safetensors(backbone.encoder)}
    if config.classes.classes:
        files["model.safetensors"] = _safetensors(backbone.network)
        files["classes.csv"] = format_table(
            ["output", "id", "name"], [(k, *row) for k, row in enumerate(config.classes.classes.items())]
        )
        files["model.onnx"] = _onnx(backbone, config.classes, config.short_side)
        if isinstance(backbone, DeepLab):
            files["config.json"] = json.dumps(
                {"_model_class": "DeepLabV3Plus", **backbone.smp_arguments}, indent=1
            ).encode()
    folder = OutputFolder(Path(out) if out else chosen.export_folder, list(files))
    for name, data in files.items():
        folder.write(name, data)
    say(f"{chosen.name}: wrote {', '.join(files)} to {folder.path}.")
    return folder.path


def _safetensors(module: nn.Module) -> bytes:
    return safetensors.torch.save(on_host(module.state_dict()), {"format": "pt"})


class _WithLabels(nn.Module):
    ids: Tensor

    def __init__(self, backbone: Backbone, classes: LabelSpace) -> None:
        super().__init__()
        self.backbone = backbone
        self.register_buffer("ids", torch.tensor(list(classes.classes)))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.backbone(image)
        return self.ids[logits.argmax(1)], logits


def _onnx(backbone: Backbone, classes: LabelSpace, short_side: tuple[int, int]) -> bytes:
    for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    any_size = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _WithLabels(backbone, classes).eval(),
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
