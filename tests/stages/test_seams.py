"""What docs/architecture.md says that a new back end and a new scan format take."""

import io
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import mvseg_cli
from mvseg_cli.rendering.renderers import RENDERERS, BuiltinRenderer
from mvseg_cli.sources.scans import FORMATS
from mvseg_cli.sources.scans.scan import Frame, Scan
from tests.helpers import layer_images


def test_a_back_end_that_draws_on_one_thread_with_its_own_layers(monkeypatch, tmp_path, room_file, built_room):
    opened = []

    class Negative(BuiltinRenderer):
        PARALLEL = False

        def __init__(self, world):
            super().__init__(world)
            self.layers = ["semantic"]

        @contextmanager
        def open(self, size, hfov):
            opened.append(size)
            with super().open(size, hfov) as draw:
                yield lambda camera: replace(frame := draw(camera), color=255 - frame.color)

    monkeypatch.setitem(RENDERERS, "habitat", Negative)
    (scene,) = mvseg_cli.render(tmp_path, room_file, size=(64, 48), grid=1, renderer="habitat")
    assert (opened, [layer.name for layer in scene.layers()]) == ([(64, 48)], ["semantic"])
    np.testing.assert_array_equal(scene.views.color(70), 255 - built_room.views.color(70))
    assert layer_images(scene, "semantic") == layer_images(built_room, "semantic")


@dataclass(frozen=True)
class Member:
    archive: Path
    key: str

    def read(self):
        with np.load(self.archive) as arrays:
            values = arrays[self.key]
        return values.tobytes() if values.ndim == 1 else values

    def __str__(self):
        return f"{self.archive.name}: {self.key}"


def read_archive(path):
    with np.load(path) as arrays:
        frames = [
            Frame(Member(path, f"color{i}"), Member(path, f"depth{i}"), pose, source=f"frame {i}")
            for i, pose in enumerate(arrays["poses"])
        ]
        return Scan(frames, arrays["intrinsics"])


@pytest.mark.parametrize("encoded", [False, True], ids=["pixels", "image files"])
def test_a_scan_in_one_file(monkeypatch, tmp_path, built_room, encoded):
    def packed(pixels):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
        return np.frombuffer(buffer.getvalue(), np.uint8) if encoded else pixels

    views, cameras = built_room.views, built_room.cameras
    arrays = {f"{kind}{i}": packed(getattr(views, kind)(i)) for kind in ("color", "depth") for i in range(views.count)}
    np.savez(tmp_path / "walk.npz", poses=cameras.world_from_camera, intrinsics=cameras.intrinsics[0], **arrays)
    monkeypatch.setitem(
        FORMATS, "npz", SimpleNamespace(recognizes=lambda path: path.suffix == ".npz", read=read_archive)
    )
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "walk.npz")
    (scene,) = mvseg_cli.pairs(tmp_path / "w")
    assert scene.views.sources()[70] == "frame 70"
    np.testing.assert_array_equal(scene.views.color(70), views.color(70))
    np.testing.assert_array_equal(scene.pairs().iou, built_room.pairs().iou)
