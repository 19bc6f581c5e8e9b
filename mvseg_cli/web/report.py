"""One self-contained HTML file that shows a workspace's data and runs."""

from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mvseg_cli.settings.workspace import ReportSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.store.records import VIEWS
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.web.runs import run_section
from mvseg_cli.web.scenes import scene_section

_MOST_SCENES = 8
_MOST_RUNS = 10
# For the pictures of single views, over all scenes. The rest of the page takes a few MB at most.
_VIEW_BYTES = 12_000_000


@takes(ReportSettings)
def report(workspace: Workspace, settings: ReportSettings) -> Path:
    """Write report.html. It names no path of this machine, so it can be sent on."""
    with workspace.keeping_files():
        chosen = workspace.scenes(settings.scenes)
        shown = [scene for scene in chosen if scene.has(VIEWS)][:_MOST_SCENES]
        sections = [scene_section(workspace, scene, _VIEW_BYTES // len(shown)) for scene in shown]
    runs = sorted(workspace.all_runs(), key=lambda run: run.config.started)
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=workspace.root.name,
        version=version("mvseg"),
        scenes=sections,
        scenes_left_out=[scene.name for scene in chosen if scene not in shown],
        runs=[run_section(workspace, run) for run in runs[-_MOST_RUNS:]],
        runs_left_out=[run.name for run in runs[:-_MOST_RUNS]],
    )
    return OutputFolder(workspace.root, in_workspace=True).write("report.html", page.encode(errors="replace"))
