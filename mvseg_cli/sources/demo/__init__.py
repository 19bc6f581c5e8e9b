"""The built-in scene: a generated, seeded, furnished flat with Replica classes and DMS materials."""

from mvseg_cli.sources.demo.builder import Builder
from mvseg_cli.sources.demo.flat import build_flat
from mvseg_cli.sources.demo.lighting import bake_lighting
from mvseg_cli.sources.meshes.loaded import MeshScene


def load(seed: int) -> MeshScene:
    builder = Builder(seed)
    lights = build_flat(builder)
    mesh = builder.mesh()
    mesh.colors = bake_lighting(mesh, lights, builder.glowing())
    return MeshScene(mesh)
