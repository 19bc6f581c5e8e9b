"""The parts of LabelMe's and COCO's JSON that mvseg reads."""

from typing import NotRequired

from typing_extensions import TypedDict


class Shape(TypedDict):
    label: str
    points: list[tuple[float, float]]
    shape_type: NotRequired[str | None]
    # A PNG file in base64.
    mask: NotRequired[str | None]


class LabelMe(TypedDict):
    shapes: list[Shape]
    imageHeight: int
    imageWidth: int
    imagePath: NotRequired[str | None]


class CocoImage(TypedDict):
    id: int | str
    file_name: str
    height: int
    width: int


class CocoCategory(TypedDict):
    id: int
    name: str


class RunLengths(TypedDict):
    counts: str | list[int]


class CocoAnnotation(TypedDict):
    id: NotRequired[object]
    image_id: int | str
    category_id: int
    segmentation: NotRequired[list[list[float]] | RunLengths | None]


class Coco(TypedDict):
    images: list[CocoImage]
    categories: list[CocoCategory]
    annotations: list[CocoAnnotation]
