"""The commands that build a data set."""

from typing import Any

import click

from mvseg_cli.cli import options
from mvseg_cli.cli.options import command, flag, option

FILE = click.Path(dir_okay=False)
_CLASSES = option(
    "--classes", str, None, "Names for class ids: a CSV file of id and name, or ade20k, replica, avd or dms."
)


@command("render", "mvseg render --scene replica/room_0\nmvseg render --scene house.glb --size 320x240", cluster=True)
@click.option(
    "--scene", required=True, help="demo, replica, hm3d, replica/NAME, a .toml config, a mesh file or a folder."
)
@options.data_root
@option("--size", str, "640x480", "Image size.", metavar="WxH")
@option("--hfov", float, 90, "Horizontal field of view, in degrees.")
@option("--grid", float, 0.5, "Metres between camera positions.")
@option("--height", float, 1.5, "Metres above each storey's floor.")
@option("--clearance", float, 0.2, "Least metres from a camera to any surface.")
@option("--camera-y", float, None, "Fix the camera's world Y, on one storey.")
@option("--base-y", float, None, "Fix the world Y of the base, --height below the camera.")
@flag("--outdoors", "Keep points with no roof or walls.")
@flag("--navmesh/--no-navmesh", "Whether to use the scene's navmesh, if it has one.")
@option("--up", click.Choice(["y", "z", "x", "-y", "-z", "-x"]), "from the format or the mesh", "The file's up axis.")
@option("--scale", float, 1, "Metres in one unit of the file.")
@flag("--cull-backfaces", "Hide all back faces, as habitat-sim does.")
@option("--shading", click.Choice(["auto", "baked", "lit"]), "auto", "Keep the colours as they are, or light them.")
@option("--renderer", click.Choice(["builtin", "habitat"]), "builtin", "The back end.")
@option("--poses", FILE, None, "16 numbers a line, world_from_camera, in place of the grid.")
@_CLASSES
@option("--seed", int, 0, "Varies the built-in scene.")
@options.new_views
def render(workspace: Any, scene: str, **settings: Any) -> str:
    """Render a mesh's views on a grid, with depth and labels."""
    from mvseg_cli.stages.render import render

    render(workspace, scene, **settings)
    return "pairs --iou 0.3 0.7"


@command("import", "mvseg import scans/kitchen --every 5\nmvseg import DMS_v1 --originals openimages", cluster=True)
@click.argument("path", type=click.Path())
@option(
    "--format",
    str,
    "recognised",
    "avd, tum, nice-slam, semantic-nerf, 7scenes, 3dmatch, folders, scannet, redwood, export, dms or photos.",
)
@option("--size", str, "the depth images'", "Resize the frames.", metavar="WxH")
@option("--every", int, 1, "Keep every Nth frame, and all labelled ones.", metavar="N")
@option("--intrinsics", float, None, "The camera, in pixels of the files.", nargs=4, metavar="FX FY CX CY")
@option("--distortion", float, None, "Lens distortion to remove, as in OpenCV.", nargs=5, metavar="K1 K2 P1 P2 K3")
@option("--depth-scale", float, "the format's", "Depth units in one metre.")
@option("--max-depth", float, None, "Drop depth from this many metres.")
@flag("--invert-poses", "The poses are camera_from_world.")
@option(
    "--axes", click.Choice(["opencv", "opengl", "ros"]), "opencv", "The poses' camera axes; ros is x forward, z up."
)
@option("--pose-scale", float, 1, "Metres in one unit of the poses.")
@option("--mount", FILE, None, "A 4x4 body_from_camera matrix, where the poses are a robot body's.")
@option("--time-offset", float, 0, "Seconds to add to image times to get the trajectory's.")
@click.option("--check/--no-check", default=True, help="Whether to refuse a scan whose frames do not agree.")
@_CLASSES
@option("--originals", click.Path(file_okay=False), None, "For DMS, a folder of Open Images originals.")
@options.new_views
def import_data(workspace: Any, path: str, **settings: Any) -> str:
    """Bring in a posed RGB-D scan, AVD, DMS, or photos with masks."""
    from mvseg_cli.stages.import_data import import_data

    scene = import_data(workspace, path, **settings)[0]
    return "pairs --iou 0.3 0.7" if scene.posed else "finetune dms46" if scene.is_dms else "finetune semantic"


@command("pairs", "mvseg pairs --iou 0.3 0.7", cluster=True)
@option("--iou", float, "0.3 0.7", "The band of overlap to select.", nargs=2, metavar="LOW HIGH")
@option("--max-distance", float, 3, "Most metres between a pair's cameras.")
@option("--max-angle", float, 90, "Most degrees between their viewing directions.")
@flag("--exact", "Score with every pixel, not a sample.")
@flag("--all-frames", "Pair every frame of a video, not its keyframes.")
@option("--max-per-view", int, 64, "Most pairs that one view nominates; 0 keeps all.")
@option(
    "--depth-tolerance",
    float,
    "0.02 0.02",
    "Depths agree within METRES + SHARE x depth.",
    nargs=2,
    metavar="METRES SHARE",
)
@options.scenes
def pairs(workspace: Any, **settings: Any) -> str | None:
    """Score overlapping pairs of views, and select a band of IoU."""
    from mvseg_cli.stages.pairs import pairs

    scenes = pairs(workspace, **settings)
    return "pretrain" if all(scene.contents["pairs"].summary["selected"] for scene in scenes) else None


@command("precompute", "mvseg precompute --stride 4", cluster=True)
@option("--stride", int, 4, "Store the projection of every Nth pixel.", metavar="N")
@option("--regions", str, "felzenszwalb", "The region method: felzenszwalb or slic.")
@option("--scale", float, 85, "Felzenszwalb's scale; more gives larger regions.")
@option("--sigma", float, 0.8, "The blur before segmenting, in pixels.")
@option("--min-size", int, 2000, "The least pixels in a region, at 640x480.")
@options.scenes
def precompute(workspace: Any, **settings: Any) -> str:
    """Store regions, projections and region overlaps in shards."""
    from mvseg_cli.stages.precompute import precompute

    precompute(workspace, **settings)
    return "pretrain"


@command("remap", "mvseg remap\nmvseg remap --map my-classes.csv", cluster=True)
@option("--map", FILE, None, "A CSV file with the columns name and target_name (or ade20k_id, ade20k_name, dms_name).")
@options.scenes
def remap(workspace: Any, **settings: Any) -> str:
    """Map classes to ADE20K and materials to DMS, or by your table."""
    from mvseg_cli.stages.remap import remap

    scene = remap(workspace, **settings)[0]
    return "finetune semantic --classes remapped" if scene.class_layer() else "finetune dms46"


COMMANDS = (render, import_data, pairs, precompute, remap)
