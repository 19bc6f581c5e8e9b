"""Whether a scan's colour lines up with its depth, and if not, the registration under which it does."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import optimize

from mvseg_cli.geometry.camera import pinhole
from mvseg_cli.geometry.color_evidence import COARSE, FINE, Evidence, Frames
from mvseg_cli.geometry.registration import Registration

Part = Literal["intrinsics", "offset", "lag"]

# The search moves: the focal length's logarithm, the centre in x and y, metres in x and y, and frames.
_PARTS: tuple[Part, ...] = ("intrinsics", "intrinsics", "intrinsics", "offset", "offset", "lag")
_STEP_SIZES = np.array([0.03, 0.02, 0.02, 0.02, 0.02, 0.2])
# From half the stated focal length to twice it.
_ZOOM_STEPS = [1.5 * step for step in range(-15, 16)]
_LAGS, _MOST_LAG = 3, 15
_PRIOR_WEIGHT = 0.002
_LEAST_PAIRS, _LEAST_CONTRAST = 4, 8.0
_BEYOND_DOUBT, _UNRELATED = 0.07, 0.8
# Falls in the cost, which is a logarithm. Sound scans gain up to 0.05 from a fit, and an unregistered Kinect 0.75.
_CLEAR_GAIN, _SLIGHT_GAIN, _NO_GAIN = 0.2, 0.05, 0.02
# Over a flat scene, a fit can gain 0.35 by making up for errors in a phone's poses.
_GROSS_GAIN = 0.5


@dataclass(frozen=True)
class ColorVerdict:
    registration: Registration
    # The mean difference in grey levels between matched pixels, as stated and as registered. None if unknown.
    before: float | None = None
    after: float | None = None
    # Whether colour does not go with depth even then.
    unrelated: bool = False
    # Whether other values than those given would clearly do better.
    contradicted: bool = False


def fit_color(frames: Frames, start: Registration, given: Collection[Part] = (), trusted: bool = False) -> ColorVerdict:
    """`start` is the calibration as far as it is known. Its `given` parts are the user's, and are never changed.

    A `trusted` scan comes from a source that registers its colour, so only a gross fault is believed.
    """
    evidence, stated = Evidence(frames), Registration()
    if evidence.pairs < _LEAST_PAIRS or evidence.compare(stated).contrast < _LEAST_CONTRAST:
        return ColorVerdict(start)
    # Somebody may have registered a data set's copy already.
    if not given and evidence.compare(stated).cost < evidence.compare(start).cost:
        start = stated
    best, contradicted = start, False
    if evidence.compare(start).error > _BEYOND_DOUBT:
        fitted = _search(evidence, start, given)
        margin = _SLIGHT_GAIN if start else _GROSS_GAIN if trusted else _CLEAR_GAIN
        if evidence.compare(fitted).beats(evidence.compare(start), margin):
            best = fitted
        if given:
            contradicted = evidence.compare(_search(evidence, start, ())).beats(evidence.compare(best), _CLEAR_GAIN)
    before, after = evidence.compare(stated), evidence.compare(best)
    return ColorVerdict(best, before.grey_levels, after.grey_levels, after.error > _UNRELATED, contradicted)


def _search(evidence: Evidence, start: Registration, given: Collection[Part]) -> Registration:
    """Over a grid of lags and focal lengths, and then downhill from the best."""
    free = np.array([part not in given for part in _PARTS])

    def cost(steps: np.ndarray, lag: int, blur: float) -> float:
        prior = _PRIOR_WEIGHT * float(np.square(steps[1:]).sum())
        return evidence.compare(_changed(start, steps * free, lag), blur).cost + prior

    def best_zoom(lag: int) -> tuple[float, int, float]:
        zooms = _ZOOM_STEPS if free[0] else [0.0]
        return min((cost(np.array([zoom, 0, 0, 0, 0, 0]), lag, COARSE), lag, zoom) for zoom in zooms)

    evidence.read_ahead(range(-_LAGS, _LAGS + 1))
    _, lag, zoom = best = min(map(best_zoom, range(-_LAGS, _LAGS + 1)))
    while _LAGS <= abs(lag) < _MOST_LAG and (further := best_zoom(lag + int(np.sign(lag)))) < best:
        _, lag, zoom = best = further

    steps = np.array([zoom, 0, 0, 0, 0, 0])
    for blur, reach in ((COARSE, 1.0), (FINE, 0.5)):
        options = {"initial_simplex": steps + reach * np.eye(7, 6), "xatol": 0.02, "fatol": 1e-3, "maxfev": 300}
        steps = optimize.minimize(cost, steps, (lag, blur), "Nelder-Mead", options=options).x
    # What the frames do not ask for is left out, so that the result names the fault and nothing else.
    for indices in ([5], [3, 4], [1, 2], [0]):
        without = steps.copy()
        without[indices] = 0
        if cost(without, lag, FINE) < cost(steps, lag, FINE) + _NO_GAIN:
            steps = without
    return _changed(start, steps * free, lag)


def _changed(start: Registration, steps: np.ndarray, lag: int) -> Registration:
    log_zoom, shift_x, shift_y, x, y, fraction = (steps * _STEP_SIZES).round(4).tolist()
    zoom, matrix = math.exp(log_zoom), start.matrix()
    matrix[:2, 3] += x, y
    intrinsics = start.intrinsics(np.eye(3)) @ pinhole(zoom, zoom, shift_x, shift_y)
    return replace(Registration.of(np.eye(3), intrinsics, matrix), lag=lag + min(max(fraction, -0.49), 0.49))
