"""The bytes of a glTF or GLB file: its JSON, buffers, accessors and images."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from mvseg_cli.sources.meshes import loaded
from mvseg_cli.sources.meshes.beside import Beside, Textures
from mvseg_cli.sources.meshes.gltf_shape import Gltf
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.shapes import shaped

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class GltfFile:
    def __init__(self, path: Path, textures: Textures) -> None:
        self.path = path
        self.beside = Beside(path, textures)
        self._buffers: dict[int, memoryview] = {}
        # Only a GLB file has a buffer of its own.
        self._binary = memoryview(b"")
        data = memoryview(path.read_bytes())
        if data[:4] == b"glTF":
            version, total, length = struct.unpack_from("<III", data, 4)
            if version != 2 or total > len(data):
                raise ValueError("it is cut short" if version == 2 else f"version {version}, not 2")
            self._binary, data = data[28 + length :], data[20 : 20 + length]
        self.json: Any = shaped(Gltf, json.loads(bytes(data)))

    def item(self, kind: str, index: int) -> dict[str, Any]:
        if not 0 <= index < len(self.json.get(kind, [])):
            raise IndexError(f"{kind} has no entry {index}")
        return self.json[kind][index]

    def accessor(self, index: int) -> np.ndarray:
        """Rows of components. Normalised integers become floats."""
        accessor = self.item("accessors", index)
        dtype, shape = np.dtype(_COMPONENTS[accessor["componentType"]]), (accessor["count"], _WIDTHS[accessor["type"]])
        loaded.require_counts(0, shape[0] // 3, self.path)
        values = self._array(accessor, dtype, shape) if "bufferView" in accessor else np.zeros(shape, dtype)
        if sparse := accessor.get("sparse"):
            index_type = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._array(sparse["indices"], index_type, (sparse["count"], 1))
            values = values.copy()
            values[rows[:, 0]] = self._array(sparse["values"], dtype, (sparse["count"], shape[1]))
        if accessor.get("normalized"):
            return np.maximum(values / np.float32(np.iinfo(dtype).max), -1)
        return values

    def image(self, index: int) -> np.ndarray | None:
        """None for one that is missing and may be skipped."""
        image = self.item("images", index)
        if "uri" not in image:
            data = bytes(self._view(image["bufferView"]))
        elif image["uri"].startswith("data:"):
            data = bytes(self._fetch(image["uri"]))
        elif file := self.beside.appearance(unquote(image["uri"]), self.path):
            data = file.read_bytes()
        else:
            return None
        if data.startswith((b"sB", b"\xabKTX")):
            raise BasisTextures(self.path)
        return loaded.read_texture(data, self.path)

    def _array(self, where: dict[str, Any], dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        stride = self.item("bufferViews", where["bufferView"]).get("byteStride") or dtype.itemsize * shape[1]
        data, offset = self._view(where["bufferView"]), where.get("byteOffset", 0)
        if offset < 0 or stride < 0 or offset + (shape[0] - 1) * stride + dtype.itemsize * shape[1] > len(data):
            raise ValueError("an accessor runs past its buffer")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))

    def _view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        if view["buffer"] not in self._buffers:
            buffer = self.item("buffers", view["buffer"])
            self._buffers[view["buffer"]] = self._fetch(buffer["uri"]) if "uri" in buffer else self._binary
        return self._buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]

    def _fetch(self, uri: str) -> memoryview:
        if uri.startswith("data:"):
            return memoryview(base64.b64decode(uri.partition(",")[2]))
        return memoryview(self.beside.required(unquote(uri)).read_bytes())


class BasisTextures(MvsegError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]} holds Basis Universal textures, which mvseg cannot decode. Use a .glb with plain textures "
            "(for HM3D, download the `glb` archive and put <ID>.glb beside this file), or pass --renderer habitat."
        )
