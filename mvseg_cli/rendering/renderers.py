"""What the render stage asks of a back end. A new one is a class like these, and a line in `RENDERERS`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.labels.layers import INSTANCE, SEMANTIC
from mvseg_cli.rendering.habitat import HabitatScene, gpu_device, open_habitat, require_habitat
from mvseg_cli.rendering.rasterizer import Frame, Rasterizer
from mvseg_cli.support.errors import MvsegError

Draw = Callable[[Camera], Frame]


@dataclass(frozen=True)
class World:
    """A loaded scene in Y-up metres, in each form that a back end may want."""

    rasterizer: Rasterizer
    # The layers that the mesh's triangles carry.
    mesh_layers: list[str]
    # A second mesh whose colours are instance ids, and the class of each.
    label_mesh: tuple[Rasterizer, np.ndarray] | None
    file: HabitatScene
    smooth: bool


class Renderer(Protocol):
    # Whether it draws the textures that mvseg decodes, or reads the scene's file itself.
    NEEDS_TEXTURES: ClassVar[bool]
    # Whether several threads may draw at once. If not, one task draws the whole scene.
    PARALLEL: ClassVar[bool]
    # The label layers that its frames have.
    layers: list[str]

    @staticmethod
    def check(file: Path | None, scale: float) -> None:
        """Refuse what it cannot draw, before anything is loaded."""

    def __init__(self, world: World) -> None: ...

    def open(self, size: tuple[int, int], hfov: float) -> AbstractContextManager[Draw]: ...


class BuiltinRenderer:
    NEEDS_TEXTURES: ClassVar[bool] = True
    PARALLEL: ClassVar[bool] = True

    @staticmethod
    def check(file: Path | None, scale: float) -> None:
        """It draws any mesh."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.layers = [INSTANCE, SEMANTIC] if world.label_mesh else world.mesh_layers

    @contextmanager
    def open(self, size: tuple[int, int], hfov: float) -> Iterator[Draw]:
        yield lambda camera: self._draw(camera, size)

    def _draw(self, camera: Camera, size: tuple[int, int]) -> Frame:
        frame = self._world.rasterizer.render(camera, size)
        if self._world.smooth:
            frame = self._world.rasterizer.smoothed(frame, camera)
        if not self._world.label_mesh:
            return frame
        rasterizer, class_of_instance = self._world.label_mesh
        painted = rasterizer.render(camera, size).color
        instance = (painted[..., 0] | painted[..., 1].astype(np.uint16) << 8) * (frame.depth > 0)
        return replace(frame, labels={INSTANCE: instance, SEMANTIC: class_of_instance[instance]})


class HabitatRenderer:
    NEEDS_TEXTURES: ClassVar[bool] = False
    PARALLEL: ClassVar[bool] = False

    @staticmethod
    def check(file: Path | None, scale: float) -> None:
        if file is None:
            raise MvsegError("The built-in scene has no file for habitat-sim to open. Leave out --renderer.")
        if scale != 1:
            raise MvsegError("--renderer habitat cannot scale a scene. Use the built-in renderer.")
        if file.suffix.lower() == ".ply" and not file.name.endswith("_semantic.ply"):
            raise MvsegError(f"habitat-sim cannot draw {file}, or any PLY but Replica's. Use the built-in renderer.")
        gpu_device()
        require_habitat()

    def __init__(self, world: World) -> None:
        if world.label_mesh and not world.file.dataset_config:
            raise MvsegError(
                f"habitat-sim gives no labels for {world.file.path} without "
                "a data set config that has `semantic_asset`. Download hm3d_annotated_basis.scene_dataset_config.json "
                "into the folder above the scene's."
            )
        self._scene = world.file
        self.layers = [] if world.file.class_of_instance is None else [INSTANCE, SEMANTIC]

    def open(self, size: tuple[int, int], hfov: float) -> AbstractContextManager[Draw]:
        return open_habitat(self._scene, size, hfov)


RENDERERS: dict[str, type[Renderer]] = {"builtin": BuiltinRenderer, "habitat": HabitatRenderer}
