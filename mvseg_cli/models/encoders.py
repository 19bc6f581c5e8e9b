"""Any timm model as an encoder: something that turns normalised images of any size into feature maps.

timm's models differ in which sizes they take and how they give features. `describe_encoder` finds the best way by
trying them, and the spec that it returns builds the same encoder from then on.
"""

from collections.abc import Iterator
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.spec import EncoderSpec
from mvseg_cli.support.errors import MvsegError

# How timm's models refuse an option or a size.
_REFUSALS = AssertionError, AttributeError, IndexError, NotImplementedError, RuntimeError, TypeError, ValueError
_TRANSFORMER_PARTS = "Attention", "LayerNorm", "RmsNorm"


def describe_encoder(name: str, stride: int) -> EncoderSpec:
    """With its own normalisation, and dilated to `stride` if it can be."""
    failure: Exception | None = None
    for spec in _ways_to_use(name, stride):
        try:
            encoder = build_encoder(spec).eval()
            spec = _completed(spec, encoder)
            _probe(build_encoder(spec).eval() if spec.blocks else encoder, spec)
        except _REFUSALS as error:
            failure = error
        else:
            return spec
    raise MvsegError(f"{name} gives no feature maps ({failure}). Choose another --encoder, such as resnet50d.")


def build_encoder(spec: EncoderSpec, pretrained: bool = False) -> nn.Module:
    """The timm model, with timm's own names for its weights."""
    options: dict[str, Any] = {"features_only": True}
    if spec.stride:
        options["output_stride"] = spec.stride
    if spec.resamples_positions:
        options["dynamic_img_size"] = True
    if spec.blocks:
        options["out_indices"] = spec.blocks
    return timm.create_model(spec.name, pretrained=pretrained, **options)


def map_channels(encoder: Any) -> tuple[int, int]:
    """Of the two maps that `feature_maps` gives."""
    return encoder.feature_info.channels()[_early_index(encoder)], encoder.feature_info.channels()[-1]


def feature_maps(encoder: nn.Module, spec: EncoderSpec, normalized: Tensor) -> tuple[Tensor, Tensor]:
    """An early map with detail and the last one, as (images, channels, rows, columns). Both span the whole image."""
    height, width = normalized.shape[2:]
    if spec.tile:
        return _tiled_maps(encoder, spec, normalized)
    if spec.multiple > 1:
        normalized = resampled(normalized, round_up(height, spec.multiple), round_up(width, spec.multiple))
    return _plain_maps(encoder, spec, normalized)


def resampled(maps: Tensor, height: int, width: int) -> Tensor:
    return functional.interpolate(maps, (height, width), mode="bilinear")


def round_up(length: int, multiple: int) -> int:
    return (length + multiple - 1) // multiple * multiple


def _ways_to_use(name: str, stride: int) -> Iterator[EncoderSpec]:
    """From the best to the last resort."""
    try:
        config = timm.get_pretrained_cfg(timm.models.get_deprecated_models().get(name) or name)
    except RuntimeError:  # for a tag that the model lacks
        config = None
    if config is None:
        raise MvsegError(
            f"timm has no model {name!r}. Pass --encoder resnet50d, resnet18 or another of timm.list_models()."
        )
    plain = EncoderSpec(name=name, mean=config.mean, std=config.std)
    tile = config.input_size[2], config.input_size[1]
    yield plain.model_copy(update={"stride": stride})
    yield plain.model_copy(update={"resamples_positions": True})
    if not config.fixed_input_size:
        yield plain
    yield plain.model_copy(update={"tile": tile})


def _completed(spec: EncoderSpec, encoder: Any) -> EncoderSpec:
    """With what only the built model shows."""
    if spec.stride:
        return spec
    parts = {type(module).__name__ for module in encoder.modules()}
    reductions, depth = encoder.feature_info.reduction(), len(encoder.feature_info.info)
    found: dict[str, Any] = {
        "is_transformer": any(kind in part for part in parts for kind in _TRANSFORMER_PARTS),
        "multiple": 1 if spec.tile else max(reductions),
    }
    # A plain transformer keeps one resolution, and timm would give its last three blocks, which are much alike.
    if len(set(reductions)) == 1 and depth > 3:
        found["blocks"] = depth // 2 - 1, depth - 1
    return spec.model_copy(update=found)


@torch.no_grad()
def _probe(encoder: nn.Module, spec: EncoderSpec) -> None:
    """Raises unless images of several shapes give the maps that the spec promises."""
    for height, width in [(32, 48)] if spec.tile else [(32, 32), (80, 112)]:
        maps = feature_maps(encoder, spec, torch.zeros(1, 3, height, width))
        if (maps[0].shape[1], maps[1].shape[1]) != map_channels(encoder):
            raise ValueError("its maps have other channels than it says")
        if spec.stride and [own.shape[2:] for own in maps] != [(height // s, width // s) for s in (4, spec.stride)]:
            raise ValueError("it is not dilated as asked")


def _early_index(encoder: Any) -> int:
    """The last map at stride 4 or finer, or else the first."""
    return max(0, sum(reduction <= 4 for reduction in encoder.feature_info.reduction()[:-1]) - 1)


def _plain_maps(encoder: Any, spec: EncoderSpec, images: Tensor) -> tuple[Tensor, Tensor]:
    given = encoder(images)
    maps = [given[_early_index(encoder)], given[-1]]
    if getattr(encoder, "output_fmt", None) == "NHWC":
        maps = [own.permute(0, 3, 1, 2) for own in maps]
    if spec.is_transformer:
        # timm leaves out the last normalisation, without which a few tokens are many times larger than the rest.
        maps = [functional.layer_norm(own.permute(0, 2, 3, 1), own.shape[1:2]).permute(0, 3, 1, 2) for own in maps]
    return maps[0], maps[1]


def _tiled_maps(encoder: nn.Module, spec: EncoderSpec, images: Tensor) -> tuple[Tensor, Tensor]:
    """Stretching to the model's one size would show it things at another scale in a crop than in a whole photo."""
    assert spec.tile
    (tile_width, tile_height), (height, width) = spec.tile, images.shape[2:]
    down, across = round_up(height, tile_height) // tile_height, round_up(width, tile_width) // tile_width
    padded = functional.pad(images, (0, across * tile_width - width, 0, down * tile_height - height))
    tiles = padded.reshape(-1, 3, down, tile_height, across, tile_width).permute(0, 2, 4, 1, 3, 5)

    def joined(maps: Tensor) -> Tensor:
        channels, rows, columns = maps.shape[1:]
        grid = maps.reshape(-1, down, across, channels, rows, columns).permute(0, 3, 1, 4, 2, 5)
        whole = grid.reshape(-1, channels, down * rows, across * columns)
        # The image's edge lies within a cell, so the padding is cut off at a finer stride.
        fine = resampled(whole, down * tile_height // 4, across * tile_width // 4)
        return fine[..., : round_up(height, 4) // 4, : round_up(width, 4) // 4]

    early, last = _plain_maps(encoder, spec, tiles.reshape(-1, 3, tile_height, tile_width))
    return joined(early), joined(last)
