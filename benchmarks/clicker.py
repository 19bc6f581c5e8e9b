"""A simulated user of `mvseg annotate`. It knows some views' true labels, and calls what the page calls."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from mvseg_cli.labels.metrics import class_counts, class_ious
from mvseg_cli.labels.spaces import ID_COUNT, LabelSpace
from mvseg_cli.stages.annotating.actions import AddClass, Mark
from mvseg_cli.stages.annotating.session import Session

# Following the page, it moves on after so many clicks in a view, or where no mistake has this share of it.
_CLICKS_A_VIEW, _PLAIN_SHARE = 8, 0.001


@dataclass
class Clicker:
    session: Session
    space: LabelSpace
    truth: dict[int, np.ndarray]
    clicks: int = 0
    seen: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        pixels = sum(np.bincount(ids.ravel(), minlength=ID_COUNT) for ids in self.truth.values())
        # As in the prototype, classes are balanced by the root of their size.
        self._weights = 1 / np.sqrt(np.maximum(pixels, 1))
        self._tried = {view: np.zeros(ids.shape, bool) for view, ids in self.truth.items()}
        # What each view's worst mistake was worth when it was last looked at.
        self._worst = dict.fromkeys(self.truth, np.inf)
        self._in_view = _CLICKS_A_VIEW

    def click_the_worst_surface(self) -> None:
        """The one whose wrong label costs the most over all the views, in the view that shows it largest."""
        now, guess, _ = self.session.guess(wait=True)
        shown = self.space.lookup_from(now.space)[guess.under(now.spreader.clicked.ids).ids]
        worth = self._surfaces
        segment = int((worth.max(1) - worth[np.arange(len(worth)), shown]).argmax())
        view = self._largest_in[segment, worth[segment].argmax()]
        patch = (self._segments(view) == segment) & (self.truth[view] == worth[segment].argmax())
        self.click(view, _innermost(patch))
        worth[segment] = 0

    @cached_property
    def _surfaces(self) -> np.ndarray:
        """By segment and true class, the weighted pixels."""
        shape = self.session.now().prepared.surface.segment_count, max(self.space.classes) + 1
        total, largest, self._largest_in = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
        for view, truth in self.truth.items():
            segments = self._segments(view)
            known = (segments >= 0) & (truth > 0)
            pixels = np.bincount(segments[known] * shape[1] + truth[known], minlength=total.size).reshape(shape)
            self._largest_in[pixels > largest] = view
            total, largest = total + pixels, np.maximum(largest, pixels)
        return total * self._weights[: shape[1]]

    def _segments(self, view: int) -> np.ndarray:
        now = self.session.now()
        points = now.prepared.cameras[view].lift(now.layer.scene.views.depth(view))
        return now.prepared.surface.segments_at(points)

    def click_the_worst_patch(self) -> None:
        """Of any one view. It looks again only at those that could still have the worst mistake."""
        found = {}
        while (view := max(self._worst, key=self._worst.__getitem__)) not in found:
            self._worst[view], _, found[view] = self._mistake(view)
        self.click(view, found[view])

    def click_where_led(self) -> None:
        """It sees only the views that the page leads to."""
        for _ in self.truth:
            if self._in_view >= _CLICKS_A_VIEW:
                view = self.session.next_view(False, self.seen)
                self.seen = [*(other for other in self.seen if other != view), view]
                self._in_view = 0
            _, share, pixel = self._mistake(self.seen[-1], _PLAIN_SHARE)
            self._in_view += 1 if share else _CLICKS_A_VIEW
            if share:
                return self.click(self.seen[-1], pixel)

    def click(self, view: int, pixel: tuple[int, int]) -> None:
        truth, now = self.truth[view], self.session.now()
        name = self.space.classes[int(truth[pixel])]
        if not now.space.ids_of([name])[0]:
            self.session.act(AddClass(name=name))
        place = (pixel[1] + 0.5) / truth.shape[1], (pixel[0] + 0.5) / truth.shape[0]
        self.session.act(Mark(tool="click", view_id=now.layer.scene.manifest.view_ids[view], name=name, points=[place]))
        # A person does not click one spot over and over.
        self._tried[view][max(0, pixel[0] - 3) : pixel[0] + 4, max(0, pixel[1] - 3) : pixel[1] + 4] = True
        self.clicks += 1

    def shown(self, view: int) -> np.ndarray:
        now, guess, _ = self.session.guess(wait=True)
        return self.space.lookup_from(now.space)[self.session.labels(view, now, guess)[0]]

    def miou(self) -> float:
        """Of the page's labels in the known views, with unlabelled pixels counted as wrong."""
        counts = 0
        for view, truth in self.truth.items():
            counts += class_counts(truth[truth > 0], self.shown(view)[truth > 0], ID_COUNT)
        self._worst = dict.fromkeys(self.truth, np.inf)
        return float(class_ious(counts).mean())

    def _mistake(self, view: int, least_share: float = 0) -> tuple[float, float, tuple[int, int]]:
        """The worst patch of wrong pixels: its worth, its share of the view, and its innermost pixel."""
        truth = self.truth[view]
        wrong = np.where((self.shown(view) != truth) & ~self._tried[view], truth, 0)
        # A sliver along an outline is no mistake that a click mends.
        wrong = np.where(ndimage.minimum_filter(wrong, 3) == ndimage.maximum_filter(wrong, 3), wrong, 0)
        patches, count = ndimage.label(wrong)
        sizes, classes = np.bincount(patches.ravel()), np.zeros(count + 1, int)
        classes[patches] = wrong
        worth = sizes * self._weights[classes] * (classes > 0) * (sizes >= least_share * truth.size)
        if not worth.any():
            return 0.0, 0.0, (0, 0)
        worst = int(worth.argmax())
        return float(worth[worst]), sizes[worst] / truth.size, _innermost(patches == worst)


def _innermost(patch: np.ndarray) -> tuple[int, int]:
    depth = ndimage.distance_transform_cdt(np.pad(patch, 1))[1:-1, 1:-1]
    return divmod(int(depth.argmax()), patch.shape[1])
