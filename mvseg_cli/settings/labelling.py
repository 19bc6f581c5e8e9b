"""The settings of the commands that turn a few labelled views into many, and rename their classes."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from annotated_types import Ge, Le

from mvseg_cli.settings.base import Settings
from mvseg_cli.settings.kinds import ClassList, Count, File, FileOrFolder, Folder, SceneNames
from mvseg_cli.settings.option import argument, setting
from mvseg_cli.settings.shared import LabelChoice, exif, features, id_offset, scene_names


def _materials(help: str, shown: str = "what your masks are of") -> Any:
    return setting(None, help, scope="call", shown=shown)


@dataclass(frozen=True)
class SurfaceSettings(Settings):
    """Fuse the training views into one surface, with segments and their features."""

    COMMAND = "surface"
    EXAMPLES = "", "--no-features"
    CLUSTER = True

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    features: bool = features()


@dataclass(frozen=True)
class AnnotateSettings(Settings):
    """Label a scene by clicking, in a local page."""

    COMMAND = "annotate"
    EXAMPLES = "", "--port 8700 --no-browser"

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    port: Annotated[int, Ge(0), Le(65535)] = setting(0, "The port, on this machine alone.", shown="a free one")
    browser: bool = setting(True, "Whether to open the page in a browser.")
    features: bool = features()
    materials: bool | None = _materials("Whether to label DMS's materials, and not object classes.")


@dataclass(frozen=True)
class SuggestSettings(Settings):
    """Write the views most worth labelling, as images."""

    COMMAND = "suggest"
    EXAMPLES = ("20 --held-out 5",)
    CLUSTER = True

    count: Count = argument("COUNT", "How many training views of each scene.")
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    held_out: Annotated[int, Ge(0)] = setting(0, "Also this many held-out views, to measure the result.")
    out: Folder | None = setting(None, "Where to write the images.", shown="WORKSPACE/to-label")
    features: bool = features()
    materials: bool | None = _materials("Whether they are to be labelled with materials, and not object classes.")


@dataclass(frozen=True)
class LabelsSettings(Settings):
    """Bring in masks for some views, as CVAT, Label Studio, Roboflow, LabelMe, VOC or COCO have them.

    Without DIR, rebuild the label layer from the masks that were given before.
    """

    COMMAND = "labels"
    EXAMPLES = ("workspace/to-label",)

    folder: FileOrFolder | None = setting(
        None, "A folder of masks, or one JSON, XML or ZIP file.", metavar="DIR", flag=""
    )
    scenes: SceneNames = scene_names()
    _: KW_ONLY
    classes: ClassList | None = setting(
        None, "For PNG masks: a CSV file of id and name, or ade20k, replica, avd or dms.", shown="DIR/classes.csv"
    )
    materials: bool | None = _materials("Whether the masks are of DMS's materials.", shown="if their names say so")
    id_offset: int = id_offset()
    exif: bool = exif()
    replace: bool = setting(False, "Use each mask instead of its view's earlier ones, and not over them.", scope="call")
    overwrite: bool = setting(False, "Stop using all the masks of this kind that were given before.", scope="call")
    current_names: bool = setting(False, "Where a name has meant several views, take the one that has it now.")

    def __post_init__(self) -> None:
        if self.folder is None and (self.classes or self.overwrite or self.replace):
            raise ValueError("Name the folder that holds the masks.")


@dataclass(frozen=True)
class PropagateSettings(LabelChoice):
    """Spread a few labelled views over the whole scene."""

    COMMAND = "propagate"
    EXAMPLES = "", "--label-fraction 0.05"
    CLUSTER = True

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    materials: bool | None = _materials("Whether to spread materials, and not object classes.")


@dataclass(frozen=True)
class RemapSettings(Settings):
    """Map classes to ADE20K and materials to DMS, or by your table."""

    COMMAND = "remap"
    EXAMPLES = "", "--map my-classes.csv"
    CLUSTER = True

    scenes: SceneNames = scene_names()
    _: KW_ONLY
    map: File | None = setting(
        None, "A CSV file with the columns name and target_name (or ade20k_id, ade20k_name, dms_name).", scope="call"
    )
    reset: bool = setting(False, "Stop using the tables that --map gave before.", scope="call")

    def __post_init__(self) -> None:
        if self.map and self.reset:
            raise ValueError("Give --map or --reset, not both.")
