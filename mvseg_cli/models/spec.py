"""All that it takes to build a network again. A checkpoint stores it, and reading it needs no torch."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

DecoderName = Literal["deeplab", "pyramid"]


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
    # With no classes, the network has no head and gives features.
    classes: int = 0
