"""Changes of colour. They are drawn on the host, and applied to a whole batch at once on the device."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_NOISE_SIGMA = 3 / 255
# Powers of two, on stored values: for all channels, for red against blue, and for green against both.
_LEAST_LIGHT, _MOST_LIGHT = (-0.8, -0.25, -0.1), (0.35, 0.45, 0.1)
_CHANNELS_OF_LIGHT = np.array([[1, 1, 0], [1, 0, 1], [1, -1, 0]])
_UNEVENNESS, _LIGHT_GRID = 0.2, (3, 3)


def draw_light(generator: np.random.Generator, chance: float) -> np.ndarray:
    """Gains (3, rows, columns) on a coarse grid: another exposure and white balance, and uneven light."""
    overall = _CHANNELS_OF_LIGHT @ generator.uniform(_LEAST_LIGHT, _MOST_LIGHT)
    powers = overall[:, None, None] + generator.normal(0, _UNEVENNESS, _LIGHT_GRID)
    return np.exp2(powers * (generator.random() < chance), dtype=np.float32)


def draw_jitter(generator: np.random.Generator, strength: float, chance: float) -> np.ndarray:
    """Factors of brightness, contrast and saturation, and a turn of the hue, as in torchvision."""
    change = generator.uniform(-strength, strength, 4) * (generator.random() < chance)
    return ([1, 1, 1, 0] + change * [1, 1, 1, 0.25]).astype(np.float32)


def draw_blur_or_noise(generator: np.random.Generator, chance: float) -> np.ndarray:
    """The weight of each outer tap of a 3x3 Gaussian, and the noise's standard deviation. At most one is not 0."""
    choice = generator.random()
    tap = math.exp(-0.5 / generator.uniform(0.1, 2.0) ** 2)
    blur = tap / (1 + 2 * tap) if choice < chance / 2 else 0
    noise = _NOISE_SIGMA if chance / 2 <= choice < chance else 0
    return np.array([blur, noise], np.float32)


def recolored(
    images: Tensor, jitter: Tensor | None = None, blur_or_noise: Tensor | None = None, light: Tensor | None = None
) -> Tensor:
    """uint8 (images, rows, columns, 3) as float (images, 3, rows, columns) from 0 to 1. Each image has its own row."""
    planes = images.permute(0, 3, 1, 2).contiguous() / 255
    if light is not None:
        gains = functional.interpolate(light, planes.shape[2:], mode="bilinear", align_corners=True)
        planes = (planes * gains).clamp(0, 1)
    if jitter is not None:
        brightness, contrast, saturation, hue = jitter.T[..., None, None, None]
        planes = (planes * brightness).clamp(0, 1)
        planes = torch.lerp(_grey(planes).mean((2, 3), keepdim=True), planes, contrast).clamp(0, 1)
        planes = torch.lerp(_grey(planes), planes, saturation).clamp(0, 1)
        planes = _hue_turned(planes, hue)
    if blur_or_noise is not None:
        tap, sigma = blur_or_noise.T[..., None, None, None]
        planes = (_blurred(planes, tap) + sigma * torch.randn_like(planes)).clamp(0, 1)
    return planes


def _grey(planes: Tensor) -> Tensor:
    red, green, blue = planes.split(1, 1)
    return 0.2989 * red + 0.587 * green + 0.114 * blue


def _hue_turned(planes: Tensor, turn: Tensor) -> Tensor:
    red, green, blue = planes.split(1, 1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    # In sixths of a turn, times the chroma.
    hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = torch.where(value == red, green - blue, hue)
    phases = torch.arange(5, 0, -2, device=planes.device)[:, None, None]
    sixths = (hue / chroma.clamp(min=1e-6) + 6 * turn + phases) % 6
    return value - chroma * sixths.minimum(4 - sixths).clamp(0, 1)


def _blurred(planes: Tensor, tap: Tensor) -> Tensor:
    padded = functional.pad(planes, (1, 1, 1, 1), mode="reflect")
    across = torch.lerp(padded[..., 1:-1], (padded[..., :-2] + padded[..., 2:]) / 2, 2 * tap)
    return torch.lerp(across[:, :, 1:-1], (across[:, :, :-2] + across[:, :, 2:]) / 2, 2 * tap)
