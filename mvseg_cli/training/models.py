"""The networks: DeepLabV3+ on any timm encoder, and the DMS paper's dilated encoder with pyramid pooling."""

from typing import Any, Self

import segmentation_models_pytorch as smp
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.small_maps import speed_up_small_maps

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FEATURE_STRIDE = 4


class Backbone(nn.Module):
    """Takes RGB from 0 to 1 at any size. `network` holds all the weights that a checkpoint keeps."""

    network: nn.Module
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.bf16 = False
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)

    @property
    def encoder(self) -> nn.Module:
        """The timm model, with timm's own names for its weights."""
        raise NotImplementedError

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        raise NotImplementedError

    def globally_pooled(self) -> nn.Module:
        raise NotImplementedError

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # One value per image gives BatchNorm no usable statistics at small batches, so there it stays a plain scale.
        self.globally_pooled().eval()
        return self

    def normalized(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def autocast(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16)

    def forward(self, images: Tensor) -> Tensor:
        """Logits (images, classes, rows, columns) at the input's size."""
        with self.autocast(images):
            logits = self.coarse_logits(self.normalized(images))
        return self.upsampled(logits.float(), images.shape[2], images.shape[3])

    def upsampled(self, logits: Tensor, height: int, width: int) -> Tensor:
        return functional.interpolate(logits, (height, width), mode="bilinear")


class DeepLab(Backbone):
    """segmentation-models-pytorch's DeepLabV3+. With no classes it has no head, and gives features."""

    network: smp.DeepLabV3Plus

    def __init__(self, encoder: str, channels: int, classes: int = 0) -> None:
        super().__init__()
        _require_timm_name(encoder)
        self.smp_arguments = {
            "encoder_name": f"tu-{encoder}",
            "encoder_weights": None,
            "decoder_channels": channels,
            "classes": classes or 1,
        }
        try:
            self.network = smp.DeepLabV3Plus(**self.smp_arguments)
            with torch.no_grad():
                self.network.eval()(torch.zeros(1, 3, 64, 64))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise _unsupported(encoder, 16) from error
        if not classes:
            self.network.segmentation_head = nn.Identity()
        speed_up_small_maps(self.network)
        self.train()

    @property
    def encoder(self) -> nn.Module:
        return self.network.encoder.model

    def globally_pooled(self) -> nn.Module:
        return self.network.decoder.aspp[0].convs[-1]

    def features(self, normalized: Tensor) -> Tensor:
        """At stride 4, for the input padded to a multiple of 16."""
        height, width = normalized.shape[2:]
        padded = functional.pad(normalized, (0, (width + 15) // 16 * 16 - width, 0, (height + 15) // 16 * 16 - height))
        return self.network.decoder(self.network.encoder(padded))

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        return self.network.segmentation_head[0](self.features(normalized))

    def upsampled(self, logits: Tensor, height: int, width: int) -> Tensor:
        # As the library's own head does it, so that exported weights give the same result there.
        return functional.interpolate(logits, scale_factor=FEATURE_STRIDE, mode="bilinear", align_corners=True)[
            ..., :height, :width
        ]


def _conv_block(inputs: int, outputs: int, size: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def _bin_averages(bins: int, length: int, like: Tensor) -> Tensor:
    """Adaptive average pooling along one axis as a matrix, which ONNX can express for any length."""
    index, position = torch.arange(bins, device=like.device)[:, None], torch.arange(length, device=like.device)
    inside = (((position + 1) * bins > index * length) & (position * bins < (index + 1) * length)).float()
    return inside / inside.sum(1, keepdim=True)


class PyramidPooling(nn.Module):
    BINS = (1, 2, 3, 6)

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_conv_block(inputs, channels, 1) for _ in self.BINS)
        self.join = _conv_block(inputs + len(self.BINS) * channels, channels, 3)

    def forward(self, features: Tensor) -> Tensor:
        height, width = features.shape[2:]
        levels = [features]
        for bins, branch in zip(self.BINS, self.branches, strict=True):
            if self.training:
                pooled = functional.adaptive_avg_pool2d(features, bins)
            else:
                pooled = _bin_averages(bins, height, features) @ features @ _bin_averages(bins, width, features).T
            levels.append(functional.interpolate(branch(pooled), (height, width), mode="bilinear").to(features.dtype))
        return self.join(torch.cat(levels, 1))


class DilatedPyramid(Backbone):
    network: nn.ModuleDict

    def __init__(self, encoder: str, channels: int, classes: int) -> None:
        super().__init__()
        _require_timm_name(encoder)
        try:
            body: Any = timm.create_model(encoder, features_only=True, output_stride=8)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise _unsupported(encoder, 8) from error
        pyramid = PyramidPooling(body.feature_info.channels()[-1], channels)
        head = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(channels, classes, 1))
        self.network = nn.ModuleDict({"encoder": body, "pyramid": pyramid, "head": head})
        speed_up_small_maps(self.network)
        self.train()

    @property
    def encoder(self) -> nn.Module:
        return self.network["encoder"]

    def globally_pooled(self) -> nn.Module:
        return self.network.get_submodule("pyramid.branches.0")

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        return self.network["head"](self.network["pyramid"](self.encoder(normalized)[-1]))


def build_backbone(recipe: str, encoder: str, channels: int, classes: int) -> Backbone:
    """With random weights."""
    return (DilatedPyramid if recipe == "dms46" else DeepLab)(encoder, channels, classes)


def _require_timm_name(encoder: str) -> None:
    if not timm.is_model(encoder):
        raise MvsegError(
            f"timm has no model {encoder!r}. Pass --encoder resnet50d, resnet18 or another of timm.list_models()."
        )


def _unsupported(encoder: str, stride: int) -> MvsegError:
    return MvsegError(
        f"{encoder} cannot give the decoder its feature maps at stride {stride}. Use a convolutional --encoder, "
        "such as resnet50d."
    )
