"""The settings of the commands that show, check and export a workspace."""

from dataclasses import KW_ONLY, dataclass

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
    """Write scenes as PNG and text files, which import reads back."""

    COMMAND = "export"
    EXAMPLES = ("exported",)
    CLUSTER = True

    folder: Folder = argument("DIR", "Each scene is written to DIR/<name>.")
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    overwrite: bool = setting(False, "Replace an earlier export of other views.", scope="call")
