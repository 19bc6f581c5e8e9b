"""The options of import."""

from pathlib import Path
from typing import Literal

from mvseg_cli.support.settings import Count, ImageSize, Positive, Settings


class ImportSettings(Settings):
    """Where a setting is None, the format's own value holds."""

    format: str | None = None
    size: ImageSize | None = None
    every: Count = 1
    intrinsics: tuple[Positive, Positive, float, float] | None = None
    distortion: tuple[float, float, float, float, float] | None = None
    depth_scale: Positive | None = None
    max_depth: Positive | None = None
    invert_poses: bool = False
    axes: Literal["opencv", "opengl", "ros"] = "opencv"
    pose_scale: Positive = 1.0
    mount: Path | None = None
    time_offset: float = 0.0
    classes: str | None = None
    originals: Path | None = None
