"""Scoring a scene's candidate pairs in bounded memory, in pieces that survive an interruption.

Neighbouring views are loaded together as a block. Pairs are taken in tiles of 8 by 8 blocks, so that a tile's
blocks are still cached when their next pairs come up.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mvseg_cli.geometry import pairing, projection
from mvseg_cli.geometry.camera import pixel_maps
from mvseg_cli.geometry.projection import Samples, Tolerance
from mvseg_cli.settings.data import PairSettings
from mvseg_cli.stages.scenes import VIEW_CACHE
from mvseg_cli.store.pairs import Pairs, ScorePieces
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.fingerprint import fingerprint

_BLOCK_PIXELS = 10_000_000
_TILE_BLOCKS = 8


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


@dataclass(frozen=True)
class _Side:
    """One view of each of some pairs: its block, and its slot in that."""

    block: _Block
    slots: np.ndarray


def score_pairs(
    workspace: Workspace, scene: Scene, settings: PairSettings, views: np.ndarray, groups: np.ndarray, scores_id: str
) -> Pairs:
    """The candidate pairs among `views`, each of which has a group, with their IoU. None is selected yet."""
    poses = scene.cameras.world_from_camera[views]
    found = pairing.candidate_pairs(poses, settings.max_distance, settings.max_angle, groups)
    iou = np.zeros(len(found.a), np.float32)
    if len(iou):
        iou = _score(workspace, scene, settings, views, groups, found, scores_id)
    a, b = views[found.a].astype(np.int32), views[found.b].astype(np.int32)
    return Pairs(a, b, found.distance, found.angle, iou, np.zeros(len(iou), bool))


def _score(
    workspace: Workspace,
    scene: Scene,
    settings: PairSettings,
    views: np.ndarray,
    groups: np.ndarray,
    found: pairing.Candidates,
    scores_id: str,
) -> np.ndarray:
    in_turn = np.lexsort((pairing.spatial_ranks(scene.cameras.positions[views]), groups))
    rank, blocks = np.argsort(in_turn).astype(np.int32), _blocks(scene, views[in_turn])
    block_size = len(blocks[0].members)
    # IoU is symmetric, so each pair can go under the lower of its two blocks.
    lower, lower_slot = np.divmod(np.minimum(rank[found.a], rank[found.b]), block_size)
    upper, upper_slot = np.divmod(np.maximum(rank[found.a], rank[found.b]), block_size)
    turn = _turn_in_tile_order(lower, upper, len(blocks))
    order = np.argsort(turn, kind="stable")

    # Enough pieces to keep the workers busy to the end, each worth a file of its own.
    piece_size = int(np.clip(len(order) // 48, 512, 1024 if settings.exact else 16384))
    rows_by_piece = np.split(order, range(piece_size, len(order), piece_size))
    pieces = ScorePieces.of(scene.folder, fingerprint(scores_id, order, piece_size), len(rows_by_piece))

    def task(piece: int) -> partial[None]:
        rows, work = rows_by_piece[piece], []
        for own in np.split(rows, np.flatnonzero(np.diff(turn[rows])) + 1):
            work.append((_Side(blocks[lower[own[0]]], lower_slot[own]), _Side(blocks[upper[own[0]]], upper_slot[own])))
        return partial(_score_piece, pieces, piece, work, settings)

    missing = list(pieces.faults(thorough=True))
    sizes = [len(rows_by_piece[piece]) for piece in missing]
    workspace.workers.run(list(map(task, missing)), f"{scene.name}: scoring", sizes, "pair")
    iou = np.empty(len(order), np.float32)
    for piece, rows in enumerate(rows_by_piece):
        iou[rows] = pieces.read(piece)
    return iou


def _blocks(scene: Scene, views_in_order: np.ndarray) -> list[_Block]:
    cameras, (width, height) = scene.cameras, scene.size
    # Small scenes get small blocks, so that all the workers have something to load.
    size = int(np.clip(min(_BLOCK_PIXELS // (width * height), len(views_in_order) // 4), 2, 256))
    return [
        _Block(scene.views, own, cameras.intrinsics[own], cameras.world_from_camera[own], (height, width))
        for own in np.split(views_in_order, range(size, len(views_in_order), size))
    ]


def _turn_in_tile_order(lower: np.ndarray, upper: np.ndarray, block_count: int) -> np.ndarray:
    """A number for each pair of blocks, which counts through one tile before the next."""
    tile_row, row = np.divmod(lower, _TILE_BLOCKS)
    tile_column, column = np.divmod(upper, _TILE_BLOCKS)
    shape = block_count, block_count, _TILE_BLOCKS, _TILE_BLOCKS
    return np.ravel_multi_index((tile_row, tile_column, row, column), shape)


def _score_piece(pieces: ScorePieces, piece: int, work: list[tuple[_Side, _Side]], settings: PairSettings) -> None:
    iou = [projection.iou_of_shares(_shares(a, b, settings), _shares(b, a, settings)) for a, b in work]
    pieces.write(piece, np.concatenate(iou).astype(np.float32))


def _shares(a: _Side, b: _Side, settings: PairSettings) -> np.ndarray:
    """The share of each b that its a sees."""
    depths_b, samples_b = b.block.load(sampled=not settings.exact)
    depths_a, _ = a.block.load(sampled=not settings.exact)
    maps = pixel_maps(
        a.block.intrinsics[a.slots], a.block.poses[a.slots], b.block.intrinsics[b.slots], b.block.poses[b.slots]
    )
    tolerance = Tolerance(*settings.depth_tolerance)
    if samples_b is None:
        return projection.exact_visible_shares(depths_a, depths_b, a.slots, b.slots, maps, tolerance)
    return projection.visible_shares(depths_a, samples_b, a.slots, b.slots, maps, tolerance)
