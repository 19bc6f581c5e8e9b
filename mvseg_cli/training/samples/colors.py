"""Changes of colour. They are drawn on the host, and applied on the device without waiting for it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

_NOISE_SIGMA = 3 / 255
_ADJUSTMENTS = (
    functional.adjust_brightness,
    functional.adjust_contrast,
    functional.adjust_saturation,
    functional.adjust_hue,
)


@dataclass(frozen=True)
class ColorChange:
    # Indices into _ADJUSTMENTS with their factors, in the order of use.
    jitter: tuple[tuple[int, float], ...] = ()
    blur_sigma: float | None = None
    noise_seed: int | None = None

    @classmethod
    def draw(
        cls, generator: np.random.Generator, strength: float, jitter_chance: float, blur_or_noise: float = 0
    ) -> "ColorChange":
        factors = [*generator.uniform(1 - strength, 1 + strength, 3), generator.uniform(-strength, strength) / 4]
        jitter = tuple((int(i), float(factors[i])) for i in generator.permutation(4))
        jitter = jitter if generator.random() < jitter_chance and strength else ()
        if generator.random() >= blur_or_noise:
            return cls(jitter)
        if generator.random() < 0.5:
            return cls(jitter, blur_sigma=generator.uniform(0.1, 2.0))
        return cls(jitter, noise_seed=int(generator.integers(2**31)))

    def __call__(self, image: Tensor) -> Tensor:
        for index, factor in self.jitter:
            image = _ADJUSTMENTS[index](image, factor)
        if self.blur_sigma is not None:
            image = functional.gaussian_blur(image, [3, 3], [self.blur_sigma] * 2)
        if self.noise_seed is not None:
            generator = torch.Generator(image.device).manual_seed(self.noise_seed)
            image = (image + _NOISE_SIGMA * torch.randn(image.shape, generator=generator, device=image.device)).clamp(
                0, 1
            )
        return image


def recolored(images: Tensor, changes: list[ColorChange]) -> Tensor:
    """uint8 (images, rows, columns, 3) as float (images, 3, rows, columns) from 0 to 1."""
    planes = images.permute(0, 3, 1, 2).contiguous() / 255
    return torch.stack([change(image) for image, change in zip(planes, changes, strict=True)])
