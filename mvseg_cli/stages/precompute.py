"""The precompute stage: regions for each view, then a projection and region overlaps for each selected pair."""

from functools import lru_cache, partial

import numpy as np

from mvseg_cli.geometry.camera import pixel_maps
from mvseg_cli.geometry.overlap import region_overlaps
from mvseg_cli.geometry.projection import pair_constants, project_with_ids, with_ids
from mvseg_cli.geometry.regions import find_regions
from mvseg_cli.labels.layers import REGIONS
from mvseg_cli.settings.data import PrecomputeSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.pairs import depth_tolerance, find_pairs, paired_views, stored_pair_settings, suggest_band
from mvseg_cli.stages.scenes import VIEW_CACHE, fill, for_each, posed_scenes
from mvseg_cli.store.outline import save_outline
from mvseg_cli.store.pairs import ShardRow, Shards
from mvseg_cli.store.records import PAIRS, SHARDS, VIEWS, LayerRecord, ShardsRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer, Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

_BYTES_PER_CELL = 0.8


@takes(PrecomputeSettings)
def precompute(workspace: Workspace, settings: PrecomputeSettings) -> list[Scene]:
    """Write regions and shards."""
    scenes = posed_scenes(workspace, settings.scenes)
    return for_each(workspace, scenes, partial(_precompute_scene, workspace, settings))


def ensure_shards(workspace: Workspace, scene: Scene) -> Scene:
    """Build what is missing or stale, with the settings last used. Up-to-date scenes are only read."""

    def lacks_files(name: str) -> bool:
        return scene.contents[name].files(scene.folder).lacks_files()

    if not scene.has(SHARDS) or any(map(lacks_files, (PAIRS, REGIONS, SHARDS))):
        say(f"{scene.name}: its shards are {scene.state(SHARDS).replace('current', 'incomplete')}; building them.")
        stored = next((scene.contents[name].settings for name in (SHARDS, REGIONS) if name in scene.contents), {})
        _precompute_scene(workspace, PrecomputeSettings.parse(stored, scene.manifest_file.path), scene)
    return scene


def _precompute_scene(workspace: Workspace, settings: PrecomputeSettings, scene: Scene) -> Scene:
    with scene.locked():
        pair_settings = stored_pair_settings(scene)
        if not find_pairs(workspace, scene, pair_settings).selected:
            raise MvsegError(f"{scene.name} has no selected pairs. {suggest_band(scene)}")
        _write_regions(workspace, scene, settings, paired_views(scene, pair_settings))
        _write_shards(workspace, scene, settings)
        save_outline(scene)
    return scene


def _write_regions(workspace: Workspace, scene: Scene, settings: PrecomputeSettings, wanted: np.ndarray) -> None:
    """Only for the views that can be paired, so that a video costs what its keyframes do."""
    inputs, old = scene.fingerprints(VIEWS), scene.contents.get(REGIONS)
    identity = settings.identity(old.settings if old and old.settings else None)
    segmenting = {name: value for name, value in identity.items() if name != "stride"}
    record = LayerRecord(
        name=REGIONS,
        subject="regions",
        fingerprint=fingerprint(inputs, segmenting, wanted),
        rows=len(scene),
        command=settings.words(scenes=scene.name),
        settings=identity,
        inputs=inputs,
    )
    files, layer = scene.begin(record), record.files(scene.folder)
    is_wanted = np.isin(np.arange(len(scene)), wanted)

    def task(file: int) -> partial[None]:
        return partial(_segment_file, scene.views, layer, file, is_wanted[layer.rows(file)], settings)

    fill(workspace, layer, files, task, f"{scene.name}: regions")
    scene.finish(record)


def _write_shards(workspace: Workspace, scene: Scene, settings: PrecomputeSettings) -> None:
    table, inputs = scene.pairs(), scene.fingerprints(PAIRS, REGIONS)
    a, b = table.a[table.selected], table.b[table.selected]
    record = ShardsRecord(
        fingerprint=fingerprint(inputs, settings.stride),
        rows=len(a),
        command=settings.words(scenes=scene.name),
        settings=settings.stored(),
        inputs=inputs,
    )
    files, shards = scene.begin(record), record.files(scene.folder)
    count, pixels = sum(len(shards.rows(file)) for file in files), scene.size[0] * scene.size[1]
    workspace.announce_space(f"{scene.name}: {count:,} pairs", count * pixels / settings.stride**2 * _BYTES_PER_CELL)
    poses, intrinsics, tolerance = scene.cameras.world_from_camera, scene.cameras.intrinsics, depth_tolerance(scene)
    source = scene.views, scene.layer(REGIONS), pixels

    def task(file: int) -> partial[None]:
        own_a, own_b = a[shards.rows(file)], b[shards.rows(file)]
        maps = pixel_maps(intrinsics[own_a], poses[own_a], intrinsics[own_b], poses[own_b])
        constants = pair_constants(scene.size[::-1], maps, tolerance)
        return partial(_write_shard, *source, shards, file, own_a, own_b, constants, settings.stride)

    fill(workspace, shards, files, task, f"{scene.name}: shards", "pair")
    scene.finish(record)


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
    constants: np.ndarray,
    stride: int,
) -> None:
    def load(view: int) -> tuple[np.ndarray, np.ndarray]:
        return VIEW_CACHE.get((regions, view), lambda: (views.depth(view), regions.require(view)), 4 * pixels)

    @lru_cache(maxsize=1)
    def as_target(view: int) -> np.ndarray:
        """Pairs are sorted by a, so one is enough."""
        return with_ids(*load(view))

    def row(view_a: int, view_b: int, own_constants: np.ndarray) -> ShardRow:
        depth_b, regions_b = load(view_b)
        cells, warped = project_with_ids(as_target(view_a), depth_b, own_constants, stride)
        return ShardRow(view_a, view_b, cells, region_overlaps(warped, regions_b))

    shards.write(file, map(row, a.tolist(), b.tolist(), constants), stride)
