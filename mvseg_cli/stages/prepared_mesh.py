"""A render job's mesh: loaded, in the Y-up world, and ready to draw."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.geometry.camera import Camera
from mvseg_cli.labels.spaces import LabelSpace, read_class_list
from mvseg_cli.rendering.habitat import HabitatScene
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.rendering.rasterizer import Frame, Rasterizer
from mvseg_cli.sources.meshes.orientation import WORLD_FROM_FILE, find_up_axis, require_metres
from mvseg_cli.stages.render_settings import RenderJob
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.errors import MvsegError

# Two, as a cluster's worker passes from one scene's tasks to the next's.
MESH_CACHE = Cache(2)


class PreparedMesh:
    def __init__(self, job: RenderJob) -> None:
        settings = job.settings
        if job.source:
            loaded = job.source.load(textures=settings.renderer == "builtin")
        else:
            from mvseg_cli.sources import demo  # slow to import, for scipy's rotations

            loaded = demo.load(settings.seed)
        self.origin = job.source.path if job.source else Path("demo")
        scale = settings.scale or 1.0
        require_metres(np.ptp(loaded.mesh.vertices, axis=0) * scale, self.origin, bool(settings.scale))
        self.up = settings.up or loaded.up or find_up_axis(loaded.mesh.transformed(np.eye(3) * scale), self.origin)

        def in_world(mesh: Mesh) -> Rasterizer:
            mesh = mesh.transformed(WORLD_FROM_FILE[self.up] * scale)
            return Rasterizer(mesh.one_sided() if settings.cull_backfaces else mesh)

        mesh = loaded.mesh if settings.shading == "auto" else replace(loaded.mesh, baked=settings.shading == "baked")
        if settings.classes:
            if "semantic" not in mesh.labels:
                raise MvsegError(f"{self.origin} has no class ids for --classes to name. Leave the option out.")
            class_list = read_class_list(settings.classes)
            mesh.labels["semantic"], mesh.spaces["semantic"] = (
                class_list.check(mesh.labels["semantic"], self.origin),
                class_list.space,
            )
        self.rasterizer = in_world(mesh)
        self._label_mesh = loaded.label_mesh and (in_world(loaded.label_mesh.mesh), loaded.label_mesh.class_of_instance)
        # A navmesh is in the world of the format's own up axis and unit.
        self.navmesh = loaded.navmesh if settings.navmesh and self.up == loaded.up and scale == 1 else None
        self.files = [*loaded.files, *filter(None, [self.navmesh])]

        habitat_from_world = np.eye(4)
        habitat_from_world[:3, :3] = WORLD_FROM_FILE["z"] @ WORLD_FROM_FILE[self.up].T
        self.habitat = replace(loaded.habitat or HabitatScene(self.origin), habitat_from_world=habitat_from_world)
        names = ["instance", "semantic"] if self._label_mesh else list(mesh.labels)
        if settings.renderer == "habitat":
            names = [] if self.habitat.class_of_instance is None else ["instance", "semantic"]
            if self._label_mesh and not self.habitat.dataset_config:
                raise MvsegError(
                    f"habitat-sim gives no labels for {self.origin} without "
                    "hm3d_annotated_basis.scene_dataset_config.json. "
                    "Download it into the folder above the scene's."
                )
        self.layers = {name: mesh.spaces.get(name, LabelSpace()) for name in names}

    def render(self, camera: Camera, size: tuple[int, int]) -> Frame:
        frame = self.rasterizer.render(camera, size)
        if not self._label_mesh:
            return frame
        rasterizer, class_of_instance = self._label_mesh
        painted = rasterizer.render(camera, size).color
        instance = (painted[..., 0] | painted[..., 1].astype(np.uint16) << 8) * (frame.depth > 0)
        return replace(frame, labels={"instance": instance, "semantic": class_of_instance[instance]})


def prepared(job: RenderJob, ticket: str) -> PreparedMesh:
    """Loads once in each process for one `ticket`, so a long-lived worker never serves an old file's mesh."""
    return MESH_CACHE.get(ticket, functools.partial(PreparedMesh, job))
