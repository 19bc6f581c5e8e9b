"""Settings that several commands have."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Gt, Le

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import Count, Seed
from mvseg_cli.settings.option import setting

# The encoder that surfaces are compared by, and that the default model stands on.
FOUNDATION = "vit_small_patch14_dinov2.lvd142m"


def scene_names() -> Any:
    return setting(None, "Only this scene; may be repeated.", scope="call", metavar="NAME", flag="--scene")


def data_root() -> Any:
    return setting(None, "The data root.", scope="call", shown="data", envvar="MVSEG_DATA")


def exif() -> Any:
    return setting(True, "Whether masks were drawn on the photos as a viewer turns them, by their EXIF tags.")


def id_offset() -> Any:
    return setting(0, "Add this to each value in a mask to get its id in the class list.", metavar="N")


def features() -> Any:
    return setting(
        True, "Whether to compare surfaces by DINOv2's features (an 88 MB download), or by colour and shape."
    )


def trained_run() -> Any:
    return setting(None, "The run to use.", scope="call", shown="the newest finished fine-tuning")


@dataclass(frozen=True, kw_only=True)
class DeviceChoice(Settings):
    gpus: Count | None = setting(None, "GPUs on each node.", scope="call", shown="all")
    cpus: Count | None = setting(None, "CPU processes, in place of GPUs.", scope="call")


@dataclass(frozen=True, kw_only=True)
class LabelChoice(Settings):
    """Which of the labelled training views count as labelled."""

    label_fraction: Annotated[float, Gt(0), Le(1)] | None = setting(
        None, "Use the labels of only this share of the training views.", shown="all"
    )
    choose: Literal["suggest", "random"] = setting("suggest", "How those views are chosen.")
    seed: Seed = setting(0, "For --choose random.")
    features: bool = features()
