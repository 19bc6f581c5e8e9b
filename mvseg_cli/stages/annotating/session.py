"""One scene, open for labelling. Any thread may call it, and other commands may change the scene meanwhile."""

import threading
import uuid
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from mvseg_cli.geometry.completion import Guess
from mvseg_cli.geometry.coverage import neediest_views
from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.labels.layers import Subject
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.stages.annotating import history
from mvseg_cli.stages.annotating.actions import Action, AddClass, Mark, Rename
from mvseg_cli.stages.annotating.classes import adding, offered_classes, renaming
from mvseg_cli.stages.annotating.marks import OnSurface, marking
from mvseg_cli.stages.clicks import GIVEN_CONFIDENCE, ClickSpreader
from mvseg_cli.stages.given import view_size
from mvseg_cli.stages.mask_layer import MaskLayer, chosen_subjects
from mvseg_cli.stages.surface import SceneSurface
from mvseg_cli.store.annotations import Edit
from mvseg_cli.store.records import SPLIT, VIEWS
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError


class Prepared:
    """What stays the same until the views or the split change."""

    def __init__(self, workspace: Workspace, scene: Scene, features: bool) -> None:
        self.has_surface = scene.posed and bool(scene.cameras.usable[scene.split("train")].any())
        self.inputs = _inputs(scene)
        self.cells_of_clicks: dict[object, int] = {}
        if self.has_surface:
            built = SceneSurface(workspace, scene)
            self.cameras, self.surface = scene.cameras, built.surface
            self.surveyed, self.sightings = built.survey()
            self.described = built.described(features)[0]


@dataclass(frozen=True)
class Snapshot:
    """The annotations at one moment."""

    layer: MaskLayer
    prepared: Prepared
    # Of the scene's files, to tell when another program has changed them.
    stamp: object

    @cached_property
    def space(self) -> LabelSpace:
        return offered_classes(self.layer)

    @cached_property
    def version(self) -> str:
        return self.layer.drawn.masks_fingerprint() + self.prepared.inputs

    @cached_property
    def labelled(self) -> np.ndarray:
        """The views that have masks, or labels from the source."""
        given = self.layer.given()
        present = given.source.present() if given.source else np.zeros(len(self.layer.scene), bool)
        return np.union1d(np.flatnonzero(present), list(given.masks)).astype(int)

    @cached_property
    def spreader(self) -> ClickSpreader | None:
        """With no guess."""
        own, sources = self.prepared, np.intersect1d(self.labelled, self.layer.scene.split("train"))
        if not own.has_surface:
            return None
        return ClickSpreader.of(self.layer, own.cameras, own.surface, sources, own.cells_of_clicks)


class Session:
    def __init__(self, workspace: Workspace, name: str, materials: bool | None = None, features: bool = True) -> None:
        """It builds the surface and its features, if they are missing."""
        self._workspace, self.name, self._features = workspace, name, features
        scene = workspace.scene(name)
        if not scene.writable:
            raise MvsegError(f"{scene.folder} is read-only, so labels could not be saved. Copy the workspace.")
        self.subject: Subject = chosen_subjects(scene, materials)[0]
        self._changing, self._guessing = threading.RLock(), threading.Lock()
        self._snapshot: Snapshot | None = None
        self._guess: tuple[Snapshot, Guess] | None = None
        MaskLayer(scene, self.subject).take_over()
        self.now()

    def now(self) -> Snapshot:
        snapshot = self._snapshot
        if snapshot and snapshot.stamp == self._stamp():
            return snapshot
        with self._changing:
            if not (self._snapshot and self._snapshot.stamp == self._stamp()):
                self._snapshot = self._load()
            return self._snapshot

    def act(self, action: Action) -> Edit:
        """The edit is on disk when this returns."""
        with self._changing:
            before, scene = self.now(), self._workspace.scene_slot(self.name)
            with scene.locked():
                if _inputs(scene) != before.prepared.inputs:
                    raise MvsegError("Another command has just changed the views or the split. Do that again.")
                layer = MaskLayer(scene, self.subject)
                if isinstance(action, Mark | AddClass | Rename):
                    edit = self._edit(Snapshot(layer, before.prepared, None), action)
                    history.make(layer.drawn, edit)
                else:
                    edit = history.step(layer.drawn, action)
                scene.save()
                self._snapshot = Snapshot(layer, before.prepared, self._stamp())
            return edit

    def guess(self, wait: bool) -> tuple[Snapshot, Guess | None, bool]:
        """The segments' guess, and whether it follows from all the labels. Without `wait`, it is the last one made."""
        if wait:
            with self._guessing:
                now, last = self.now(), self._guess and self._guess[0]
                if now.spreader and not (last and (last.version, last.prepared) == (now.version, now.prepared)):
                    self._guess = now, now.spreader.guess(now.prepared.described)
        now = self.now()
        if now.spreader is None:
            return now, None, True
        made_from, guess = self._guess or (None, None)
        if not (made_from and guess and made_from.prepared is now.prepared):
            return now, now.spreader.segments, False
        ids = now.space.lookup_from(made_from.space)[guess.ids]
        return now, Guess(ids, guess.confidence), made_from.version == now.version

    def labels(self, view: int, now: Snapshot, guess: Guess | None) -> tuple[np.ndarray, np.ndarray]:
        """The view's ids, and where they were given. A held-out view has only its own."""
        scene = now.layer.scene
        if now.spreader and guess and view in scene.split("train"):
            ids, confidence = now.spreader.with_guess(guess)(view, now.prepared.cameras[view], True)
            return ids, confidence == GIVEN_CONFIDENCE
        own = now.layer.given().image(view)
        own = np.zeros(view_size(scene.views, scene.manifest.size, view)[::-1], np.uint16) if own is None else own
        return own, own > 0

    def next_view(self, held_out: bool, seen: list[int]) -> int:
        """The one that most needs attention, of those not `seen` since the page was opened."""
        now, guess, _ = self.guess(wait=not held_out)
        scene, prepared = now.layer.scene, now.prepared
        among = np.array(scene.held_out(), int) if held_out else scene.split("train")
        if not len(among):
            raise MvsegError("The scene has no such views. `mvseg split --holdout 0.2` holds some out.")
        if now.spreader and guess and not held_out:
            sure = guess.under(now.spreader.clicked.ids).confidence
            surveyed = np.flatnonzero(np.isin(prepared.surveyed, seen))
            order = prepared.surveyed[neediest_views(prepared.sightings, sure, surveyed)]
        else:
            order = _far_from(scene, among, np.intersect1d(among, [*seen, *scene.masks(self.subject)]))
        # Once all have been seen, they come round again.
        return next((int(view) for view in order if view not in seen), next(v for v in [*seen, *order] if v in among))

    def warm_up(self) -> None:
        """Load the kernels and make the first guess, so that no click waits for them."""
        now, guess, _ = self.guess(wait=True)
        if now.spreader:
            view = int(now.prepared.surveyed[0])
            self.labels(view, now, guess)

    def finish(self) -> Scene:
        """Bring the layer of masks up to date, as the next command would."""
        scene = self._workspace.scene(self.name)
        with scene.locked():
            MaskLayer(scene, self.subject).update()
        return scene

    def _edit(self, now: Snapshot, action: Mark | AddClass | Rename) -> Edit:
        edit_id, scene = uuid.uuid4().hex[:12], now.layer.scene
        if isinstance(action, AddClass):
            return adding(now.layer, action, edit_id)
        if isinstance(action, Rename):
            return renaming(now.layer, action, edit_id)
        view, surface = view_of(scene, action.view_id), None
        if now.spreader and view in scene.split("train"):
            surface = OnSurface(now.spreader, now.prepared.cameras[view])
        return marking(now.layer, action, view, surface, edit_id)

    def _load(self) -> Snapshot:
        stamp, scene = self._stamp(), self._workspace.scene(self.name)
        if self._snapshot and self._snapshot.prepared.inputs == _inputs(scene):
            return Snapshot(MaskLayer(scene, self.subject), self._snapshot.prepared, stamp)
        with self._workspace.keeping_files():
            prepared = Prepared(self._workspace, scene, self._features)
        return Snapshot(MaskLayer(scene, self.subject), prepared, stamp)

    def _stamp(self) -> object:
        scene = self._workspace.scene_slot(self.name)
        paths = (own.path for own in (scene.manifest_file, scene.annotations_file))
        return [(own.st_ino, own.st_mtime_ns, own.st_size) for own in (path.stat() for path in paths if path.exists())]


def view_of(scene: Scene, view_id: str) -> int:
    if view_id not in scene.manifest.view_ids:
        raise MvsegError("The scene no longer has this view. Reload the page.")
    return scene.manifest.view_ids.index(view_id)


def _inputs(scene: Scene) -> str:
    return "".join(scene.fingerprints(VIEWS, SPLIT).values())


def _far_from(scene: Scene, among: np.ndarray, done: np.ndarray) -> np.ndarray:
    """The views, from the one least like any that is done."""
    if not len(done):
        return np.roll(among, len(among) // 2)
    points = np.nan_to_num(viewpoints(scene.cameras.world_from_camera)) if scene.posed else scene.views.thumbnails()
    points = points.reshape(len(points), -1).astype(np.float32)
    distances = KDTree(points[done.astype(int)]).query(points[among])[0]
    return among[np.argsort(-distances, kind="stable")]
