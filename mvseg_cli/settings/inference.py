"""The settings of the commands that score and use a trained model."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Literal

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import FilesOrFolders, Folder, SceneNames
from mvseg_cli.settings.option import argument, setting
from mvseg_cli.settings.shared import DeviceChoice, scene_names, trained_run


@dataclass(frozen=True)
class EvaluateSettings(DeviceChoice):
    """Score a fine-tuned model on held-out views."""

    COMMAND = "evaluate"
    EXAMPLES = ("--json",)

    run: str | None = trained_run()
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    split: Literal["validation", "test"] | None = setting(
        None, "The views to score.", shown="validation if there is one"
    )
    relit: bool = setting(True, "Whether to score a copy of the views in other light too.")


@dataclass(frozen=True)
class PredictSettings(Settings):
    """Label your photos with a fine-tuned model."""

    COMMAND = "predict"
    EXAMPLES = "photos/ hall.jpg --out predictions", "photos/ --out to-correct --format labelme --confidence"

    photos: FilesOrFolders = argument("IMAGES", "Photos, or folders of them.")
    out: Folder = setting(MISSING, "Where to write the label images and the overlays.")
    run: str | None = trained_run()
    _: KW_ONLY
    confidence: bool = setting(False, "Also write a confidence map, and mark what is unlike anything labelled.")
    format: Literal["png", "labelme"] = setting("png", "labelme gives polygons to correct, beside the photos.")


@dataclass(frozen=True)
class ExportModelSettings(Settings):
    """Write a model as safetensors and ONNX."""

    COMMAND = "export-model"
    EXAMPLES = ("--out model",)

    run: str | None = trained_run()
    out: Folder | None = setting(None, "Where to write the files.", shown="WORKSPACE/runs/RUN/export")
