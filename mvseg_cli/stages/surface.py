"""The surface stage: fuse a scene's training views into cells and segments, and give the segments features."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.coverage import closest_views, sight
from mvseg_cli.geometry.fusion import Sums, adds_to, cell_size, fused, view_sums
from mvseg_cli.geometry.likeness import describe_segments, pooled_features
from mvseg_cli.geometry.pairing import keyframes
from mvseg_cli.geometry.surface import Grid, Surface
from mvseg_cli.settings.labelling import SurfaceSettings
from mvseg_cli.settings.shared import FOUNDATION
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each, scenes_where
from mvseg_cli.store.records import (
    FEATURES,
    SIGHTINGS,
    SPLIT,
    SURFACE,
    VIEWS,
    FeaturesRecord,
    Record,
    SightingsRecord,
    SurfaceRecord,
)
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Views
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import limits
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

# Neither depends on the number of workers, so neither does the result.
_VIEWS_PER_TASK, _VIEWS_PER_ROUND = 8, 128
_MOST_SURVEYED, _FEATURE_VIEWS = 4000, 160


@takes(SurfaceSettings)
def surface(workspace: Workspace, settings: SurfaceSettings) -> list[Scene]:
    """The commands that read the surface build it themselves."""

    def one(scene: Scene) -> Scene:
        built = SceneSurface(workspace, scene)
        if SIGHTINGS in scene.contents:
            built.survey()
        built.described(settings.features)
        return scene

    need = "a rendered or scanned scene with training views"
    scenes = scenes_where(workspace, settings.scenes, lambda scene: scene.posed and len(scene.split("train")), need)
    return for_each(workspace, scenes, one)


class SceneSurface:
    """A scene's surface, which is built and stored if it is missing. A read-only scene gets it in memory."""

    def __init__(self, workspace: Workspace, scene: Scene) -> None:
        self._workspace, self._scene = workspace, scene
        inputs = scene.fingerprints(VIEWS, SPLIT)
        self.record = SurfaceRecord(
            fingerprint=fingerprint(SURFACE, inputs), command=self._command(False), inputs=inputs
        )
        self._described: dict[bool, tuple[np.ndarray, str | None]] = {}
        if scene.has(SURFACE) and scene.variant(self.record, thorough=True):
            self.surface = self.record.files(scene.folder).read()
            return
        self.surface = fuse(workspace, scene, scene.split("train"))
        self.record.cell_metres = self.surface.grid.cell_metres
        self.record.cells, self.record.segments = len(self.surface.keys), self.surface.segment_count
        self._store(self.record, partial(self.record.files(scene.folder).write, self.surface))

    def described(self, with_features: bool) -> tuple[np.ndarray, str | None]:
        """The rows that segments are compared by, and the fingerprint of the features in them, if there are any."""
        if with_features not in self._described:
            record = self._features_record()
            features = self._features(record) if with_features else None
            used = None if features is None else record.fingerprint
            self._described[with_features] = describe_segments(self.surface, features), used
        return self._described[with_features]

    def sightings(self, views: np.ndarray) -> sparse.csr_array:
        """A row for each view, with each segment's share of it."""
        scene, size = self._scene, max(_VIEWS_PER_TASK, len(views) // 32)
        batches = np.split(views, range(size, len(views), size))
        tasks = [partial(_sight_views, self.surface, scene.views, _cameras(scene, batch)) for batch in batches]
        rows = self._workspace.workers.run(tasks, f"{scene.name}: surveying", list(map(len, batches)))
        return sparse.vstack(rows, "csr")

    def survey(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The distinct training views, and their sightings."""
        scene, inputs = self._scene, {SURFACE: self.record.fingerprint}
        own = fingerprint(SIGHTINGS, inputs, self.surface.segments)
        record = SightingsRecord(fingerprint=own, command=self._command(False), inputs=inputs)
        if scene.has(SIGHTINGS) and scene.variant(record, thorough=True):
            return record.files(scene.folder).read(self.surface.segment_count)
        views = distinct_views(scene, scene.split("train"))
        sightings = self.sightings(views)
        self._store(record, partial(record.files(scene.folder).write, views, sightings))
        return views, sightings

    def _store(self, record: Record, write: Callable[[], None]) -> None:
        if self._scene.writable:
            with self._scene.locked():
                self._scene.begin(record)
                write()
                self._scene.finish(record)

    def _command(self, features: bool) -> list[str]:
        return SurfaceSettings(features=features).words(scenes=self._scene.name)

    def _features_record(self) -> FeaturesRecord:
        inputs = {SURFACE: self.record.fingerprint}
        # Another processor may round a rebuilt surface into other segments.
        own = fingerprint(inputs, FOUNDATION, self.surface.segments)
        return FeaturesRecord(fingerprint=own, command=self._command(True), inputs=inputs, encoder=FOUNDATION)

    def _features(self, record: FeaturesRecord) -> np.ndarray | None:
        scene = self._scene
        if scene.has(FEATURES) and scene.variant(record, thorough=True):
            return record.files(scene.folder).read()
        features = self._average_features()
        if features is not None:
            self._store(record, partial(record.files(scene.folder).write, features))
        return features

    def _average_features(self) -> np.ndarray | None:
        from mvseg_cli.models.features import FeatureExtractor
        from mvseg_cli.models.weights import NoWeights

        scene = self._scene
        try:
            extract = FeatureExtractor()
        except NoWeights:
            say(
                f"{scene.name}: cannot download {FOUNDATION}, so surfaces are compared by colour and shape alone, "
                "which is less accurate. --no-features asks for that."
            )
            return None
        views, sightings = self.survey()
        views = np.sort(views[closest_views(sightings, _FEATURE_VIEWS)])
        step, pixels = max(1, min(scene.size) // 128), np.zeros(self.surface.segment_count)
        sums = None
        with progress(f"{scene.name}: features", len(views), "view") as bar:
            for view in views:
                segments = self.surface.segments_at(scene.cameras[view].lift(scene.views.depth(view), step))
                found, own_pixels, own_sums = pooled_features(segments, extract(scene.views.color(view)))
                sums = np.zeros((len(pixels), own_sums.shape[1]), np.float32) if sums is None else sums
                sums[found] += own_sums
                pixels[found] += own_pixels
                bar.update()
        return (sums / np.maximum(pixels, 1)[:, None]).astype(np.float16)


def distinct_views(scene: Scene, among: np.ndarray) -> np.ndarray:
    """The keyframes of those that have a pose and depth; an even share of them, where there are very many."""
    views = _keyframes(scene, among)
    return np.sort(np.random.default_rng(0).permutation(views)[:_MOST_SURVEYED])


def fuse(workspace: Workspace, scene: Scene, among: np.ndarray) -> Surface:
    # In a shuffled order the first rounds see most of the scene, and many later views can be passed over.
    views = np.random.default_rng(0).permutation(_keyframes(scene, among))
    cameras, sums = scene.cameras, Sums.empty()
    grid = Grid(cameras.positions[views[0]], cell_size((scene.views.depth(v), cameras[v]) for v in views[:16]))
    with progress(f"{scene.name}: fusing", len(views), "view") as bar:
        for part in np.split(views, range(_VIEWS_PER_ROUND, len(views), _VIEWS_PER_ROUND)):
            new = [view for view in part.tolist() if adds_to(sums, scene.views.depth(view), cameras[view], grid)]
            batches = [new[start : start + _VIEWS_PER_TASK] for start in range(0, len(new), _VIEWS_PER_TASK)]
            tasks = [partial(_sum_views, scene.views, _cameras(scene, batch), grid) for batch in batches]
            sums = Sums.joined([sums, *workspace.workers.run(tasks, None)])
            cure = "Import it again with --max-depth, or in parts."
            limits.require_at_most(len(sums.keys), limits.SURFACE_CELLS, "or more surface cells", scene.name, cure)
            bar.update(len(part))
    if not len(sums.keys):
        raise MvsegError(f"{scene.name} shows no surface: no pixel with depth has neighbours with depth. Check it.")
    return fused(sums, grid)


def _keyframes(scene: Scene, among: np.ndarray) -> np.ndarray:
    among = among[scene.cameras.usable[among]]
    if not len(among):
        raise MvsegError(f"{scene.name} has no such view with a pose and depth. Check its split with `mvseg split`.")
    return among[keyframes(scene.cameras.world_from_camera[among])]


def _cameras(scene: Scene, views: Sequence[int] | np.ndarray) -> dict[int, Camera]:
    return {int(view): scene.cameras[view] for view in views}


def _sum_views(views: Views, cameras: dict[int, Camera], grid: Grid) -> Sums:
    return Sums.joined(view_sums(views.color(view), views.depth(view), own, grid) for view, own in cameras.items())


def _sight_views(surface: Surface, views: Views, cameras: dict[int, Camera]) -> sparse.csr_array:
    return sparse.vstack([sight(surface, views.depth(view), camera) for view, camera in cameras.items()], "csr")
