"""The settings of the commands that show, check and export a workspace."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import Count, Folder, SceneNames
from mvseg_cli.settings.option import argument, setting
from mvseg_cli.settings.shared import scene_names


@dataclass(frozen=True)
class DemoSettings(Settings):
    """Run everything on a built-in scene, on the CPU, with no download."""

    COMMAND = "demo"
    EXAMPLES = ("",)

    steps: Count | None = setting(None, "Train each model for only this many steps, to check an installation.")


@dataclass(frozen=True)
class StatusSettings(Settings):
    """List a workspace's scenes and runs."""

    COMMAND = "status"
    EXAMPLES = ("--json",)

    scenes: SceneNames = scene_names()


@dataclass(frozen=True)
class ReportSettings(Settings):
    """Write one HTML file that shows the data and the runs."""

    COMMAND = "report"
    EXAMPLES = ("",)

    scenes: SceneNames = scene_names()


@dataclass(frozen=True)
class VerifySettings(Settings):
    """Find damaged files and stale stages, and say what repairs each."""

    COMMAND = "verify"
    EXAMPLES = ("",)

    scenes: SceneNames = scene_names()


@dataclass(frozen=True)
class ExportSettings(Settings):
    """Write scenes as PNG and text files, as a data set for another tool, or as a point cloud."""

    COMMAND = "export"
    EXAMPLES = "exported", "exported --format coco", "exported --format yolo --layer propagated"
    CLUSTER = True

    folder: Folder = argument("DIR", "Each scene is written to DIR/<name>.")
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    format: Literal["png", "coco", "yolo", "mmseg", "ply"] = setting("png", "Import reads png back whole.")
    layer: str | None = setting(
        None,
        "The labels: source, remapped, propagated, or a layer's name, such as material.",
        shown="all for png; else source, or propagated if there are clicks",
    )
    overwrite: bool = setting(False, "Replace an earlier export of other views, or in another format.", scope="call")
