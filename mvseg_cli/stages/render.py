"""The render stage: a mesh becomes posed views with labels."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, is_rigid, orthonormalized
from mvseg_cli.labels.spaces import LabelSpace, read_class_list
from mvseg_cli.rendering.habitat import open_habitat, require_habitat
from mvseg_cli.rendering.navmesh import read_navmesh
from mvseg_cli.rendering.placement import Rules, place_cameras
from mvseg_cli.rendering.rasterizer import Frame
from mvseg_cli.rendering.top_down import draw_storey, plan_bounds
from mvseg_cli.sources.matrices import read_poses
from mvseg_cli.stages.prepared_mesh import MESH_CACHE, PreparedMesh, prepared
from mvseg_cli.stages.render_settings import RenderJob, resolve_jobs
from mvseg_cli.stages.scenes import fill, for_each
from mvseg_cli.stages.views import Plan, SplitSettings, apply_split, describe, require_replaceable, store_views
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import MIN_DEPTH_SHARE, Layer, View, Views
from mvseg_cli.store.workspace import Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support import images, limits
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import content_signature
from mvseg_cli.support.settings import fingerprint

_BYTES_PER_PIXEL = 1.5


@dataclass(frozen=True)
class _Survey:
    """What loading a mesh and placing its cameras shows."""

    poses: np.ndarray
    layers: dict[str, LabelSpace]
    summary: dict[str, Any]
    pictures: list[bytes]


def render(workspace: WorkspaceLike, scene: str | Path, *, overwrite: bool = False, **options: Any) -> list[Scene]:
    """Render a preset, a config, a mesh file or a folder of scenes. `options` are those of `mvseg render`."""
    workspace = as_workspace(workspace)
    jobs, split = resolve_jobs(scene, options)
    if jobs[0].settings.renderer == "habitat":
        require_habitat()
    poses = _read_given_poses(jobs[0].settings.poses) if jobs[0].settings.poses else None
    return for_each(workspace, jobs, partial(_render_scene, workspace, poses, split, overwrite))


def _read_given_poses(path: Path) -> np.ndarray:
    poses = read_poses(path)
    for number, pose in enumerate(poses, 1):
        if not is_rigid(pose):
            raise MvsegError(
                f"{path}: pose {number} is not a rotation and a translation. Give 4x4 matrices, row by row."
            )
    return np.array([orthonormalized(pose) for pose in poses])


def _render_scene(
    workspace: Workspace, poses: np.ndarray | None, split: SplitSettings, overwrite: bool, job: RenderJob
) -> Scene:
    scene = workspace.scene_slot(job.name)
    with scene.locked():
        written = 0
        if not _is_done(scene, job, poses):
            try:
                written = _build(workspace, scene, job, poses, overwrite)
            finally:
                MESH_CACHE.clear()
        apply_split(scene, split)
    describe(scene, "rendered", written)
    if empty := int(np.count_nonzero(scene.cameras.depth_share < MIN_DEPTH_SHARE)):
        say(
            f"  {empty:,} views show almost nothing."
            + " Poses must be world_from_camera with OpenCV axes, in a Y-up world." * (poses is not None)
        )
    return scene


def _fingerprint(job: RenderJob, poses: np.ndarray | None, files: list[str]) -> str:
    """Of contents and not of paths, so that data can be moved."""
    paths = [job.source.path, *(job.source.path.parent / name for name in files)] if job.source else []
    classes = read_class_list(job.settings.classes).space if job.settings.classes else None
    settings = job.settings.model_copy(update={"poses": None, "classes": None})
    return fingerprint(settings, poses, classes, [content_signature(path) for path in paths if path.exists()])


def _is_done(scene: Scene, job: RenderJob, poses: np.ndarray | None) -> bool:
    """Answers without loading the mesh."""
    if not (scene.manifest_path.exists() and scene.has("views")):
        return False
    views = scene.contents["views"]
    own = [name for name, record in scene.contents.items() if record.command == views.command]
    same = views.fingerprint == _fingerprint(job, poses, views.summary.get("files", []))
    return same and not any(scene.series(name).faults(thorough=True) for name in own)


def _build(workspace: Workspace, scene: Scene, job: RenderJob, poses: np.ndarray | None, overwrite: bool) -> int:
    source, settings, ticket = str(job.source.path) if job.source else "demo", job.settings, uuid.uuid4().hex
    require_replaceable(scene, source, None, settings, overwrite)
    (survey,) = workspace.workers.run(
        [partial(_survey, job, ticket, poses)], f"{job.name}: placing cameras", unit="scene"
    )
    command = ["render", "--scene", source, "--name", job.name, *settings.flags()]
    identity = _fingerprint(job, poses, survey.summary["files"])
    plan = Plan(
        source, identity, command, settings, len(survey.poses), settings.size, survey.layers, summary=survey.summary
    )

    def write(views: Views, layers: dict[str, Layer], files: list[int]) -> None:
        for storey, picture in enumerate(survey.pictures):
            scene.write_side_file(scene.storey_picture(storey), picture)
        count = sum(len(views.rows(file)) for file in files)
        workspace.announce_space(
            f"{job.name}: {count:,} views", count * settings.size[0] * settings.size[1] * _BYTES_PER_PIXEL
        )
        own_poses = {file: survey.poses[views.rows(file)] for file in files}
        if settings.renderer == "habitat":
            task = partial(_render_with_habitat, job, ticket, views, layers, own_poses)
            workspace.workers.run([task], f"{job.name}: rendering", [count])
        else:
            fill(
                workspace,
                views,
                files,
                lambda f: partial(_render_file, job, ticket, views, layers, f, own_poses[f]),
                f"{job.name}: rendering",
            )

    written = store_views(scene, plan, overwrite, write)
    if storeys := survey.summary.get("storeys"):
        floors = "; ".join(
            f"{storey['points']} points on the floor at y = {storey['floor_y']:.2f}" for storey in storeys
        )
        dropped = ", ".join(f"{count} {reason}" for reason, count in survey.summary["dropped"].items()) or "none"
        say(f"{job.name}: {floors} (up axis {survey.summary['up']}; dropped {dropped}). See {scene.storey_picture(0)}.")
    return written


def _survey(job: RenderJob, ticket: str, poses: np.ndarray | None) -> _Survey:
    mesh = prepared(job, ticket)
    summary: dict[str, Any] = {
        "up": mesh.up,
        "files": [os.path.relpath(path, mesh.origin.parent) for path in mesh.files],
    }
    if poses is not None:
        return _Survey(poses, mesh.layers, summary, [])
    settings, rasterizer = job.settings, mesh.rasterizer
    grid_points = np.prod((rasterizer.high - rasterizer.low)[::2] / settings.grid)
    limits.require_at_most(grid_points, limits.GRID_POINTS, "grid points", mesh.origin, "Pass a wider --grid.")
    rules = Rules(
        settings.grid, settings.height, settings.clearance, settings.outdoors, settings.camera_y, settings.base_y
    )
    placement = place_cameras(rasterizer, read_navmesh(mesh.navmesh) if mesh.navmesh else None, rules)
    if not len(placement.positions):
        raise _no_navigable_point(mesh, placement.dropped)
    poses = placement.poses()
    limits.require_at_most(len(poses), limits.VIEWS, "views", mesh.origin, "Pass a wider --grid.")
    storeys = [placement.storey == storey for storey in range(placement.storey.max() + 1)]
    summary["storeys"] = [
        {
            "floor_y": float(np.median(placement.floor_y[own])),
            "points": int(own.sum()),
            "bounds": plan_bounds(rasterizer, placement.positions[own]).tolist(),
        }
        for own in storeys
    ]
    summary["dropped"] = placement.dropped
    pictures = [
        images.encode(draw_storey(rasterizer, placement.positions[own]), "PNG", compress_level=2) for own in storeys
    ]
    return _Survey(poses, mesh.layers, summary, pictures)


def _no_navigable_point(mesh: PreparedMesh, dropped: dict[str, int]) -> MvsegError:
    why = ", ".join(f"{count} {reason}" for reason, count in dropped.items()) or "no floor with room above it"
    extent = " x ".join(f"{side:.1f}" for side in mesh.rasterizer.high - mesh.rasterizer.low)
    return MvsegError(
        f"{mesh.origin} has no navigable point ({why}). With {mesh.up} up it measures {extent} m, "
        "the middle figure being "
        "its height. Check --up and --scale, try a smaller --grid, --height or --clearance, or give --poses."
    )


def _write(
    job: RenderJob,
    views: Views,
    layers: dict[str, Layer],
    file: int,
    poses: np.ndarray,
    draw: Callable[[Camera], Frame],
) -> None:
    intrinsics = intrinsics_from_hfov(job.settings.size, job.settings.hfov)

    def view(index: int, pose: np.ndarray) -> View:
        frame = draw(Camera(intrinsics, pose))
        return View(f"{index:06d}.png", frame.color, frame.depth, Camera(intrinsics, pose), frame.labels)

    views.write(file, map(view, views.rows(file), poses), layers)


def _render_file(
    job: RenderJob, ticket: str, views: Views, layers: dict[str, Layer], file: int, poses: np.ndarray
) -> None:
    _write(job, views, layers, file, poses, partial(prepared(job, ticket).render, size=job.settings.size))


def _render_with_habitat(
    job: RenderJob, ticket: str, views: Views, layers: dict[str, Layer], poses: dict[int, np.ndarray]
) -> None:
    gpu = int(os.environ.get("MVSEG_HABITAT_GPU", "0"))
    with open_habitat(prepared(job, ticket).habitat, job.settings.size, job.settings.hfov, gpu) as renderer:
        for file, own_poses in poses.items():
            _write(job, views, layers, file, own_poses, lambda camera: renderer.render(camera.world_from_camera))
