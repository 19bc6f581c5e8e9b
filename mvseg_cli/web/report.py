"""One self-contained HTML file that shows a workspace's data and runs."""

from importlib.metadata import version
from pathlib import Path

from mvseg_cli.settings.workspace import ReportSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.store.records import VIEWS
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.web.colors import ClassColors
from mvseg_cli.web.pages import render_page
from mvseg_cli.web.pictures import depth_scale
from mvseg_cli.web.run_table import detailed_runs, run_groups
from mvseg_cli.web.runs import run_section
from mvseg_cli.web.scenes import scene_row, scene_section

_MOST_SCENES = 8
# For the pictures of single views, over all scenes. The rest of the page takes a few MB at most.
_VIEW_BYTES = 12_000_000


@takes(ReportSettings)
def report(workspace: Workspace, settings: ReportSettings) -> Path:
    """Write report.html. It names no path of this machine, so it can be sent on."""
    with workspace.keeping_files():
        chosen, colors = workspace.scenes(settings.scenes), ClassColors(workspace)
        shown = [scene for scene in chosen if scene.has(VIEWS)][:_MOST_SCENES]
        sections = [scene_section(workspace, scene, colors, _VIEW_BYTES // len(shown)) for scene in shown]
    groups = run_groups(workspace)
    page = render_page(
        "report",
        title=workspace.root.name,
        version=version("mvseg"),
        scene_rows=list(map(scene_row, chosen)),
        scenes=sections,
        depth_scale=depth_scale(),
        groups=groups,
        runs=[run_section(row, colors) for row in detailed_runs(groups)],
    )
    return OutputFolder(workspace.root, in_workspace=True).write("report.html", page)
