"""One self-contained HTML file that shows a workspace's data and runs."""

from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from mvseg_cli.report.runs import run_section
from mvseg_cli.report.scenes import scene_section
from mvseg_cli.store.workspace import SceneNames, WorkspaceLike, as_workspace
from mvseg_cli.support.console import byte_size, say
from mvseg_cli.support.files import write_atomically

_MOST_SCENES = 8
_MOST_RUNS = 10
# For the pictures of single views, over all scenes. The rest of the page takes a few MB at most.
_VIEW_BYTES = 12_000_000


def report(workspace: WorkspaceLike, scenes: SceneNames = None) -> Path:
    """Write report.html. It names no path of this machine, so it can be sent on."""
    workspace = as_workspace(workspace)
    chosen = workspace.scenes(scenes)
    shown = [scene for scene in chosen if scene.has("views")][:_MOST_SCENES]
    runs = sorted(workspace.all_runs(), key=lambda run: run.config.started)
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("page.html").render(
        title=workspace.root.name,
        version=version("mvseg"),
        scenes=[scene_section(workspace, scene, _VIEW_BYTES // len(shown)) for scene in shown],
        scenes_left_out=[scene.name for scene in chosen if scene not in shown],
        runs=list(map(run_section, runs[-_MOST_RUNS:])),
        runs_left_out=[run.name for run in runs[:-_MOST_RUNS]],
    )
    path = workspace.report_path
    write_atomically(path, page.encode(errors="replace"))
    say(f"Wrote the report ({byte_size(path.stat().st_size)}). Open it in a browser:")
    return path
