"""What the page can ask for. Places are shares of a view's width and height, and views go by their identities."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from mvseg_cli.support import limits

_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
# A stroke or an outline may leave the picture.
_Place = Annotated[float, Field(ge=-100, le=100, allow_inf_nan=False)]


class Mark(BaseModel):
    tool: Literal["click", "brush", "polygon", "eraser"]
    view_id: str
    points: Annotated[list[tuple[_Place, _Place]], Field(min_length=1, max_length=limits.STROKE_POINTS)]
    name: str = ""
    # Of the brush and the eraser, as a share of the width.
    radius: Annotated[float, Field(gt=0, le=1)] = 0.01


class AddClass(BaseModel):
    tool: Literal["add"] = "add"
    name: _Name


class Rename(BaseModel):
    """To the name of another class, it merges them."""

    tool: Literal["rename"] = "rename"
    name: str
    to: _Name


class Step(BaseModel):
    tool: Literal["undo", "redo"]
    # The edit that the page takes for the next one. Another tab may have made a newer.
    edit: str


Action = Annotated[Mark | AddClass | Rename | Step, Field(discriminator="tool")]
