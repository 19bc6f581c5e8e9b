"""The export stage: scenes in the formats of other tools."""

from dataclasses import dataclass
from pathlib import Path

from mvseg_cli.settings.workspace import ExportSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.exporting.cloud import cloud_plan
from mvseg_cli.stages.exporting.datasets import coco_plan, mmseg_plan, yolo_plan
from mvseg_cli.stages.exporting.folder import carry_out
from mvseg_cli.stages.exporting.labels import export_labels
from mvseg_cli.stages.exporting.plain import plain_plan
from mvseg_cli.stages.mask_layer import ensure_mask_layers
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace


@dataclass(frozen=True)
class Exported:
    scene: Scene
    folder: Path
    views: int
    # None where all the layers were written.
    layer: str | None


@takes(ExportSettings)
def export(workspace: Workspace, settings: ExportSettings) -> list[Exported]:
    """Write each scene to `folder/<name>`."""

    def one(scene: Scene) -> Exported:
        ensure_mask_layers(scene, over_source=False)
        is_whole = settings.format == "png" and not settings.layer
        labels = None if is_whole else export_labels(workspace, scene, settings.layer)
        if labels is None or settings.format == "png":
            plan = plain_plan(scene, labels)
        elif settings.format == "ply":
            plan = cloud_plan(workspace, scene, labels)
        else:
            plan = {"coco": coco_plan, "yolo": yolo_plan, "mmseg": mmseg_plan}[settings.format](scene, labels)
        folder = Path(settings.folder) / scene.name
        carry_out(workspace, scene, plan, folder, settings.format, settings.overwrite)
        return Exported(scene, folder, plan.views, labels.name if labels else None)

    with workspace.keeping_files():
        return for_each(workspace, workspace.scenes(settings.scenes), one)
