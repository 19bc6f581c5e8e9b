"""The settings of the three recipes, and the rules for the defaults that depend on the start and the data."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from annotated_types import Ge, Le, MultipleOf

from mvseg_cli.settings.base import read_toml
from mvseg_cli.settings.kinds import Count, File, Folder, NonNegative, Positive, Ratios, SceneNames, Seed, Share
from mvseg_cli.settings.option import options_of, setting
from mvseg_cli.settings.shared import DeviceChoice, LabelChoice, data_root, scene_names

BatchSize = Annotated[int, Ge(1), Le(65536)]
Channels = Annotated[int, Ge(8), Le(4096)]
Crop = Annotated[int, Ge(32), Le(4096), MultipleOf(16)]

# AdamW at a convolutional encoder's rate wipes out what a pretrained transformer knows.
_TRANSFORMER_LR_SHARE = 0.0004
_KEPT_DECODER_LR_SHARE = 0.1
_MOST_OTHERS_SHARE = 0.5
CHANNELS = 256
CAMERA_CHANGES = 0.25
# Of more, each would get too few steps to be learnt by heart, and building their surfaces would take hours.
FEW_SCENES = 32
GUIDED_RATIOS = 0.7, 0.85, 1.0, 1.0, 1.25, 1.6


@dataclass(frozen=True)
class TrainingSettings(DeviceChoice):
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    run: str | None = setting(None, "The run's name.", scope="call", shown="the recipe's name")
    config: File | None = setting(None, "A TOML file of settings. Options win over it.", scope="call")
    overwrite: bool = setting(False, "Replace the run. An unfinished one with these settings continues.", scope="call")
    paper: bool = setting(False, "The paper's ResNet-50, decoder and losses, with no propagation.", scope="manner")
    init: str | None = setting(
        None,
        "Starting weights: a run, a safetensors file, imagenet (timm's weights for the encoder) or random.",
        scope="manner",
        shown="imagenet",
    )
    encoder: str = setting(
        "resnet50d",
        "Any timm model. Starting from a run, the default is that run's.",
        shown="DINOv2-S from timm's weights, else resnet50d",
    )
    freeze_encoder: bool = setting(
        False, "Train the decoder alone.", shown="with the guided decoder, on a CPU or few views"
    )
    decoder: Literal["guided", "deeplab"] = setting(
        "deeplab", "The decoder.", shown="guided on a plain transformer, else deeplab"
    )
    channels: Channels = setting(CHANNELS, "The decoder's width. Where a run's is loaded, the default is its own.")
    steps: Count | None = setting(20_000, "Optimiser steps.")
    batch_size: BatchSize = setting(16, "Crops, or pairs where it learns from those, over all devices together.")
    crop: Crop = setting(384, "The side of a training crop; a multiple of 16. Less on small views, but for dms46.")
    patch: Annotated[int, Ge(2), Le(64)] | None = setting(
        None, "For the guided decoder, the pixels that one patch covers. Fewer is finer and slower.", shown="8 to 20"
    )
    pictures: Count | None = setting(
        None,
        "For that decoder on a frozen encoder, the most augmented pictures to encode and keep in memory.",
        shown="what fits",
    )
    lr: Positive = setting(0.01, "The peak learning rate.")
    encoder_lr_share: NonNegative = setting(
        0.1,
        "The encoder's share of that rate. "
        f"But for dms46, the default is 1 from random weights, and {_TRANSFORMER_LR_SHARE} for a trained transformer.",
    )
    decoder_lr_share: NonNegative = setting(
        1.0,
        "The decoder's share of that rate, but for its last layer.",
        shown=f"1, or {_KEPT_DECODER_LR_SHARE} to keep a pre-training",
    )
    settle: Share = setting(0.4, "The last share of the steps, with BatchNorm's statistics fixed and dropout off.")
    weight_decay: NonNegative = setting(0.01, "The optimiser's weight decay.")
    clip: Positive | None = setting(5.0, "The largest norm of the gradient.")
    seed: Seed = setting(0, "For the weights, the data order and the augmentation.")
    jitter: Share = setting(0.1, "The strength of the colour jitter.")
    flip: Share = setting(0.5, "The chance of a horizontal flip.")
    precision: Literal["auto", "bf16", "float32"] = setting(
        "auto", "auto is bf16 on CUDA and float32 on the CPU. Recent CPUs are faster with bf16."
    )
    checkpoint_seconds: NonNegative = setting(300.0, "The time between checkpoints.", scope="manner")
    compile: bool | None = setting(
        None, "torch.compile the step, which takes a minute or two.", scope="manner", shown="for a long run on one GPU"
    )

    @classmethod
    def parse(cls, options: Mapping[str, Any], file: Path | None = None) -> Self:
        """Options win over the config file."""
        settings = super().parse(options, file)
        if not settings.config or file:
            return settings
        path = Path(settings.config)
        return super().parse(cls.parse(read_toml(path), path).given | settings.given)

    def words(self, **values: Any) -> list[str]:
        """A setting that was given is repeated even at its default, or the rules below would change it."""
        options = options_of(type(self))
        given = {name: value for name, value in self.given.items() if options[name].declared.scope != "call"}
        return super().words(**given | values)

    def for_start(self, random: bool, transformer: bool) -> Self:
        """A trained encoder needs less change than a new decoder."""
        if random:
            return self.with_defaults(encoder_lr_share=1.0)
        return self.with_defaults(encoder_lr_share=_TRANSFORMER_LR_SHARE) if transformer else self

    def for_guided_decoder(self, frozen: bool, patch: int, pictures: int, steps: int) -> Self:
        """`pictures` and `steps` are for a frozen encoder."""
        settings = self.with_defaults(freeze_encoder=frozen, patch=patch, jitter=0.25)
        settings = settings.with_defaults(lr=0.003, weight_decay=0.05, clip=1.0, settle=0.0)
        assert settings.patch
        if not settings.freeze_encoder:
            return settings.with_defaults(crop=16 * math.ceil(1.5 * settings.patch), steps=2000, encoder_lr_share=0.002)
        return settings.with_defaults(crop=max(32, 16 * math.ceil(settings.patch / 2)), steps=steps, pictures=pictures)


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(TrainingSettings):
    """Pre-train on the scenes' views, without labels.

    With no options it teaches a light decoder on DINOv2 what each surface looks like from all sides, at sizes that fit
    the machine. DeepLabV3+ learns from the selected pairs instead, with the sizes, rates and losses listed here.
    """

    COMMAND = "pretrain"
    EXAMPLES = "", "--paper --gpus 4", "--paper --encoder resnet18"

    # The paper's 81,920 over its 16 pairs.
    samples: Annotated[int, Ge(1), Le(1 << 20)] = setting(
        5120, "Pixel pairs from each pair of views, for L_pix and again for L_reg; at most one a feature."
    )
    projector: Annotated[int, Ge(2), Le(16384)] = setting(256, "The projector's width.")
    pixel_weight: NonNegative = setting(1.0, "The weight of L_pix; 0 turns a loss off.")
    region_weight: NonNegative = setting(1.0, "The weight of L_reg.")
    pool_weight: NonNegative = setting(1.0, "The weight of L_pool.")
    place_weight: NonNegative = setting(
        150.0, "The weight of L_place; 0 leaves the paper's three losses.", shown=f"150, or 0 over {FEW_SCENES} scenes"
    )
    places: Annotated[int, Ge(2), Le(16384)] = setting(
        1024, "Places in each scene. At the defaults a scene adds 1 MB of weights, and 3 MB more in training."
    )

    def __post_init__(self) -> None:
        if not self.loss_weights():
            raise ValueError("All the loss weights are 0. Give one a positive value.")

    def loss_weights(self) -> dict[str, float]:
        """Of the losses that are on, each of which has a setting `<loss>_weight`."""
        names = [name for name in options_of(type(self)) if name.endswith("_weight")]
        return {name.removesuffix("_weight"): getattr(self, name) for name in names if getattr(self, name)}

    def asks_for_pairs(self) -> bool:
        """Whether a setting was given that only the losses on pairs have."""
        own = options_of(type(self)).keys() - options_of(TrainingSettings).keys()
        return bool(self.given.keys() & own)

    def for_pairs_on_a_cpu(self) -> Self:
        """The GPU's sizes would need 17 GB and two weeks."""
        sizes = {"crop": 128, "batch_size": 4, "steps": 2000}
        return self if self.given.keys() & sizes.keys() else self.with_defaults(**sizes)


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(TrainingSettings, LabelChoice):
    micro_batch: Count | None = setting(
        None, "Images on one device at a time; gradients accumulate.", scope="manner", shown="what fits"
    )
    ratios: Ratios = setting((1.0,), "Scales to draw from: of the image for semantic, and of the crop for dms46.")
    vertical_flip: Share = setting(0.0, "The chance of a vertical flip.")
    jitter_chance: Share = setting(0.8, "The chance of colour jitter.")
    camera_changes: Share = setting(
        0.0,
        "The chance of each of three things that a real camera meets: other light, a tilt, and blur or noise.",
        shown=f"{CAMERA_CHANGES}, or 0 in the papers' recipes",
    )
    blur_or_noise: Share = setting(0.0, "The chance of blur or noise, if more than that.")
    rotate: Share = setting(0.0, "The chance of a rotation, within 45 degrees.")
    beta: NonNegative = setting(0.0, "The weight of the reverse cross entropy.")
    iou_weight: NonNegative = setting(0.0, "The weight of a soft IoU loss, which counts small classes as large ones.")
    balance: Share = setting(0.0, "How evenly crops are drawn around the classes. At 0 each image comes in turn.")
    propagate: bool = setting(True, "Whether to spread a few labelled views first.")
    given_share: Share = setting(
        0.0,
        "The least share of the samples that come from given labels, beside propagated ones. It rises half way.",
        shown=f"{1 - _MOST_OTHERS_SHARE}, or more where all views are near labelled ones",
    )

    def beside_other_labels(self, novelty: float) -> Self:
        """`novelty` is from 0 to 1. Labels that show little new would mostly add their errors."""
        return self.with_defaults(given_share=round(1 - _MOST_OTHERS_SHARE * novelty, 2))

    def for_guided_decoder(self, frozen: bool, patch: int, pictures: int, steps: int) -> Self:
        settings = self.with_defaults(ratios=GUIDED_RATIOS, iou_weight=1.0, balance=1.0, camera_changes=CAMERA_CHANGES)
        return TrainingSettings.for_guided_decoder(settings, frozen, patch, pictures, steps)

    def for_keeping_the_decoder(self) -> Self:
        """At the full rate, a few views would make it forget the rest."""
        return self.with_defaults(decoder_lr_share=_KEPT_DECODER_LR_SHARE)


@dataclass(frozen=True, kw_only=True)
class SemanticSettings(FinetuneSettings):
    """Object classes, on the scenes' labelled training views.

    With no options it trains a light decoder on DINOv2, at sizes that fit the machine, and says what it chose. The
    sizes and rates listed here are for DeepLabV3+; docs/training.md has the guided decoder's.
    """

    COMMAND = "finetune semantic"
    EXAMPLES = "", "--label-fraction 0.05", "--paper --gpus 4"

    init: str | None = setting(
        None,
        options_of(TrainingSettings)["init"].declared.help,
        scope="manner",
        shown="a pre-training that helps, else imagenet",
    )
    steps: Count | None = 4000
    classes: Literal["own", "ade20k", "remapped"] | None = setting(
        None, "The classes to learn.", shown="ade20k for Replica and AVD, else own"
    )

    def for_few_views(self) -> Self:
        """For learning from under half of the posed training views."""
        # Zooming stands in for nearer views, and only costs accuracy where those are labelled.
        return self.with_defaults(ratios=(1.0, 1.25, 1.5, 2.0))


@dataclass(frozen=True, kw_only=True)
class Dms46Settings(FinetuneSettings):
    """Materials: on DMS and the scenes with material masks, or on the scenes named.

    On DMS with a GPU it follows the DMS paper's recipe, whose sizes and rates are listed here. Otherwise it trains a
    light decoder on DINOv2, as `finetune semantic` does.
    """

    COMMAND = "finetune dms46"
    EXAMPLES = "", "--paper --gpus 8", "--scene demo --label-fraction 0.05"

    data: Folder | None = data_root()
    classes: Literal["dms46", "dms52"] = setting("dms46", "The materials to learn.")
    decoder: Literal["guided", "pyramid"] = setting(  # type: ignore[assignment]
        "pyramid", "The decoder.", shown="guided on a plain transformer, else pyramid"
    )
    epochs: Count = setting(60, "Passes over the images, unless --steps is given.")
    steps: Count | None = None
    batch_size: BatchSize = 64
    channels: Channels = 512
    crop: Crop = 512
    lr: Positive = 1e-3
    encoder_lr_share: NonNegative = 0.25
    settle: Share = 0.0
    weight_decay: NonNegative = 1e-4
    clip: Positive | None = None
    ratios: Ratios = (1.0, 2.0, 3.0, 4.0)
    jitter: Share = 0.4
    vertical_flip: Share = 0.5
    jitter_chance: Share = 0.9
    blur_or_noise: Share = 0.5
    rotate: Share = 0.5
    beta: NonNegative = 0.5

    def for_guided_decoder(self, frozen: bool, patch: int, pictures: int, steps: int) -> Self:
        """It has none of the paper's sizes, losses or augmentation."""
        plain = {name: option.default for name, option in options_of(FinetuneSettings).items()}
        names = "batch_size", "vertical_flip", "jitter_chance", "blur_or_noise", "rotate", "beta"
        settings = self.with_defaults(**{name: plain[name] for name in names})
        return FinetuneSettings.for_guided_decoder(settings, frozen, patch, pictures, steps)
