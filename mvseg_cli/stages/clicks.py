"""What a scene's clicks label in each view. The page and `propagate` both show this."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.geometry.clicked import Clicked
from mvseg_cli.geometry.completion import FROM_CLICKS, FROM_MASKS, Guess, name_segments
from mvseg_cli.geometry.pieces import Pieces, Pin, cell_under, cut, fitted
from mvseg_cli.geometry.surface import Surface
from mvseg_cli.labels.spaces import ID_COUNT, name_key
from mvseg_cli.stages.given import GivenLabels, place_of
from mvseg_cli.stages.mask_layer import MaskLayer
from mvseg_cli.stages.pairs import depth_tolerance
from mvseg_cli.stages.spreading import Voters
from mvseg_cli.store.annotations import Click
from mvseg_cli.store.views import Cameras
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.images import resize_nearest

# Only what was given has the confidence 255.
GIVEN_CONFIDENCE = 255
_GUESSED = np.float32((GIVEN_CONFIDENCE - 1) / 255)
_RECENT = Cache(32)


@dataclass(frozen=True)
class Placed:
    """A click in a view of the scene as it is now."""

    click: Click
    view: int
    pin: Pin
    # Both are -1 where it labels only its spot.
    cell: int
    segment: int


def place_clicks(layer: MaskLayer, cameras: Cameras, surface: Surface, known: dict[object, int]) -> list[Placed]:
    """In their order. `known` keeps the cells that were looked up, for later calls with the same surface."""
    scene, placed = layer.scene, []
    views, framing, ids = scene.views, scene.views_record.framing, layer.space().ids_by_name()
    for view, clicks in scene.clicks(layer.subject).items():
        depth = None
        for click in clicks:
            if (place := place_of(click, framing)) is None:
                continue
            if (view, place) not in known:
                depth = views.depth(view) if depth is None else depth
                known[view, place] = cell_under(surface, depth, cameras[view], *place)
            pin, cell = Pin(*place, ids[name_key(click.name)]), -1 if click.is_local else known[view, place]
            placed.append(Placed(click, view, pin, cell, -1 if cell < 0 else int(surface.segments[cell])))
    return sorted(placed, key=lambda own: own.click.number)


@dataclass(frozen=True)
class ClickSpreader:
    """A pixel takes its view's masks, else a click, else the source's label, else a vote, else the guess."""

    given: GivenLabels
    voters: Voters
    surface: Surface
    clicks: list[Placed]
    clicked: Clicked
    # The guess.
    segments: Guess
    # Where every view has labels, clicks only correct them.
    is_guessing: bool

    @classmethod
    def of(
        cls,
        layer: MaskLayer,
        cameras: Cameras,
        surface: Surface,
        sources: np.ndarray,
        known: dict[object, int] | None = None,
    ) -> "ClickSpreader":
        """With no guess yet. `sources` are the training views whose masks and source's labels may be read."""
        scene, given = layer.scene, layer.given()
        clicks = place_clicks(layer, cameras, surface, {} if known is None else known)
        clicked = Clicked(surface, [own.cell for own in clicks], [own.pin.class_id for own in clicks])
        from_source = np.flatnonzero(given.source.present()) if given.source else sources[:0]
        is_guessing = not np.isin(scene.split("train"), np.intersect1d(sources, from_source)).all()
        voting = {view: cameras[view] for view in sources[cameras.has_pose[sources]].tolist() if is_guessing}
        voters = Voters(given.views, given, voting, depth_tolerance(scene))
        nothing = Guess(np.zeros_like(clicked.ids), np.zeros(len(clicked.ids), np.float32))
        return cls(given, voters, surface, clicks, clicked, nothing, is_guessing)

    def guess(self, described: np.ndarray) -> Guess:
        """For the segments, from those that masks show and those that were clicked."""
        if not self.is_guessing:
            return self.segments
        is_clicked = self.clicked.ids > 0
        shares = sparse.diags_array((~is_clicked).astype(np.float32)) @ self.voters.shares(self.surface)
        regression = FROM_CLICKS if is_clicked.sum() > np.count_nonzero(shares.sum(1)) else FROM_MASKS
        shares += self.clicked.shares(ID_COUNT)
        ids, confidence = name_segments(described, sparse.csr_array(shares), regression)
        # A segment is sure where labels were given on it, and nowhere else.
        is_given = shares.sum(1) > 0
        return Guess(ids, np.where(is_given & (confidence > 0.5), np.float32(1), np.minimum(confidence, _GUESSED)))

    def with_guess(self, segments: Guess) -> "ClickSpreader":
        return replace(self, segments=segments)

    def counting(self, view: int) -> list[Placed]:
        """The view's clicks that no later one has overruled."""
        return [
            click for click, holds in zip(self.clicks, self.clicked.holds, strict=True) if holds and click.view == view
        ]

    def pieces(self, view: int, camera: Camera) -> Pieces:
        views = self.given.views
        key = views, view, self.surface.identity
        return _RECENT.get(key, lambda: cut(self.surface, views.color(view), views.depth(view), camera))

    def __call__(self, view: int, camera: Camera, is_source: bool) -> tuple[np.ndarray, np.ndarray]:
        """The view's ids, and their confidence from 0 to 255."""
        assert self.given.size
        pieces = self.pieces(view, camera)
        by_piece, is_given = fitted(pieces, self.segments, self.clicked, [own.pin for own in self.counting(view)])
        image = resize_nearest(pieces.image, self.given.size)
        guess = Guess((by_piece.ids * self.is_guessing)[image], by_piece.confidence[image])
        if self.voters.cameras and np.isfinite(camera.world_from_camera).all():
            key = view, *map(self.given.version, self.voters.cameras)
            guess = guess.with_votes(_RECENT.get(key, partial(self._votes, view, camera)))
        guess = Guess(guess.ids, np.minimum(guess.confidence, _GUESSED))
        source = self.given.source.image(view) if is_source and self.given.source else None
        drawn = self.given.drawn(view) if is_source else None
        for ids in (source, (by_piece.ids * is_given)[image], drawn):
            guess = guess if ids is None else guess.under(ids)
        return guess.stored()

    def _votes(self, view: int, camera: Camera) -> np.ndarray:
        return self.voters.vote(self.given.views.depth(view), camera)
