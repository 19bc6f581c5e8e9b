"""Checking that parsed JSON has the shape that a reader relies on."""

import functools
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

Shape = TypeVar("Shape")


def shaped(shape: type[Shape], content: object) -> Shape:
    """`content` as a TypedDict or a model, without the keys that it does not declare. Call it within `reading`."""
    key: Any = shape
    try:
        return _adapter(key).validate_python(content)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise ValueError(f"{'.'.join(map(str, error['loc'])) or 'the top level'}: {error['msg'].lower()}") from None


@functools.cache
def _adapter(shape: Any) -> TypeAdapter:
    return TypeAdapter(shape)
