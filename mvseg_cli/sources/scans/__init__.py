"""Posed RGB-D layouts. A new one is a module with `recognizes` and `read`, and a line in `FORMATS`."""

from types import ModuleType

from mvseg_cli.sources.scans import avd, folders, nice_slam, semantic_nerf, seven_scenes, tum

# The first to recognise a folder reads it.
FORMATS: dict[str, ModuleType] = {
    "avd": avd,
    "tum": tum,
    "nice-slam": nice_slam,
    "semantic-nerf": semantic_nerf,
    "7scenes": seven_scenes,
    "3dmatch": seven_scenes,
    "folders": folders,
    "scannet": folders,
    "redwood": folders,
    "export": folders,
}
