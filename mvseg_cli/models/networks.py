"""The networks: our guided decoder, DeepLabV3+, and the DMS paper's pyramid pooling, each on any encoder."""

from typing import ClassVar, Self

import torch
from segmentation_models_pytorch.base.initialization import initialize_decoder, initialize_head
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3PlusDecoder
from torch import Tensor, nn
from torch.nn import functional

from mvseg_cli.models.convolutions import speed_up_convolutions
from mvseg_cli.models.encoders import build_encoder, feature_maps, map_channels, resampled, round_up
from mvseg_cli.models.guided import GUIDE_PIXELS, GuidedDecoder
from mvseg_cli.models.products import enlarged
from mvseg_cli.models.pyramid import PyramidPooling
from mvseg_cli.models.spec import DecoderName, ModelSpec, patch_grid

FEATURE_STRIDE = 4
# What the guided decoder gives for each point when it has no classes.
DESCRIPTION_CHANNELS = 128
# An encoder that cannot be dilated has its last map resampled to this.
_COARSE_STRIDE = 16


class Network(nn.Module):
    """Takes RGB from 0 to 1 at any size. `parts` holds all the weights, under the names that a checkpoint keeps."""

    # The stride that the decoder wants its encoder dilated to.
    STRIDE: ClassVar[int]
    HEAD: ClassVar[str]
    parts: nn.ModuleDict
    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.bf16 = spec, False
        self.register_buffer("mean", torch.tensor(spec.encoder.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.encoder.std).view(3, 1, 1), persistent=False)

    @property
    def encoder(self) -> nn.Module:
        """The timm model."""
        raise NotImplementedError

    @property
    def head(self) -> nn.Module:
        """The last layer, which is for one set of classes."""
        return self.parts.get_submodule(self.HEAD)

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        raise NotImplementedError

    def globally_pooled(self) -> nn.Module:
        return nn.Identity()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # One value per image gives BatchNorm no usable statistics at small batches, so there it stays a plain scale.
        self.globally_pooled().eval()
        if self.spec.frozen_encoder:
            self.encoder.eval()
        return self

    def normalized(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def autocast(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16)

    def encode(self, normalized: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's early map and its last."""
        early, last = feature_maps(self.encoder, self.spec.encoder, normalized)
        if not self.spec.encoder.stride:
            rows, columns = (round_up(side, _COARSE_STRIDE) // _COARSE_STRIDE for side in normalized.shape[2:])
            last = resampled(last, rows, columns)
        return early, last

    def forward(self, images: Tensor) -> Tensor:
        """Logits (images, classes, rows, columns) at the input's size, in the precision of training."""
        with self.autocast(images):
            logits = self.coarse_logits(self.normalized(images))
        return self.upsampled(logits, images.shape[2], images.shape[3])

    def coarse(self, images: Tensor) -> Tensor:
        """Logits at the decoder's stride."""
        with self.autocast(images):
            return self.coarse_logits(self.normalized(images)).float()

    def upsampled(self, logits: Tensor, height: int, width: int) -> Tensor:
        return enlarged(logits, height, width)


class Guided(Network):
    """A photo is resampled so that each of the encoder's patches covers the spec's `patch` pixels of it."""

    STRIDE, HEAD = 16, "guided.classify"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        encoder = build_encoder(spec.encoder)
        decoder = GuidedDecoder(sum(map_channels(encoder)), spec.channels, spec.classes or DESCRIPTION_CHANNELS)
        self.parts = nn.ModuleDict({"encoder": encoder, "guided": decoder})

    @property
    def encoder(self) -> nn.Module:
        return self.parts["encoder"]

    def encode(self, normalized: Tensor) -> tuple[Tensor, Tensor]:
        """Both maps have one cell a patch."""
        spec = self.spec
        assert spec.patch
        rows, columns = (patch_grid(side, spec.patch) for side in normalized.shape[2:])
        own_patch = spec.encoder.multiple if spec.encoder.blocks and not spec.encoder.tile else self.STRIDE
        early, last = feature_maps(
            self.encoder, spec.encoder, resampled(normalized, rows * own_patch, columns * own_patch)
        )
        return resampled(early, rows, columns), resampled(last, rows, columns)

    def decoder_inputs(self, normalized: Tensor) -> tuple[Tensor, Tensor]:
        features = torch.cat(self.encode(normalized), 1)
        rows, columns = features.shape[2:]
        # Halving a larger image averages its pixels, where one step down would skip some.
        larger = resampled(normalized * self.std + self.mean, 2 * GUIDE_PIXELS * rows, 2 * GUIDE_PIXELS * columns)
        return features, functional.avg_pool2d(larger, 2)

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        return self.parts["guided"](*self.decoder_inputs(normalized))


class _FourTimesLarger(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return enlarged(maps, 4 * maps.shape[2], 4 * maps.shape[3], align_corners=True)


class DeepLab(Network):
    """segmentation-models-pytorch's DeepLabV3+, with that library's names for the weights."""

    STRIDE, HEAD = 16, "segmentation_head"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        encoder = build_encoder(spec.encoder)
        early, last = map_channels(encoder)
        decoder = DeepLabV3PlusDecoder(
            encoder_channels=(0, 0, early, last),
            encoder_depth=5,
            out_channels=spec.channels,
            atrous_rates=(12, 24, 36),
            output_stride=16,
            aspp_separable=True,
            aspp_dropout=0.5,
        )
        decoder.up = _FourTimesLarger()
        head = nn.Sequential(nn.Conv2d(spec.channels, spec.classes, 1)) if spec.classes else nn.Sequential()
        initialize_decoder(decoder)
        initialize_head(head)
        self.parts = nn.ModuleDict(
            {"encoder": nn.ModuleDict({"model": encoder}), "decoder": decoder, "segmentation_head": head}
        )

    @property
    def encoder(self) -> nn.Module:
        return self.parts.get_submodule("encoder.model")

    def globally_pooled(self) -> nn.Module:
        return self.parts.get_submodule("decoder.aspp.0.convs.4")

    def features(self, normalized: Tensor) -> Tensor:
        """At stride 4, for the input padded to a multiple of 16."""
        height, width = (round_up(side, self.STRIDE) for side in normalized.shape[2:])
        padding = 0, width - normalized.shape[3], 0, height - normalized.shape[2]
        early, last = self.encode(functional.pad(normalized, padding))
        if not self.spec.encoder.stride:
            early = resampled(early, height // FEATURE_STRIDE, width // FEATURE_STRIDE)
        # The decoder takes the maps of all five stages, and reads the third and the last.
        return self.parts["decoder"]([None, None, early, last])

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        return self.parts["segmentation_head"](self.features(normalized))

    def upsampled(self, logits: Tensor, height: int, width: int) -> Tensor:
        # As the library's own head does it, so that exported weights give the same result there.
        return self.parts.get_submodule("decoder.up")(logits)[..., :height, :width]


class Pyramid(Network):
    STRIDE, HEAD = 8, "head"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        encoder = build_encoder(spec.encoder)
        pyramid = PyramidPooling(map_channels(encoder)[1], spec.channels)
        head = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(spec.channels, spec.classes, 1))
        self.parts = nn.ModuleDict({"encoder": encoder, "pyramid": pyramid, "head": head})

    @property
    def encoder(self) -> nn.Module:
        return self.parts["encoder"]

    def globally_pooled(self) -> nn.Module:
        return self.parts.get_submodule("pyramid.branches.0")

    def coarse_logits(self, normalized: Tensor) -> Tensor:
        return self.parts["head"](self.parts["pyramid"](self.encode(normalized)[1]))


NETWORKS: dict[DecoderName, type[Network]] = {"guided": Guided, "deeplab": DeepLab, "pyramid": Pyramid}


def build_network(spec: ModelSpec) -> Network:
    """With random weights, ready to train."""
    network = NETWORKS[spec.decoder](spec)
    network.encoder.requires_grad_(not spec.frozen_encoder)
    speed_up_convolutions(network)
    return network.train()
