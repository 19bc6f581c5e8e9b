"""Short digests that name data by what it was made from."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel


def fingerprint(*parts: Any) -> str:
    """Of plain values, arrays and pydantic models."""
    return digest(json.dumps(parts, sort_keys=True, default=_plain).encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return hashlib.sha256(value.tobytes()).hexdigest()
