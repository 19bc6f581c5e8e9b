"""All that it takes to build a network again. A checkpoint stores it, and reading it needs no torch."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

DecoderName = Literal["guided", "deeplab", "pyramid"]
# The pixels that a patch covers. Fewer would only enlarge blur, and more would alias, so the photo shrinks instead.
_LEAST_PATCH, _MOST_PATCH = 8, 20
# A panorama's long side is held to this many times the short side that the model expects.
_LONGEST_ASPECT = 4


def working_scale(size: tuple[int, int], patches: int) -> tuple[int, int]:
    """To see such photos in so many patches: their shorter side, and the even number of pixels that a patch covers."""
    patch = 2 * round((size[0] * size[1] / patches) ** 0.5 / 2)
    if patch > _MOST_PATCH:
        return round(min(size) * _MOST_PATCH / patch), _MOST_PATCH
    return min(size), max(patch, _LEAST_PATCH)


def scaled_size(size: tuple[int, int], short_side: tuple[int, int]) -> tuple[int, int]:
    """With the shorter side brought into that range."""
    shortest, longest = short_side
    scale = min(min(max(min(size), shortest), longest) / min(size), _LONGEST_ASPECT * longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def patch_grid(length: int, patch: int) -> int:
    """How many patches lie along a side."""
    return (length + patch - 1) // patch


class EncoderSpec(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    # A timm model. The pattern keeps out the prefixes with which timm fetches or reads other files.
    name: Annotated[str, Field(pattern=r"^[\w.]+$")]
    # The normalisation that its weights expect, of RGB from 0 to 1.
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # The stride that it is dilated to, where it can be.
    stride: int | None = None
    # Images are stretched to sides that are multiples of this, such as a transformer's patch.
    multiple: int = 1
    # For a model that takes one size only: that width and height. Images are cut into such tiles.
    tile: tuple[int, int] | None = None
    # Whether timm fits its position embedding to each image.
    resamples_positions: bool = False
    # The two blocks to read, in a model whose blocks all have one resolution.
    blocks: tuple[int, int] | None = None
    is_transformer: bool = False


class ModelSpec(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    encoder: EncoderSpec
    frozen_encoder: bool = False
    decoder: DecoderName
    channels: int
    # For the guided decoder: the pixels of a photo that one of the encoder's patches covers.
    patch: int | None = None
    # With no classes, the network has no head and gives features.
    classes: int = 0
