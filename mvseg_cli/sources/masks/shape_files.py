"""Telling which tool wrote a file of shapes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mvseg_cli.sources.masks import coco, cvat, label_studio, labelme
from mvseg_cli.sources.masks.mask import Mask
from mvseg_cli.support.errors import reading
from mvseg_cli.support.text import read_text

_JSON_FORMS = (labelme, label_studio, coco)
# A JSON file with none of these is somebody else's business, even if it is broken.
_JSON_KEYS = re.compile(r'"(shapes|annotations|categories|images|original_width|flags)"|\A[\s{\[]*\Z')


def may_hold_shapes(file: Path) -> bool:
    return cvat.recognizes(file) if _is_xml(file) else bool(_JSON_KEYS.search(read_text(file)))


def _is_xml(file: Path) -> bool:
    return file.suffix.lower() == ".xml"


def read_shapes(file: Path, strays: Counter[str]) -> Iterator[Mask]:
    if _is_xml(file):
        yield from cvat.read(file, strays) if cvat.recognizes(file) else ()
    elif _JSON_KEYS.search(text := read_text(file)):
        with reading(file, "the JSON of LabelMe, COCO or Label Studio"):
            content = json.loads(text)
            form = next((form for form in _JSON_FORMS if form.recognizes(content)), None)
            yield from form.read(file, content, strays) if form else ()
