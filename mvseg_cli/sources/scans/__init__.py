"""Posed RGB-D layouts. A new one is a module with `recognizes` and `read`, and a line in `FORMATS`."""

from types import ModuleType

from mvseg_cli.sources.scans import (
    avd,
    bag,
    folders,
    nerfstudio,
    nice_slam,
    polycam,
    record3d,
    rtabmap,
    scanner_app,
    semantic_nerf,
    seven_scenes,
    stray,
    tum,
)

# The first to recognise a folder reads it.
FORMATS: dict[str, ModuleType] = {
    "avd": avd,
    "tum": tum,
    "nice-slam": nice_slam,
    "semantic-nerf": semantic_nerf,
    "7scenes": seven_scenes,
    "3dmatch": seven_scenes,
    "3d-scanner-app": scanner_app,
    "stray": stray,
    "polycam": polycam,
    "record3d": record3d,
    "nerfstudio": nerfstudio,
    "rtabmap": rtabmap,
    "bag": bag,
    "folders": folders,
    "scannet": folders,
    "redwood": folders,
    "export": folders,
}
