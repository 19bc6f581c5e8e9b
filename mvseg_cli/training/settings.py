"""The settings of the three recipes. Some that are not given are worked out from the data and the starting weights."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from mvseg_cli.stages.propagate import LabelChoice
from mvseg_cli.support.settings import Count, NonNegative, Positive, Seed, Settings, Share, given, read_toml

DEFAULT_ENCODER = "resnet50d"
DEFAULT_CHANNELS = 256
# These change how a run is carried out and not what it is, so a run resumes under other values.
_EXECUTION = {"checkpoint_seconds", "compile", "micro_batch"}

Crop = Annotated[int, Field(ge=32, le=4096, multiple_of=16)]
Ratios = Annotated[tuple[Annotated[float, Field(ge=0.1, le=16)], ...], Field(min_length=1)]


class TrainingSettings(Settings):
    init: str | None = None
    encoder: Annotated[str, Field(pattern=r"^[\w.]+$")] | None = None
    channels: Annotated[int, Field(ge=8, le=4096)] | None = None
    steps: Count | None = None
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 16
    crop: Crop | None = None
    lr: Positive = 0.01
    encoder_lr_share: NonNegative = 1.0
    weight_decay: NonNegative = 0.01
    clip: Positive | None = 5.0
    # In this last share of the steps, BatchNorm keeps its statistics and dropout is off, as they are in prediction.
    settle: Share = 0.0
    seed: Seed = 0
    # Brightness, contrast and saturation vary by this much, and hue by a quarter of it.
    jitter: Share = 0.1
    precision: Literal["auto", "bf16", "float32"] = "auto"
    checkpoint_seconds: NonNegative = 300.0
    compile: bool = False

    @classmethod
    def from_options(cls, config: str | Path | None, options: dict[str, Any]) -> Self:
        """Options win over the config file."""
        stored = read_toml(Path(config)) if config else {}
        cls.parse(stored, config)
        return cls.parse(stored | given(options))

    def with_defaults(self, **defaults: Any) -> Self:
        """With these values for the settings that nothing has set yet."""
        return self.model_copy(update={key: defaults[key] for key in defaults.keys() - self.model_fields_set})

    def identity(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=_EXECUTION | {"init"})


class PretrainSettings(TrainingSettings):
    steps: Count | None = 20_000
    # Pixel pairs from each pair of views, for L_pix and again for L_reg: the paper's 81,920 over 16.
    samples: Annotated[int, Field(ge=1, le=1 << 20)] = 5120
    projector: Annotated[int, Field(ge=2, le=16384)] = 256
    pixel_weight: NonNegative = 1.0
    region_weight: NonNegative = 1.0
    pool_weight: NonNegative = 1.0
    place_weight: NonNegative = 150.0
    places: Annotated[int, Field(ge=2, le=16384)] = 1024
    flip: Share = 0.5

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not self.loss_weights():
            raise ValueError("All four loss weights are 0. Give one a positive value.")
        return self

    def loss_weights(self) -> dict[str, float]:
        """Of the losses that are on."""
        weights = {name: getattr(self, f"{name}_weight") for name in ("pixel", "region", "pool", "place")}
        return {name: weight for name, weight in weights.items() if weight}


class FinetuneSettings(TrainingSettings):
    # Images that one device takes at a time; gradients accumulate up to the batch size.
    micro_batch: Count | None = None
    # The shorter side is scaled by one of these: times the crop for dms46, and times its own length for semantic.
    ratios: Ratios = (1.0,)
    # The chance of each augmentation.
    flip: Share = 0.5
    vertical_flip: Share = 0.0
    jitter_chance: Share = 0.8
    blur_or_noise: Share = 0.0
    rotate: Share = 0.0
    # The weight of the reverse cross entropy.
    beta: NonNegative = 0.0


class SemanticSettings(FinetuneSettings, LabelChoice):
    steps: Count | None = 4000
    classes: Literal["own", "ade20k", "remapped"] | None = None
    propagate: bool = True


class Dms46Settings(FinetuneSettings):
    classes: Literal["dms46", "dms52"] = "dms46"
    epochs: Count = 60
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 64
    channels: Annotated[int, Field(ge=8, le=4096)] | None = 512
    crop: Crop | None = 512
    lr: Positive = 1e-3
    encoder_lr_share: NonNegative = 0.25
    weight_decay: NonNegative = 1e-4
    clip: Positive | None = None
    ratios: Ratios = (1.0, 2.0, 3.0, 4.0)
    jitter: Share = 0.4
    vertical_flip: Share = 0.5
    jitter_chance: Share = 0.9
    blur_or_noise: Share = 0.5
    rotate: Share = 0.5
    beta: NonNegative = 0.5
