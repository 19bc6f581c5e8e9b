"""The settings of the commands that build a data set."""

from dataclasses import KW_ONLY, MISSING, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, MultipleOf

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import (
    ClassList,
    Count,
    File,
    FileOrFolder,
    Folder,
    ImageSize,
    NonNegative,
    Positive,
    SceneNames,
    Seed,
    Share,
)
from mvseg_cli.settings.option import argument, setting
from mvseg_cli.settings.shared import data_root, exif, id_offset, scene_names

DEFAULT_HOLDOUT = 0.2
_HOLDOUT = "The share of views to hold out; 1 holds out the whole scene."
_Height = Annotated[float, Ge(0), Le(100)]
_Pitch = Annotated[float, Ge(-90), Le(90)]
_Roll = Annotated[float, Ge(-180), Le(180)]
_SPLIT_FILE = "A CSV file of view (or source) and split, in place of --holdout."


@dataclass(frozen=True, kw_only=True)
class NewViewsSettings(Settings):
    """What render and import share."""

    CLUSTER = True

    name: str | None = setting(None, "The scene's name in the workspace.", scope="call", shown="from the source")
    classes: ClassList | None = setting(
        None, "Names for class ids: a CSV file of id and name, or ade20k, replica, avd or dms."
    )
    holdout: Share | None = setting(None, _HOLDOUT, scope="call", shown=f"the scene's split, else {DEFAULT_HOLDOUT}")
    split: File | None = setting(None, _SPLIT_FILE, scope="call")
    overwrite: bool = setting(
        False, "Replace a scene's other views, and all that was derived from them. Your masks stay.", scope="call"
    )

    def __post_init__(self) -> None:
        if self.holdout is not None and self.split is not None:
            raise ValueError("Give --holdout or --split, not both.")


@dataclass(frozen=True)
class RenderSettings(NewViewsSettings):
    """Render a mesh's views on a grid, with depth and labels."""

    COMMAND = "render"
    EXAMPLES = "--scene replica/room_0", "--scene house.glb --size 320x240 --varied 4"

    scene: str | Path = setting(
        MISSING, "demo, replica, hm3d, replica/NAME, a .toml config, a mesh file or a folder.", scope="manner"
    )
    _: KW_ONLY
    data: Folder | None = data_root()
    size: ImageSize = setting((640, 480), "Image size.")
    hfov: Annotated[float, Ge(5), Le(170)] = setting(90.0, "Horizontal field of view, in degrees.")
    intrinsics: tuple[Positive, Positive, float, float] | None = setting(
        None, "A real camera, in pixels at --size, in place of --hfov.", metavar="FX FY CX CY"
    )
    grid: Annotated[float, Ge(0.02), Le(100)] = setting(0.5, "Metres between camera positions.")
    height: Positive = setting(1.5, "Metres above each storey's floor.")
    varied: Annotated[int, Ge(0), Le(1000)] = setting(
        0, "More views at each grid point, of random heights, headings, pitches and rolls.", metavar="N"
    )
    varied_heights: tuple[_Height, _Height] | None = setting(
        None, "Their metres above the floor.", metavar="LOW HIGH", shown="0.5 to 1.1 of the grid's"
    )
    varied_pitches: tuple[_Pitch, _Pitch] = setting((-35.0, 10.0), "Their degrees upwards.", metavar="LOW HIGH")
    varied_rolls: tuple[_Roll, _Roll] = setting((-8.0, 8.0), "Their degrees clockwise.", metavar="LOW HIGH")
    clearance: NonNegative = setting(0.2, "Least metres from a camera to any surface.")
    camera_y: float | None = setting(None, "Fix the camera's world Y, on one storey.")
    base_y: float | None = setting(None, "Fix the world Y of the base, --height below the camera.")
    outdoors: bool = setting(False, "Keep points with no roof or walls.")
    navmesh: bool = setting(True, "Whether to use the scene's navmesh, if it has one.")
    up: Literal["y", "z", "x", "-y", "-z", "-x"] | None = setting(
        None, "The file's up axis.", shown="from the format or the mesh"
    )
    scale: Positive | None = setting(None, "Metres in one unit of the file.", shown="1")
    cull_backfaces: bool = setting(False, "Hide all back faces, as habitat-sim does.")
    shading: Literal["auto", "baked", "lit"] = setting("auto", "Keep the colours as they are, or light them.")
    smooth: bool | None = setting(
        None, "Smooth the colour's edges, by drawing each view twice.", shown="on, but in a scene from mvseg 0.1.0"
    )
    skip_missing_textures: bool = setting(False, "Draw a surface untextured if its texture or MTL file is missing.")
    renderer: Literal["builtin", "habitat"] = setting("builtin", "The back end.")
    poses: File | None = setting(None, "16 numbers a line, world_from_camera, in place of the grid.")
    seed: Seed = setting(0, "For the varied views and the built-in scene.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.camera_y is not None and self.base_y is not None:
            raise ValueError("Give camera-y or base-y, not both.")
        if self.varied and self.poses:
            raise ValueError("Varied views stand at the grid's points. Give varied or poses, not both.")
        for name in ("varied_heights", "varied_pitches", "varied_rolls"):
            if (own := getattr(self, name)) and own[0] > own[1]:
                raise ValueError(f"Give the low end first: --{name.replace('_', '-')} {own[1]:g} {own[0]:g}")
        if self.intrinsics:
            self._check_intrinsics(*self.intrinsics)

    def _check_intrinsics(self, fx: float, fy: float, cx: float, cy: float) -> None:
        if self.renderer == "habitat":
            raise ValueError("habitat-sim takes only --hfov. Use the built-in renderer for --intrinsics.")
        for side, focal, centre in zip(self.size, (fx, fy), (cx, cy), strict=True):
            if not (abs(centre / side - 0.5) < 0.15 and 0.04 < focal / side < 12):
                size = "x".join(map(str, self.size))
                raise ValueError(f"Those intrinsics do not fit an image of {size}. Give the camera's own --size.")


def _topic(help: str, shown: str = "the only one") -> Any:
    return setting(None, help, metavar="TOPIC", shown=shown)


@dataclass(frozen=True)
class ImportSettings(NewViewsSettings):
    """Bring in a posed RGB-D scan, a phone's capture, a ROS bag, DMS, or photos with masks."""

    COMMAND = "import"
    EXAMPLES = "scans/kitchen --every 5", "capture.r3d", "DMS_v1 --originals openimages"

    path: FileOrFolder = argument("PATH", "A scan, a bag, a set of photos, a ZIP file of one, or a folder of them.")
    _: KW_ONLY
    format: str | None = setting(
        None,
        "3d-scanner-app, stray, polycam, record3d, nerfstudio, rtabmap, bag, avd, tum, nice-slam, semantic-nerf, "
        "7scenes, 3dmatch, folders, scannet, redwood, export, dms or photos.",
        shown="recognised",
    )
    size: ImageSize | None = setting(None, "Resize the frames.", shown="the depth images', or the colour's up to 640")
    turn: Annotated[int, Ge(0), Le(270), MultipleOf(90)] | None = setting(
        None, "Turn the frames clockwise, for a camera on its side.", metavar="DEGREES", shown="for an upright phone"
    )
    every: Count = setting(1, "Keep every Nth frame, and all labelled ones.", metavar="N")
    intrinsics: tuple[Positive, float, float, float] | None = setting(
        None, "The camera, in pixels of the files. FY is negative for ICL-NUIM.", metavar="FX FY CX CY"
    )
    color_intrinsics: tuple[Positive, Positive, float, float] | None = setting(
        None,
        "The colour camera, in pixels of its files, where it is not the depth camera.",
        metavar="FX FY CX CY",
        shown="known or fitted",
    )
    color_from_depth: File | None = setting(
        None, "A 4x4 matrix from the depth camera's axes to the colour camera's, in metres.", shown="known or fitted"
    )
    distortion: tuple[float, float, float, float, float] | None = setting(
        None, "Lens distortion to remove, as in OpenCV.", metavar="K1 K2 P1 P2 K3"
    )
    depth_scale: Positive | None = setting(None, "Depth units in one metre.", shown="the format's")
    ray_depth: bool = setting(False, "Depth is the distance along each pixel's ray, and not z.")
    max_depth: Positive | None = setting(None, "Drop depth from this many metres.")
    invert_poses: bool = setting(False, "The poses are camera_from_world.")
    axes: Literal["opencv", "opengl", "ros"] = setting("opencv", "The poses' camera axes; ros is x forward, z up.")
    quaternion: Literal["xyzw", "wxyz"] = setting("xyzw", "The order of the quaternions in a file of poses.")
    pose_scale: Positive = setting(1.0, "Metres in one unit of the poses.")
    mount: File | None = setting(None, "A 4x4 body_from_camera matrix, where the poses are a robot body's.")
    time_offset: float = setting(0.0, "Seconds to add to image times to get the trajectory's.")
    color_topic: str | None = _topic("A bag's colour images.")
    depth_topic: str | None = _topic("Its depth images.")
    pose_topic: str | None = _topic("Its odometry or other poses.", "/tf, else the only one")
    pose_frame: str | None = setting(
        None,
        "The tf frame whose poses that topic gives; or with /tf, the frame to take for the world.",
        metavar="FRAME",
        shown="from the bag",
    )
    check: bool = setting(True, "Whether to refuse frames that do not agree, and fit colour to depth.", scope="manner")
    id_offset: int = id_offset()
    exif: bool = exif()
    originals: Folder | None = setting(None, "For DMS, a folder of Open Images originals.")


@dataclass(frozen=True)
class SplitSettings(Settings):
    """Show or change which views are held out from training."""

    COMMAND = "split"
    EXAMPLES = "", "--holdout 0.1", "--file split.csv --scene kitchen"

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    holdout: Share | None = setting(None, _HOLDOUT)
    file: File | None = setting(None, _SPLIT_FILE, metavar="CSV")

    def __post_init__(self) -> None:
        if self.holdout is not None and self.file is not None:
            raise ValueError("Give --holdout or --file, not both.")


@dataclass(frozen=True)
class PairSettings(Settings):
    """Score overlapping pairs of views, and select a band of IoU."""

    COMMAND = "pairs"
    EXAMPLES = ("--iou 0.3 0.7",)
    CLUSTER = True

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    iou: tuple[Share, Share] = setting((0.3, 0.7), "The band of overlap to select.", metavar="LOW HIGH")
    max_distance: NonNegative = setting(3.0, "Most metres between a pair's cameras.")
    max_angle: Annotated[float, Ge(0), Le(180)] = setting(90.0, "Most degrees between their viewing directions.")
    exact: bool = setting(False, "Score with every pixel, not a sample.")
    all_frames: bool = setting(False, "Pair every frame of a video, not its keyframes.")
    max_per_view: Annotated[int, Ge(0)] = setting(64, "Most pairs that one view nominates; 0 keeps all.")
    depth_tolerance: tuple[NonNegative, NonNegative] = setting(
        (0.02, 0.02), "Depths agree within METRES + SHARE x depth.", metavar="METRES SHARE"
    )

    def __post_init__(self) -> None:
        if self.iou[0] > self.iou[1]:
            raise ValueError(f"The band is inverted. Give the low end first: --iou {self.iou[1]:g} {self.iou[0]:g}")


@dataclass(frozen=True)
class PrecomputeSettings(Settings):
    """Store regions, projections and region overlaps in shards."""

    COMMAND = "precompute"
    EXAMPLES = ("--stride 4",)
    CLUSTER = True

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    stride: Annotated[int, Ge(1), Le(16)] = setting(4, "Store the projection of every Nth pixel.", metavar="N")
    regions: Literal["felzenszwalb", "slic"] = setting("felzenszwalb", "The region method.")
    scale: Positive = setting(85.0, "Felzenszwalb's scale; more gives larger regions.")
    sigma: Annotated[float, Ge(0), Le(50)] = setting(0.8, "The blur before segmenting, in pixels.")
    min_size: Count = setting(2000, "The least pixels in a region, at 640x480.")
