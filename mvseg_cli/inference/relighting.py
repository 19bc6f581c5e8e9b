"""A photo as it might look in other light. It shares no code with training's augmentation, which it is to test."""

import numpy as np

_GAMMA = 2.2
_STOPS = -1.5, 0.75
_KELVIN = 3000, 9000
_DAYLIGHT_KELVIN = 6500
# Of red, green and blue, in micrometres; and the constant of Planck's law in micrometres times kelvin.
_WAVELENGTHS, _PLANCK = np.array([0.61, 0.55, 0.465]), 14_388
_ROWS_AT_ONCE = 256


def relit(photo: np.ndarray, seed: int) -> np.ndarray:
    """Under a dimmer or brighter light of another colour, of which a lamp somewhere in sight gives a part."""
    generator, (height, width) = np.random.default_rng(seed), photo.shape[:2]
    exposure, kelvin = 2 ** generator.uniform(*_STOPS), generator.uniform(*_KELVIN)
    tint = np.expm1(_PLANCK / (_WAVELENGTHS * _DAYLIGHT_KELVIN)) / np.expm1(_PLANCK / (_WAVELENGTHS * kelvin))
    x, y, reach, share = generator.uniform([0, 0, 0.25, 0.3], [1, 1, 0.6, 0.8])
    across = np.square(((np.arange(width) + 0.5) / width - x) / reach)
    down = np.square(((np.arange(height) + 0.5) / height - y) / reach)
    result = np.empty_like(photo)
    for start in range(0, height, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        light = exposure * (1 - share + 2 * share / (1 + down[rows, None] + across))
        # Stored values are a power of the light, so they scale by that power of its change.
        gains = light[..., None] ** (1 / _GAMMA) * (tint / tint[1]) ** (1 / _GAMMA)
        result[rows] = np.rint(photo[rows] * gains).clip(0, 255)
    return result
