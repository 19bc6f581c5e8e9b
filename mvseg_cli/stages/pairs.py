"""The pairs stage: score the candidate pairs once, and select a band of IoU."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from mvseg_cli.geometry import pairing, projection
from mvseg_cli.geometry.camera import pixel_maps
from mvseg_cli.geometry.projection import Samples, Tolerance
from mvseg_cli.stages.scenes import VIEW_CACHE, for_each, posed_scenes
from mvseg_cli.store.manifest import Record
from mvseg_cli.store.pairs import Pairs, PairsFile, ScorePieces
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.series import remove_files
from mvseg_cli.store.views import Views
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.settings import NonNegative, Settings, Share, fingerprint

# Views are loaded in blocks of about this many pixels, and tiles of blocks are finished while they are cached.
_BLOCK_PIXELS = 10_000_000
_TILE_BLOCKS = 8


class PairSettings(Settings):
    iou: tuple[Share, Share] = (0.3, 0.7)
    max_distance: NonNegative = 3.0
    max_angle: Annotated[float, Field(ge=0, le=180)] = 90.0
    exact: bool = False
    all_frames: bool = False
    max_per_view: Annotated[int, Field(ge=0)] = 64
    depth_tolerance: tuple[NonNegative, NonNegative] = tuple(Tolerance())  # type: ignore[assignment]

    @model_validator(mode="after")
    def _band_ascends(self) -> Self:
        if self.iou[0] > self.iou[1]:
            raise ValueError(f"The band is inverted. Give the low end first: --iou {self.iou[1]:g} {self.iou[0]:g}")
        return self

    @property
    def tolerance(self) -> Tolerance:
        return Tolerance(*self.depth_tolerance)


def stored_pair_settings(scene: Scene) -> PairSettings:
    return PairSettings.parse(
        scene.contents["pairs"].settings if "pairs" in scene.contents else {}, scene.manifest_path
    )


def pairs(workspace: WorkspaceLike, scenes: SceneNames = None, **options: Any) -> list[Scene]:
    """Find the overlapping pairs of views. `options` are those of `mvseg pairs`."""
    workspace, settings = as_workspace(workspace), PairSettings.parse(options)

    def one(scene: Scene) -> Scene:
        with scene.locked():
            how = find_pairs(workspace, scene, settings)
            _report(scene, settings, how)
        return scene

    return for_each(workspace, posed_scenes(workspace, scenes), one)


def paired_views(scene: Scene, settings: PairSettings) -> np.ndarray:
    usable = np.flatnonzero(scene.cameras.usable)
    if settings.all_frames or not len(usable):
        return usable
    return usable[pairing.keyframes(scene.cameras.world_from_camera[usable])]


def find_pairs(workspace: Workspace, scene: Scene, settings: PairSettings) -> str:
    """Bring the locked scene's pairs.h5 up to date, and say how."""
    scores_id = fingerprint(scene.views.fingerprint, settings.model_dump(exclude={"iou", "max_per_view"}))
    record = Record(
        fingerprint=fingerprint(scores_id, settings),
        rows=1,
        command=["pairs", "--scene", scene.name, *settings.flags()],
        settings=settings.model_dump(mode="json"),
        inputs=scene.fingerprints("views"),
    )
    old = scene.contents.get("pairs")
    file = PairsFile(*scene.files_of("pairs", record))
    if scene.holds("pairs", record, thorough=True):
        how = "unchanged"
    else:
        views = paired_views(scene, settings)
        if not file.faults(thorough=True):
            # A killed run wrote the file and not yet the manifest.
            table, how = file.read(), "reused scores"
        elif old and old.summary["scores"] == scores_id and scene.holds("pairs", old, thorough=True):
            table, how = scene.pairs(), "reused scores"
        else:
            table, how = _score(workspace, scene, settings, views, scores_id), "exact" if settings.exact else "sampled"
        table = replace(
            table, selected=pairing.select_pairs(table.a, table.b, table.iou, settings.iou, settings.max_per_view)
        )
        record.summary = {
            "scores": scores_id,
            "views": len(views),
            "candidates": len(table.a),
            "selected": int(table.selected.sum()),
        }
        file.write(table)
        scene.finish({"pairs": record})
    remove_files(scene.score_pieces(scores_id, 0).folder)
    return how


@dataclass(frozen=True)
class _Block:
    """Views that stand close together."""

    views: Views
    members: np.ndarray
    intrinsics: np.ndarray
    poses: np.ndarray
    shape: tuple[int, int]

    def load(self, sampled: bool) -> tuple[np.ndarray, Samples | None]:
        def read() -> tuple[np.ndarray, Samples | None]:
            depths = np.empty((len(self.members), *self.shape), np.uint16)
            for slot, view in enumerate(self.members):
                depths[slot] = self.views.depth(view)
            return depths, projection.sample_pixels(depths) if sampled else None

        pixels = self.shape[0] * self.shape[1]
        size = len(self.members) * (2 * pixels + 7 * sampled * min(pixels, projection.SAMPLES_PER_VIEW))
        return VIEW_CACHE.get((self.views, "block", sampled, self.members.tobytes()), read, size)


def _score(workspace: Workspace, scene: Scene, settings: PairSettings, views: np.ndarray, scores_id: str) -> Pairs:
    cameras, pixels = scene.cameras, scene.size[0] * scene.size[1]
    found = pairing.candidate_pairs(cameras.world_from_camera[views], settings.max_distance, settings.max_angle)
    iou = np.zeros(len(found.a), np.float32)
    table = Pairs(
        views[found.a].astype(np.int32), views[found.b].astype(np.int32), found.distance, found.angle, iou, iou > 0
    )
    if not len(iou):
        return table

    # Small scenes get small blocks, so that all the workers have something to load.
    block_size = int(np.clip(min(_BLOCK_PIXELS // pixels, len(views) // 4), 2, 256))
    rank = pairing.spatial_ranks(cameras.positions[views]).astype(np.int32)
    members = np.split(views[np.argsort(rank)], range(block_size, len(views), block_size))
    blocks = [
        _Block(scene.views, own, cameras.intrinsics[own], cameras.world_from_camera[own], scene.size[::-1])
        for own in members
    ]
    # IoU is symmetric, so each pair can go under the lower of its two blocks.
    first, slot_first = np.divmod(np.minimum(rank[found.a], rank[found.b]), block_size)
    second, slot_second = np.divmod(np.maximum(rank[found.a], rank[found.b]), block_size)
    tile = (first // _TILE_BLOCKS).astype(np.int64) * len(blocks) + second // _TILE_BLOCKS
    key = (tile * _TILE_BLOCKS + first % _TILE_BLOCKS) * _TILE_BLOCKS + second % _TILE_BLOCKS
    order = np.argsort(key, kind="stable")
    piece_size = int(np.clip(len(order) // 48, 512, 1024 if settings.exact else 16384))
    rows_by_piece = np.split(order, range(piece_size, len(order), piece_size))

    def task(piece: int) -> partial[None]:
        rows = rows_by_piece[piece]
        groups = np.split(rows, np.flatnonzero(np.diff(key[rows])) + 1)
        work = [(blocks[first[g[0]]], blocks[second[g[0]]], slot_first[g], slot_second[g]) for g in groups]
        return partial(_score_piece, pieces, piece, work, settings)

    pieces = scene.score_pieces(fingerprint(scores_id, order, piece_size), len(rows_by_piece))
    missing = list(pieces.faults(thorough=True))
    workspace.workers.run(
        list(map(task, missing)), f"{scene.name}: scoring", [len(rows_by_piece[p]) for p in missing], "pair"
    )
    for piece, rows in enumerate(rows_by_piece):
        iou[rows] = pieces.read(piece)
    return table


def _score_piece(
    pieces: ScorePieces, piece: int, work: list[tuple[_Block, _Block, np.ndarray, np.ndarray]], settings: PairSettings
) -> None:
    def shares(block_a: _Block, block_b: _Block, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (depths_b, samples_b), (depths_a, _) = block_b.load(not settings.exact), block_a.load(not settings.exact)
        maps = pixel_maps(block_a.intrinsics[a], block_a.poses[a], block_b.intrinsics[b], block_b.poses[b])
        if samples_b is None:
            return projection.exact_visible_shares(depths_a, depths_b, a, b, maps, settings.tolerance)
        return projection.visible_shares(depths_a, samples_b, a, b, maps, settings.tolerance)

    iou = [projection.iou_of_shares(shares(one, other, a, b), shares(other, one, b, a)) for one, other, a, b in work]
    pieces.write(piece, np.concatenate(iou).astype(np.float32))


def _report(scene: Scene, settings: PairSettings, how: str) -> None:
    table, usable = scene.pairs(), int(scene.cameras.usable.sum())
    paired, (low, high) = scene.contents["pairs"].summary["views"], settings.iou
    inside, selected = int(pairing.in_band(table.iou, settings.iou).sum()), int(table.selected.sum())
    lines = [
        f"{scene.name}: selected {selected:,} of {len(table.a):,} candidate pairs, "
        f"with IoU from {low:g} to {high:g} ({how})."
    ]
    if usable < len(scene):
        lines.append(f"  Left out {len(scene) - usable:,} views with no pose, or with depth on under 10% of pixels.")
    if paired < usable:
        lines.append(f"  Thinned {usable:,} views to {paired:,} keyframes; --all-frames pairs them all.")
    if selected < inside:
        lines.append(
            f"  {inside:,} are in the band, and each view nominated at most {settings.max_per_view}; "
            "--max-per-view 0 keeps all."
        )
    if not len(table.a):
        say("\n".join(lines))
        raise MvsegError(
            f"{scene.name} has no candidate pairs. Raise --max-distance or --max-angle, or pass --all-frames."
        )
    counts, edges = np.histogram(table.iou, 10, (0, 1))
    for count, edge in zip(counts, edges, strict=False):
        mark = "#" if low - 1e-9 <= edge + 0.05 <= high + 1e-9 else "-"
        lines.append(f"  {edge:.1f}-{edge + 0.1:.1f} {count:>10,} {mark * int(np.ceil(40 * count / counts.max()))}")
    if not inside:
        lines.append(f"  The band is empty. {suggest_band(table.iou)}")
    say("\n".join(lines))


def suggest_band(iou: np.ndarray) -> str:
    if not (iou > 0).any():
        return "No two views overlap: check the poses, or raise --max-distance or --depth-tolerance."
    low, high = np.quantile(iou[iou > 0], [0.5, 0.95], method="nearest").astype(float)
    low, high = np.floor(low * 100) / 100, np.ceil(high * 100) / 100
    return f"Try `mvseg pairs --iou {low:g} {high:g}`, which holds {pairing.in_band(iou, (low, high)).sum():,} pairs."
