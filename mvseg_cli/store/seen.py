"""The views that a model's weights were trained on, through every run that they came from.

A view counts as seen by its identity, by its pose in a scene that looks the same, or by its picture alone. So another
size, another scene name or an export does not hide it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from scipy.spatial import KDTree

from mvseg_cli.geometry.holdout import nearest_thumbnails, nearest_viewpoints, viewpoints
from mvseg_cli.store.outline import outline
from mvseg_cli.store.records import VIEWS
from mvseg_cli.store.runs import SeenScene, checkpoint_config
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import THUMBNAIL_SHAPE
from mvseg_cli.support.errors import MvsegError, reading

# What a checkpoint's names for these arrays start with.
SEEN = "seen."
_SAME_VIEWPOINT_METRES = 0.002
# Grey levels between thumbnails: of a typical view in two copies of a scene, and of one picture saved twice.
_SAME_SCENE, _SAME_PICTURE = 6.0, 1.5


@dataclass(frozen=True)
class _Rows:
    """One row a view."""

    scene: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    has_pose: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    viewpoints: np.ndarray = field(default_factory=lambda: np.empty((0, 6)))
    thumbnails: np.ndarray = field(default_factory=lambda: np.empty((0, *THUMBNAIL_SHAPE), np.uint8))

    @classmethod
    def of(cls, scene: Scene, index: int) -> "_Rows":
        ids = np.frombuffer(bytes.fromhex("".join(scene.manifest.view_ids)), "<i8")
        points, thumbnails = outline(scene)
        has_pose = np.isfinite(points[:, 0])
        return cls(np.full(len(ids), index, np.int32), ids, has_pose, np.nan_to_num(points), thumbnails)

    @classmethod
    def joined(cls, parts: list["_Rows"]) -> "_Rows":
        return cls(*(np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls)))

    def __getitem__(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Familiarity:
    """What a model knows of one scene."""

    # For each of the scene's views.
    is_seen: np.ndarray
    # Of all the views that it was trained on in this scene's world, whether the scene still has them or not.
    viewpoints: np.ndarray

    @property
    def knows_scene(self) -> bool:
        return bool(self.is_seen.any() or len(self.viewpoints))

    def distances(self, poses: np.ndarray) -> dict[str, float] | None:
        """From each of these views to its nearest training view: the median, and the least."""
        points = viewpoints(poses[np.isfinite(poses[:, 0, 3])])
        if not (len(points) and len(self.viewpoints)):
            return None
        metres, degrees = nearest_viewpoints(points, self.viewpoints)
        least = np.argmin(metres + degrees / 100)
        figures = np.median(metres), np.median(degrees), metres[least], degrees[least]
        return dict(zip(("metres", "degrees", "least_metres", "least_degrees"), map(float, figures), strict=True))


@dataclass(frozen=True)
class Seen:
    scenes: list[SeenScene] = field(default_factory=list)
    _rows: _Rows = field(default_factory=_Rows)

    @classmethod
    def by(cls, checkpoint: Path, workspace_scenes: Iterable[Scene]) -> "Seen":
        """Format 1 kept only view indices, which mean something as long as a scene still has those very views."""
        scenes = checkpoint_config(checkpoint).seen
        with reading(checkpoint, "safetensors", also=(SafetensorError,)), safe_open(checkpoint, "numpy") as file:
            names = [name for name in file.keys() if name.startswith(SEEN)]  # noqa: SIM118
            parts = [_Rows(**{name.removeprefix(SEEN): file.get_tensor(name) for name in names})]
        by_index = {own.views: index for index, own in enumerate(scenes) if own.held_out is not None}
        for scene in workspace_scenes if by_index else ():
            if scene.has(VIEWS) and (index := by_index.pop(scene.views.fingerprint, None)) is not None:
                parts.append(_Rows.of(scene, index)[np.setdiff1d(np.arange(len(scene)), scenes[index].held_out or [])])
                scenes[index] = scenes[index].model_copy(update={"held_out": None})
        return cls(scenes, _Rows.joined(parts))

    @classmethod
    def of_identities(cls, text: str) -> "Seen":
        """From `identities`. With no poses or pictures, it knows a view by its identity alone."""
        ids = np.frombuffer(bytes.fromhex(text), "<i8")
        count = len(ids)
        no_pictures = np.zeros((count, *THUMBNAIL_SHAPE), np.uint8)
        rows = _Rows(np.zeros(count, np.int32), ids, np.zeros(count, bool), np.zeros((count, 6)), no_pictures)
        return cls([SeenScene(views="")], rows)

    def identities(self) -> str:
        """For weights that may be published, as these hashes show nothing of the scene."""
        return self._rows.ids.tobytes().hex()

    def with_training_views(self, scenes: Iterable[Scene]) -> "Seen":
        entries, parts = list(self.scenes), [self._rows]
        index_of = {own.views: index for index, own in enumerate(entries)}
        for scene in scenes:
            index = index_of.setdefault(scene.views.fingerprint, len(entries))
            if index == len(entries):
                entries.append(SeenScene(views=scene.views.fingerprint, world=scene.views_record.world))
            rows = _Rows.of(scene, index)[scene.split("train")]
            parts.append(rows[~np.isin(rows.ids, self._rows.ids[self._rows.scene == index])])
        return replace(self, scenes=entries, _rows=_Rows.joined(parts))

    def arrays(self) -> Mapping[str, np.ndarray]:
        return {SEEN + name: array for name, array in vars(self._rows).items()}

    def require_unseen(self, scene: Scene, what: str) -> Familiarity:
        """Refuse weights that were trained on views which the scene holds out."""
        traced = {own.views for own in self.scenes if own.held_out is None}
        if scene.views.fingerprint not in traced and any(scene.name in own.untraced_names for own in self.scenes):
            raise MvsegError(
                f"{what} was trained on views of {scene.name} that have been replaced since, and its version of mvseg "
                "did not record which. Train again, from pre-training on."
            )
        found = self._familiarity(scene)
        if leaked := np.count_nonzero(found.is_seen[scene.held_out()]):
            raise MvsegError(
                f"{what} was trained on {leaked} views that {scene.name} now holds out, so its scores would mean "
                "nothing. Restore the earlier split, or train again from pre-training on."
            )
        return found

    def _familiarity(self, scene: Scene) -> Familiarity:
        if not len(self._rows.ids):
            return Familiarity(np.zeros(len(scene), bool), np.empty((0, 6)))
        own, seen = _Rows.of(scene, 0), self._rows
        is_seen = np.array([view_id in self._id_set for view_id in own.ids.tolist()])
        at_seen_pose, same_scenes = self._by_pose(own)
        is_seen |= at_seen_pose
        is_seen[scene.held_out()] |= self._by_picture(own, scene.held_out())
        world = scene.views_record.world
        same_scenes += [index for index, other in enumerate(self.scenes) if world and other.world == world]
        recorded = seen.viewpoints[seen.has_pose & np.isin(seen.scene, same_scenes)]
        return Familiarity(is_seen, np.concatenate([own.viewpoints[is_seen & own.has_pose], recorded]))

    @cached_property
    def _id_set(self) -> set[int]:
        return set(self._rows.ids.tolist())

    @cached_property
    def _posed(self) -> tuple[_Rows, KDTree]:
        rows = self._rows[self._rows.has_pose]
        return rows, KDTree(rows.viewpoints)

    def _by_pose(self, own: _Rows) -> tuple[np.ndarray, list[int]]:
        """Unrelated scenes share their grid's poses, so most views at shared poses must also look the same."""
        (seen, tree), posed = self._posed, np.flatnonzero(own.has_pose)
        is_seen, same_scenes = np.zeros(len(own.ids), bool), []
        pairs = KDTree(own.viewpoints[posed]).sparse_distance_matrix(
            tree, _SAME_VIEWPOINT_METRES, output_type="ndarray"
        )
        views, rows = posed[pairs["i"]], pairs["j"]
        for index in np.unique(seen.scene[rows]).tolist():
            in_scene = seen.scene[rows] == index
            sample = np.flatnonzero(in_scene)[:: np.count_nonzero(in_scene) // 500 + 1]
            difference = own.thumbnails[views[sample]].astype(np.float32) - seen.thumbnails[rows[sample]]
            if np.median(np.sqrt(np.square(difference).mean((1, 2, 3)))) <= _SAME_SCENE:
                is_seen[views[in_scene]] = True
                same_scenes.append(index)
        return is_seen, same_scenes

    def _by_picture(self, own: _Rows, views: list[int]) -> np.ndarray:
        """For photos, which have no pose. Seen views that the scene has under their own identities are not these."""
        seen = self._rows
        candidates = ~seen.has_pose if own.has_pose.any() else np.ones(len(seen.ids), bool)
        candidates[candidates] = ~np.isin(seen.ids[candidates], own.ids)
        if not (views and candidates.any()):
            return np.zeros(len(views), bool)
        nearest, next_nearest = nearest_thumbnails(own.thumbnails[views], seen.thumbnails[candidates]).T
        return (nearest <= _SAME_PICTURE) & (2 * nearest <= next_nearest)
