"""The render stage: a mesh becomes posed views with labels."""

import os
import uuid
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, is_rigid, orthonormalized, pinhole
from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.rendering.navmesh import read_navmesh
from mvseg_cli.rendering.placement import HEADINGS, Rules, place_cameras
from mvseg_cli.rendering.renderers import RENDERERS, Draw
from mvseg_cli.rendering.top_down import draw_storey, plan_bounds
from mvseg_cli.rendering.units import require_not_feet
from mvseg_cli.rendering.varying import Variation
from mvseg_cli.settings.data import RenderSettings
from mvseg_cli.sources.matrices import read_poses
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.mask_layer import update_mask_layers
from mvseg_cli.stages.prepared_mesh import MESH_CACHE, PreparedMesh, prepared
from mvseg_cli.stages.render_jobs import RenderJob, resolve_jobs
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.stages.split import ViewList, apply_splits, change_split, follows_annotations
from mvseg_cli.stages.views import Plan, require_replaceable, settings_identity, store_views, stored_views
from mvseg_cli.store.identity import rendered_ids
from mvseg_cli.store.records import VIEWS, Framing, Storey, ViewsRecord
from mvseg_cli.store.scene import Scene, storey_picture
from mvseg_cli.store.views import Layer, View, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images, limits
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import content_signature
from mvseg_cli.support.fingerprint import fingerprint

_BYTES_PER_PIXEL = 1.5


@dataclass
class _Survey:
    """What loading a mesh and placing its cameras shows."""

    layers: dict[str, LabelSpace]
    up: str
    mesh_files: list[str]
    redrawn: bool
    poses: np.ndarray
    storeys: list[Storey] | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    pictures: list[bytes] = field(default_factory=list)


@takes(RenderSettings)
def render(workspace: Workspace, settings: RenderSettings) -> list[Scene]:
    """Render a preset, a config, a mesh file or a folder of scenes."""
    jobs = resolve_jobs(workspace, settings)
    settings = jobs[0].settings
    for job in jobs:
        RENDERERS[settings.renderer].check(job.source.path if job.source else None, settings.scale or 1)
    poses = _read_given_poses(Path(settings.poses)) if settings.poses else None
    return for_each(workspace, jobs, partial(_render_scene, workspace, poses))


def _read_given_poses(path: Path) -> np.ndarray:
    poses = read_poses(path)
    for number, pose in enumerate(poses, 1):
        if not is_rigid(pose):
            raise MvsegError(
                f"{path}: pose {number} is not a rotation and a translation. Give 4x4 matrices, row by row."
            )
    return np.array([orthonormalized(pose) for pose in poses])


def _render_scene(workspace: Workspace, poses: np.ndarray | None, job: RenderJob) -> Scene:
    scene = workspace.scene_slot(job.name)
    with scene.locked():
        if not job.settings.overwrite and _is_done(scene, job, poses):
            change_split(scene, ViewList.of(scene), job.settings.holdout, job.settings.split)
            if not follows_annotations(scene):
                apply_splits(scene)
            update_mask_layers(scene)
        else:
            try:
                _build(workspace, scene, job, poses)
            finally:
                MESH_CACHE.clear()
    return scene


def _fingerprint(scene: Scene, job: RenderJob, poses: np.ndarray | None, mesh: _Survey | ViewsRecord) -> str:
    """Of contents and not of paths, so that data can be moved."""
    paths = [job.source.path, *(job.source.path.parent / name for name in mesh.mesh_files)] if job.source else []
    classes = read_class_list(job.settings.classes).space if job.settings.classes else None
    settings = settings_identity(scene, job.settings, "poses", "classes")
    signatures = [content_signature(path) for path in paths if path.is_file()]
    return fingerprint(settings, poses, classes, signatures, *["redrawn"] * mesh.redrawn)


def _is_done(scene: Scene, job: RenderJob, poses: np.ndarray | None) -> bool:
    """Answers without loading the mesh."""
    views = stored_views(scene)
    if not (views and scene.has(VIEWS) and views.fingerprint == _fingerprint(scene, job, poses, views)):
        return False
    return not any(record.files(scene.folder).faults(thorough=True) for record in scene.from_source())


def _build(workspace: Workspace, scene: Scene, job: RenderJob, poses: np.ndarray | None) -> None:
    settings, load_id = job.settings, uuid.uuid4().hex
    require_replaceable(scene, job.origin, None, settings)
    old = stored_views(scene)
    # Data sets are in metres, and a scene that was accepted once can always be repaired.
    doubt_unit = bool(job.source and not job.source.data_set) and not settings.scale
    doubt_unit &= not (old and old.complete and scene.manifest.source == job.origin and not settings.overwrite)
    # Views from before that setting must be repaired as they were drawn.
    is_smooth = "smooth" in settings_identity(scene, settings) and settings.smooth is not False
    drawing = replace(job, settings=settings.replaced(smooth=is_smooth))
    survey_task = partial(_survey, drawing, load_id, poses, doubt_unit)
    (survey,) = workspace.workers.run([survey_task], f"{job.name}: placing cameras", unit="scene")
    mesh = content_signature(job.source.path) if job.source else settings.seed
    world = fingerprint(mesh, survey.up, settings.scale or 1.0)
    record = ViewsRecord(
        fingerprint=_fingerprint(scene, job, poses, survey),
        rows=len(survey.poses),
        command=settings.words(scene=job.origin, name=job.name),
        settings=settings_identity(scene, settings),
        framing=_framing(settings),
        up=survey.up,
        world=world,
        mesh_files=survey.mesh_files,
        redrawn=survey.redrawn,
        storeys=survey.storeys,
        dropped=survey.dropped,
    )
    ids = rendered_ids(world, survey.poses)
    view_list = ViewList(list(map(_source_name, range(record.rows))), survey.poses)

    def write(views: Views, layers: dict[str, Layer], files: list[int]) -> None:
        side_files = scene.side_files()
        for storey, picture in enumerate(survey.pictures):
            side_files.write(storey_picture(storey), picture)
        count = sum(len(views.rows(file)) for file in files)
        pixels = settings.size[0] * settings.size[1]
        workspace.announce_space(f"{job.name}: {count:,} views", count * pixels * _BYTES_PER_PIXEL)
        groups = [[file] for file in files] if RENDERERS[settings.renderer].PARALLEL else [files]
        work = [{file: survey.poses[views.rows(file)] for file in group} for group in groups]
        tasks = [partial(_render_files, drawing, load_id, views, layers, own) for own in work]
        workspace.workers.run(tasks, f"{job.name}: rendering", [sum(map(len, own.values())) for own in work])

    store_views(scene, Plan(job.origin, record, settings.size, survey.layers, ids, view_list), settings, write)


def _survey(job: RenderJob, load_id: str, poses: np.ndarray | None, doubt_unit: bool) -> _Survey:
    mesh = prepared(job, load_id)
    mesh_files = [os.path.relpath(path, mesh.origin.parent) for path in mesh.files]
    if poses is not None:
        return _Survey(mesh.layers, mesh.up, mesh_files, mesh.redrawn, poses)
    settings, rasterizer = job.settings, mesh.rasterizer
    if doubt_unit:
        require_not_feet(rasterizer, mesh.door_height, mesh.origin)
    grid_points = np.prod((rasterizer.high - rasterizer.low)[::2] / settings.grid)
    limits.require_at_most(grid_points, limits.GRID_POINTS, "grid points", mesh.origin, "Pass a wider --grid.")
    rules = Rules(
        settings.grid, settings.height, settings.clearance, settings.outdoors, settings.camera_y, settings.base_y
    )
    placement = place_cameras(rasterizer, read_navmesh(mesh.navmesh) if mesh.navmesh else None, rules)
    if not len(placement.positions):
        raise _no_navigable_point(mesh, placement.dropped)
    count = len(placement.positions) * (HEADINGS + settings.varied)
    limits.require_at_most(count, limits.VIEWS, "views", mesh.origin, "Pass a wider --grid.")
    ranges = settings.varied_heights, settings.varied_pitches, settings.varied_rolls
    variation = Variation(settings.varied, *ranges, settings.clearance, settings.seed)
    poses = placement.poses(partial(variation.poses, rasterizer) if settings.varied else None)
    storeys, pictures = [], []
    for storey in range(placement.storey.max() + 1):
        on_storey = placement.storey == storey
        positions, floor_y = placement.positions[on_storey], float(np.median(placement.floor_y[on_storey]))
        storeys.append(
            Storey(floor_y=floor_y, points=len(positions), bounds=plan_bounds(rasterizer, positions).tolist())
        )
        pictures.append(images.encode(draw_storey(rasterizer, positions), "PNG", compress_level=2))
    return _Survey(mesh.layers, mesh.up, mesh_files, mesh.redrawn, poses, storeys, placement.dropped, pictures)


def _no_navigable_point(mesh: PreparedMesh, dropped: dict[str, int]) -> MvsegError:
    why = ", ".join(f"{count} {reason}" for reason, count in dropped.items()) or "no floor with room above it"
    extent = " x ".join(f"{side:.1f}" for side in mesh.rasterizer.high - mesh.rasterizer.low)
    return MvsegError(
        f"{mesh.origin} has no navigable point ({why}). With {mesh.up} up it measures {extent} m, "
        "the middle figure being its height. "
        "Check --up and --scale, try a smaller --grid, --height or --clearance, or give --poses."
    )


def _framing(settings: RenderSettings) -> Framing:
    if settings.intrinsics:
        return Framing.of_intrinsics(settings.size, *settings.intrinsics)
    return Framing.of_render(settings.size, settings.hfov)


def _source_name(view: int) -> str:
    return f"{view:06d}.png"


def _render_files(
    job: RenderJob, load_id: str, views: Views, layers: dict[str, Layer], poses_by_file: dict[int, np.ndarray]
) -> None:
    size, hfov = job.settings.size, job.settings.hfov
    intrinsics = pinhole(*job.settings.intrinsics) if job.settings.intrinsics else intrinsics_from_hfov(size, hfov)

    def view(draw: Draw, index: int, pose: np.ndarray) -> View:
        camera = Camera(intrinsics, pose)
        frame = draw(camera)
        return View(_source_name(index), frame.color, frame.depth, camera, frame.labels)

    with prepared(job, load_id).renderer.open(size, hfov) as draw:
        for file, poses in poses_by_file.items():
            views.write(file, map(partial(view, draw), views.rows(file), poses), layers)
