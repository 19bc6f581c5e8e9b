"""A render job's mesh: loaded, in the Y-up world, and ready to draw."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvseg_cli.labels.class_lists import read_class_list
from mvseg_cli.labels.layers import SEMANTIC
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.rendering.habitat import HabitatScene, assumed_up
from mvseg_cli.rendering.mesh import Mesh
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.rendering.renderers import RENDERERS, World
from mvseg_cli.rendering.units import door_height
from mvseg_cli.sources.meshes.beside import Textures
from mvseg_cli.sources.meshes.orientation import WORLD_FROM_FILE, find_up_axis, require_metres
from mvseg_cli.stages.render_jobs import RenderJob
from mvseg_cli.support.cache import Cache
from mvseg_cli.support.errors import MvsegError

# Two, as a cluster's worker passes from one scene's tasks to the next's.
MESH_CACHE = Cache(2)


class PreparedMesh:
    def __init__(self, job: RenderJob) -> None:
        settings = job.settings
        back_end = RENDERERS[settings.renderer]
        if job.source:
            textures: Textures = "present" if settings.skip_missing_textures else "all"
            loaded = job.source.load(textures if back_end.NEEDS_TEXTURES else "none")
        else:
            from mvseg_cli.sources import demo  # slow to import, for scipy's rotations

            loaded = demo.load(settings.seed)
        self.origin = Path(job.origin)
        scale = settings.scale or 1.0
        require_metres(np.ptp(loaded.mesh.vertices, axis=0) * scale, self.origin, bool(settings.scale))
        self.up = settings.up or loaded.up or find_up_axis(loaded.mesh.transformed(np.eye(3) * scale), self.origin)

        def in_world(mesh: Mesh) -> Rasterizer:
            mesh = mesh.transformed(WORLD_FROM_FILE[self.up] * scale)
            return Rasterizer(mesh.one_sided() if settings.cull_backfaces else mesh)

        mesh = loaded.mesh if settings.shading == "auto" else replace(loaded.mesh, baked=settings.shading == "baked")
        if settings.classes:
            if SEMANTIC not in mesh.labels:
                raise MvsegError(f"{self.origin} has no class ids for --classes to name. Leave the option out.")
            class_list = read_class_list(settings.classes)
            mesh.labels[SEMANTIC] = class_list.check(mesh.labels[SEMANTIC], self.origin)
            mesh.spaces[SEMANTIC] = class_list.space
        self.rasterizer = in_world(mesh)
        self.door_height = door_height(mesh, WORLD_FROM_FILE[self.up][1] * scale)
        # A navmesh is in the world of the format's own up axis and unit.
        self.navmesh = loaded.navmesh if settings.navmesh and self.up == loaded.up and scale == 1 else None
        self.files = [*loaded.files, *filter(None, [self.navmesh])]
        self.redrawn = loaded.redrawn

        habitat_from_world = np.eye(4)
        habitat_from_world[:3, :3] = WORLD_FROM_FILE[assumed_up(self.origin)] @ WORLD_FROM_FILE[self.up].T
        file = replace(loaded.habitat or HabitatScene(self.origin), habitat_from_world=habitat_from_world)
        label_mesh = (in_world(painted.mesh), painted.class_of_instance) if (painted := loaded.label_mesh) else None
        self.renderer = back_end(World(self.rasterizer, list(mesh.labels), label_mesh, file, bool(settings.smooth)))
        self.layers = {name: mesh.spaces.get(name, LabelSpace()) for name in self.renderer.layers}


def prepared(job: RenderJob, load_id: str) -> PreparedMesh:
    """Loads once in each process for one `load_id`, so a long-lived worker never serves an old file's mesh."""
    return MESH_CACHE.get(load_id, functools.partial(PreparedMesh, job))
