"""The precompute stage: regions for each view, then a projection and region overlaps for each selected pair."""

from functools import lru_cache, partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from mvseg_cli.geometry.camera import pixel_maps
from mvseg_cli.geometry.overlap import region_overlaps
from mvseg_cli.geometry.projection import Tolerance, project_with_ids, with_ids
from mvseg_cli.geometry.regions import METHODS, find_regions
from mvseg_cli.stages.pairs import find_pairs, paired_views, stored_pair_settings, suggest_band
from mvseg_cli.stages.scenes import VIEW_CACHE, fill, for_each, posed_scenes
from mvseg_cli.store.manifest import Record
from mvseg_cli.store.pairs import ShardRow, Shards
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import byte_size, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import Count, Positive, Settings, fingerprint

_BYTES_PER_CELL = 0.8


class PrecomputeSettings(Settings):
    stride: Annotated[int, Field(ge=1, le=16)] = 4
    regions: str = "felzenszwalb"
    scale: Positive = 85.0
    sigma: Annotated[float, Field(ge=0, le=50)] = 0.8
    min_size: Count = 2000

    @field_validator("regions")
    @classmethod
    def _known_method(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"use {' or '.join(METHODS)}")
        return name


def precompute(workspace: WorkspaceLike, scenes: SceneNames = None, **options: Any) -> list[Scene]:
    """Write regions and shards. `options` are those of `mvseg precompute`."""
    workspace, settings = as_workspace(workspace), PrecomputeSettings.parse(options)
    return for_each(workspace, posed_scenes(workspace, scenes), partial(_precompute_scene, workspace, settings))


def ensure_shards(workspace: Workspace, scene: Scene) -> Scene:
    """Build what is missing or stale, with the settings last used. Up-to-date scenes are only read."""
    needed = ("pairs", "regions", "shards")
    if not scene.has("shards") or any(
        "missing" in scene.series(name).faults(thorough=False).values() for name in needed
    ):
        say(f"{scene.name}: its shards are {scene.state('shards').replace('current', 'incomplete')}; building them.")
        stored = next((scene.contents[name].settings for name in ("shards", "regions") if name in scene.contents), {})
        _precompute_scene(workspace, PrecomputeSettings.parse(stored, scene.manifest_path), scene)
    return scene


def _precompute_scene(workspace: Workspace, settings: PrecomputeSettings, scene: Scene) -> Scene:
    with scene.locked():
        pair_settings = stored_pair_settings(scene)
        if find_pairs(workspace, scene, pair_settings) != "unchanged":
            say(
                f"{scene.name}: found its pairs first, "
                f"with IoU from {pair_settings.iou[0]:g} to {pair_settings.iou[1]:g}."
            )
        table = scene.pairs()
        a, b = table.a[table.selected], table.b[table.selected]
        if not len(a):
            raise MvsegError(f"{scene.name} has no selected pairs. {suggest_band(table.iou)}")
        common: dict[str, Any] = {
            "command": ["precompute", "--scene", scene.name, *settings.flags()],
            "settings": settings.model_dump(),
        }
        written = _write_regions(workspace, scene, settings, paired_views(scene, pair_settings), common)

        inputs = scene.fingerprints("pairs", "regions")
        record = Record(fingerprint=fingerprint(inputs, settings.stride), rows=len(a), inputs=inputs, **common)
        files = scene.begin({"shards": record})
        shards, cameras = Shards(*scene.files_of("shards", record)), scene.cameras
        count, pixels = sum(len(shards.rows(file)) for file in files), scene.size[0] * scene.size[1]
        workspace.announce_space(
            f"{scene.name}: {count:,} pairs", count * pixels / settings.stride**2 * _BYTES_PER_CELL
        )

        def task(file: int) -> partial[None]:
            own_a, own_b = a[shards.rows(file)], b[shards.rows(file)]
            poses, intrinsics = cameras.world_from_camera, cameras.intrinsics
            maps = pixel_maps(intrinsics[own_a], poses[own_a], intrinsics[own_b], poses[own_b])
            source = scene.views, scene.layer("regions"), pixels
            return partial(
                _write_shard, *source, shards, file, own_a, own_b, maps, settings.stride, pair_settings.tolerance
            )

        fill(workspace, shards, files, task, f"{scene.name}: shards", "pair")
        scene.finish({"shards": record})
        size = byte_size(sum(shards.path(file).stat().st_size for file in shards.files()))
    say(
        f"{scene.name}: {'stored' if files or written else 'already has'} {len(a):,} pairs in {len(shards.files()):,} "
        f"shards ({size})."
    )
    return scene


def _write_regions(
    workspace: Workspace, scene: Scene, settings: PrecomputeSettings, wanted: np.ndarray, common: dict[str, Any]
) -> int:
    """Only for the views that can be paired, so that a video costs what its keyframes do."""
    inputs = scene.fingerprints("views")
    identity = fingerprint(inputs, settings.model_dump(exclude={"stride"}), wanted)
    record = Record(fingerprint=identity, rows=len(scene), inputs=inputs, **common)
    files = scene.begin({"regions": record})
    layer, is_wanted = Layer(*scene.files_of("regions", record)), np.isin(np.arange(len(scene)), wanted)
    fill(
        workspace,
        layer,
        files,
        lambda f: partial(_segment_file, scene.views, layer, f, is_wanted[layer.rows(f)], settings),
        f"{scene.name}: regions",
    )
    scene.finish({"regions": record})
    return len(files)


def _segment_file(views: Views, layer: Layer, file: int, wanted: np.ndarray, settings: PrecomputeSettings) -> None:
    segment = partial(
        find_regions, method=settings.regions, scale=settings.scale, sigma=settings.sigma, min_size=settings.min_size
    )
    layer.write(
        file, (segment(views.color(view)) if own else None for view, own in zip(layer.rows(file), wanted, strict=True))
    )


def _write_shard(
    views: Views,
    regions: Layer,
    pixels: int,
    shards: Shards,
    file: int,
    a: np.ndarray,
    b: np.ndarray,
    maps: np.ndarray,
    stride: int,
    tolerance: Tolerance,
) -> None:
    def load(view: int) -> tuple[np.ndarray, np.ndarray]:
        return VIEW_CACHE.get((regions, view), lambda: (views.depth(view), regions.require(view)), 4 * pixels)

    @lru_cache(maxsize=1)
    def as_target(view: int) -> np.ndarray:
        """Pairs are sorted by a, so one is enough."""
        return with_ids(*load(view))

    def row(view_a: int, view_b: int, a_from_b: np.ndarray) -> ShardRow:
        depth_b, regions_b = load(view_b)
        cells, warped = project_with_ids(as_target(view_a), depth_b, a_from_b, tolerance, stride)
        return ShardRow(view_a, view_b, cells, region_overlaps(warped, regions_b))

    shards.write(file, map(row, a.tolist(), b.tolist(), maps), stride)
