"""The suggest stage: the views most worth labelling. It reads depth and poses, and never a label."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.coverage import Sighting, choose_views, sight
from mvseg_cli.geometry.pairing import keyframes
from mvseg_cli.stages.scenes import for_each, posed_scenes
from mvseg_cli.stages.views import suggested_name
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Views
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import write_atomically
from mvseg_cli.support.images import encode_png


def suggest(
    workspace: WorkspaceLike, count: int, scenes: SceneNames = None, *, held_out: int = 0, out: str | Path | None = None
) -> dict[str, list[int]]:
    """Write `count` training views of each scene, and `held_out` more to measure with. Returns their indices."""
    if count < 1 or held_out < 0:
        raise MvsegError("Ask for at least one view, and for no negative number of held-out ones.")
    workspace = as_workspace(workspace)
    folder = Path(out) if out else workspace.suggestions_folder

    def one(scene: Scene) -> tuple[str, list[int]]:
        done = scene.views_given_masks()
        chosen, coverage = best_views(workspace, scene, scene.split("train"), count, done)
        if held_out and not len(scene.split("test")):
            raise MvsegError(f"{scene.name} holds no views out. Render or import it again with --holdout 0.2.")
        extra = best_views(workspace, scene, scene.split("test"), held_out, done)[0] if held_out else []
        for view in chosen + extra:
            path, data = folder / suggested_name(scene, view), encode_png(scene.views.color(view))
            if path.exists() and path.read_bytes() != data:
                raise MvsegError(
                    f"{path} exists and is not this view. Move it away, or choose another folder with --out."
                )
            write_atomically(path, data)
        beside = f" With the {len(done)} already labelled they" if done else " They"
        say(
            f"{scene.name}: wrote {len(chosen)} training and {len(extra)} held-out views to {folder}.{beside} see "
            f"{coverage:.0%} of the surface in view."
        )
        return scene.name, chosen + extra

    return dict(for_each(workspace, posed_scenes(workspace, scenes), one))


def best_views(
    workspace: Workspace, scene: Scene, among: np.ndarray, count: int, done: Sequence[int] = ()
) -> tuple[list[int], float]:
    """The `count` views that add the most to those `done`, best first, and the share of the surface then seen."""
    cameras = scene.cameras
    among = among[cameras.usable[among]]
    if not len(among):
        raise MvsegError(f"{scene.name} has no such view with a pose and depth. Check its split with `mvseg status`.")
    distinct = np.union1d(among[keyframes(cameras.world_from_camera[among])], np.intersect1d(among, done)).astype(int)
    among = distinct if len(distinct) >= count + len(done) else among
    batches = np.split(among, range(32, len(among), 32))
    tasks = [partial(_sight_views, scene.views, {view: cameras[view] for view in batch}) for batch in batches]
    results = workspace.workers.run(tasks, f"{scene.name}: surveying", list(map(len, batches)))
    chosen, coverage = choose_views(
        [s for result in results for s in result], count, np.flatnonzero(np.isin(among, done)).tolist()
    )
    return among[chosen].tolist(), coverage


def _sight_views(views: Views, cameras: dict[int, Camera]) -> list[Sighting]:
    return [sight(views.depth(view), camera) for view, camera in cameras.items()]
