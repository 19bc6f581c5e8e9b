"""CVAT's own XML, "CVAT for images"."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from mvseg_cli.sources.masks import shapes
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.support import limits
from mvseg_cli.support.errors import MvsegError, reading


def recognizes(file: Path) -> bool:
    """VOC's files of boxes have the root `annotation`."""
    with reading(file, "XML"), file.open("rb") as opened:
        return b"<annotations>" in opened.read(4096)


def read(file: Path, strays: Counter[str]) -> Iterator[Mask]:
    with reading(file, "CVAT's XML", also=(ElementTree.ParseError,)):
        limits.require_at_most(file.stat().st_size, limits.TEXT_BYTES, "bytes", file, "Export it in parts.")
        root = ElementTree.parse(file).getroot()
        if root.find("track") is not None:
            raise MvsegError(f'{file} holds the tracks of a video. Export it as "CVAT for images".')
        for image in root.iterfind("image"):
            found = []
            drawn = (element for element in image if element.tag != "tag")
            for element in sorted(drawn, key=lambda element: float(element.get("z_order", 0))):
                with shapes.counting_strays(strays):
                    found.append(shapes.Shape(element.attrib["label"], _area(element)))
            if found:
                size = int(image.attrib["width"]), int(image.attrib["height"])
                # A project's export has a folder of images for each subset.
                name = posixpath.join(image.get("subset", ""), image.attrib["name"])
                yield shapes.drawn_mask(file, (name,), size, found)


def _area(element: ElementTree.Element) -> shapes.Area:
    def numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    degrees = float(element.get("rotation", 0))
    if element.tag in ("polygon", "points"):
        places = element.attrib["points"].replace(";", ",").split(",")
        return shapes.outlines(places) if element.tag == "polygon" else shapes.points(places)
    if element.tag == "box":
        x0, y0, x1, y1 = numbers("xtl", "ytl", "xbr", "ybr")
        return shapes.box(x0, y0, x1, y1, degrees, ((x0 + x1) / 2, (y0 + y1) / 2))
    if element.tag == "ellipse":
        return shapes.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    if element.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        return shapes.runs([int(run) for run in element.attrib["rle"].split(",")], (width, height), (left, top))
    raise shapes.Stray(element.tag)
