"""Which labelled view each sample comes from, and which class it should show."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar, get_args

import numpy as np
from scipy import sparse
from torch import Tensor

from mvseg_cli.settings.training import FinetuneSettings
from mvseg_cli.store.views import Layer, PropagatedLayer, Views
from mvseg_cli.training.samples.kept import decoded_if_small

IGNORED = -1
# Half way through a run, given labels take over this much of the derived ones' share. Derived labels teach what things
# look like from all sides, and the given ones then have the last word on their borders.
_LATE_RISE = 0.7
# A target is an index into the head. Its upper bits hold the doubt about it, from 0 to 255, so one image carries both.
_DOUBT_SHIFT = 20
MOST_TARGETS = 1 << _DOUBT_SHIFT
# Labels are given by a person or the scene's source, derived by a program, or those of a large public data set.
Origin = Literal["given", "derived", "public"]
_Targets = TypeVar("_Targets", np.ndarray, Tensor)


def classes_of(targets: _Targets) -> _Targets:
    return targets - (doubts_of(targets) << _DOUBT_SHIFT)


def doubts_of(targets: _Targets) -> _Targets:
    return targets.clip(0) >> _DOUBT_SHIFT


class TargetViews(Protocol):
    """Some views of a scene, with a target for each pixel."""

    @property
    def views(self) -> Views: ...

    @property
    def indices(self) -> np.ndarray: ...

    @property
    def origin(self) -> Origin: ...

    def targets(self, view: int) -> np.ndarray: ...

    def class_pixels(self, classes: int) -> sparse.csr_array:
        """A row for each of `indices`, and a column for each target."""


@dataclass(frozen=True)
class LabelledViews:
    views: Views
    layer: Layer
    indices: np.ndarray
    # The head's index for each stored id, or IGNORED.
    lookup: np.ndarray
    origin: Origin = "given"

    @property
    def has_doubts(self) -> bool:
        return self.origin == "derived" or isinstance(self.layer, PropagatedLayer)

    def targets(self, view: int) -> np.ndarray:
        targets = self.lookup.astype(np.int32)[self.layer.require(view)]
        if not isinstance(self.layer, PropagatedLayer):
            return targets
        doubts = (255 - self.layer.confidence(view)).astype(np.int32)
        if self.origin == "given":
            # The user has seen these guesses and let them stand. The least doubt still tells them from what was given.
            doubts = np.minimum(doubts, 1)
        return np.where(targets >= 0, targets + (doubts << _DOUBT_SHIFT), IGNORED)

    def class_pixels(self, classes: int) -> sparse.csr_array:
        view, class_id, count = self.layer.counts().T
        useful = np.isin(view, self.indices) & (self.lookup[class_id] >= 0)
        where = np.searchsorted(self.indices, view[useful]), self.lookup[class_id[useful]]
        return sparse.csr_array((count[useful].astype(float), where), (len(self.indices), classes))


def image_sizes(sources: Sequence[TargetViews]) -> list[tuple[int, int]]:
    """Of a sample of the images."""
    sampled = [(own.views, view) for own in sources for view in own.indices[:: len(own.indices) // 16 + 1]]
    return [views.color(view).shape[1::-1] for views, view in sampled]


class Pool:
    """Pictures with some pixels of each class. At `balance` 1 classes are drawn alike, and at 0 by their pixels."""

    def __init__(self, pixels: sparse.csr_array, balance: float) -> None:
        totals = pixels.sum(0)
        chances = np.where(totals > 0, np.maximum(totals, 1) ** (1 - balance), 0)
        self.size = pixels.shape[0]
        self._classes = np.cumsum(chances / chances.sum())
        # The root lets far views of a thing count beside near ones.
        self._pictures = sparse.csc_array(pixels).sqrt()

    def draw(self, generator: np.random.Generator) -> tuple[int, int]:
        """A picture, and a class in it."""
        class_index = _drawn(self._classes, generator)
        own = slice(*self._pictures.indptr[class_index : class_index + 2])
        return int(self._pictures.indices[own][_drawn(np.cumsum(self._pictures.data[own]), generator)]), class_index

    def spread(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """So many pictures, with none again before all have come. Those that `draw` favours tend to come first."""
        chances = self._pictures @ (np.diff(self._classes, prepend=0) / np.maximum(self._pictures.sum(0), 1))
        return np.resize(np.argsort(generator.exponential(size=self.size) / np.maximum(chances, 1e-12)), count)


def _drawn(cumulative: np.ndarray, generator: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative, generator.random() * cumulative[-1], "right"))


class ViewGroup:
    """The views of several sources, numbered through."""

    def __init__(self, sources: Sequence[TargetViews], classes: int, balance: float) -> None:
        self._sources = sources
        self._starts = np.cumsum([0, *(len(source.indices) for source in sources)])
        self.pool = Pool(sparse.vstack([source.class_pixels(classes) for source in sources], "csr"), balance)
        self._decoded: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def picture(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """A view's photo and targets."""
        if self._decoded:
            return self._decoded[index]
        which = int(np.searchsorted(self._starts, index, "right")) - 1
        source = self._sources[which]
        view = int(source.indices[index - self._starts[which]])
        return source.views.color(view), source.targets(view).astype(np.int32, copy=False)

    def keep_decoded(self) -> None:
        self._decoded = decoded_if_small(self.picture, range(len(self)))

    def in_turn(self, seed: int, turn: int) -> int:
        """Each view once an epoch."""
        epoch, position = divmod(turn, len(self))
        return int(_epoch_order(seed, epoch, len(self))[position])


@functools.lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Mixture:
    """Keeps a share of the samples for given labels, so that many others cannot drown them."""

    def __init__(
        self, sources: Sequence[TargetViews], classes: int, settings: FinetuneSettings, given_share: float = 0
    ) -> None:
        parts = [[own for own in sources if own.origin == origin] for origin in get_args(Origin)]
        parts = list(filter(None, parts)) if given_share and parts[0] else [list(sources)]
        self.classes = classes
        self.has_doubts = any(isinstance(own, LabelledViews) and own.has_doubts for own in sources)
        self.groups = [ViewGroup(part, classes, settings.balance) for part in parts]
        self.share = max(given_share, len(self.groups[0]) / sum(map(len, self.groups)))
        self._rise, self._half_way = _LATE_RISE * (1 - self.share), (settings.steps or 0) // 2 * settings.batch_size

    def turn(self, sample: int) -> tuple[int, int]:
        """The group that a sample comes from, and how many came from that group before it."""
        given = self._given_before(sample)
        if self._given_before(sample + 1) > given:
            return 0, given
        turn, other = divmod(sample - given, len(self.groups) - 1)
        return 1 + other, turn

    def _given_before(self, sample: int) -> int:
        return math.ceil(round(sample * self.share + max(0, sample - self._half_way) * self._rise, 6))


def pixel_of(target: np.ndarray, class_index: int, generator: np.random.Generator) -> np.ndarray | None:
    """The x and y of a random pixel of the class, if there is one."""
    pixels = np.flatnonzero((target >= 0) & (target & (MOST_TARGETS - 1) == class_index))
    return np.array(divmod(int(generator.choice(pixels)), target.shape[1])[::-1]) if len(pixels) else None
