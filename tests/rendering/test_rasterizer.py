import numpy as np
import pytest
import trimesh

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, level_pose
from mvseg_cli.rendering.mesh import Material, Mesh, Texture
from mvseg_cli.rendering.rasterizer import Rasterizer

SIZE = (64, 48)
INTRINSICS = intrinsics_from_hfov(SIZE, 90)
AT_ORIGIN = Camera(INTRINSICS, np.eye(4))
QUAD = np.array([[0, 1, 2], [0, 2, 3]])


@pytest.mark.parametrize("offset", [0, 4e6])
def test_a_triangle_soup_equals_ray_casting(offset):
    """Sizes vary so that the triangles cross the near plane, hide clusters and fall between pixels."""
    generator = np.random.default_rng(0)
    corners = (
        generator.uniform(-3, 3, (3000, 1, 3))
        + generator.normal(size=(3000, 3, 3)) * np.geomspace(0.01, 0.5, 3000)[:, None, None]
    )
    rays = np.dstack([*np.indices(SIZE[::-1])[::-1], np.ones(SIZE[::-1])]).reshape(-1, 3) @ np.linalg.inv(INTRINSICS).T
    a, e1, e2 = corners[:, 0], corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    determinant = rays @ np.cross(e2, e1).T
    u, v = rays @ np.cross(e2, -a).T / determinant, rays @ np.cross(-a, e1).T / determinant
    z = (np.cross(-a, e1) * e2).sum(1) / determinant
    z[(u < 0) | (v < 0) | (u + v > 1) | (z < 0.5)] = np.inf
    pose = np.eye(4)
    pose[:3, 3] = offset
    mesh = Mesh(corners.reshape(-1, 3) + offset, np.arange(9000).reshape(-1, 3), labels={"id": np.arange(1, 3001)})
    frame = Rasterizer(mesh).render(Camera(INTRINSICS, pose), SIZE, near=0.5)
    hit = np.isfinite(z.min(1))
    np.testing.assert_array_equal(frame.labels["id"].ravel(), np.where(hit, z.argmin(1) + 1, 0))
    np.testing.assert_allclose(frame.depth.ravel(), np.where(hit, z.min(1) * 1000, 0), atol=0.51)


def test_a_closed_surface_has_no_cracks():
    for shape in (
        trimesh.creation.icosphere(4, 2),
        trimesh.creation.box([4, 4, 4]).subdivide().subdivide().subdivide(),
    ):
        rasterizer = Rasterizer(Mesh(shape.vertices, shape.faces))
        for yaw in range(0, 360, 45):
            assert rasterizer.render(
                Camera(intrinsics_from_hfov((65, 65), 90), level_pose(np.zeros(3), yaw)), (65, 65)
            ).depth.all()


def test_vertex_colours_are_perspective_correct():
    floor = np.array([[-50, 1, -1], [50, 1, -1], [50, 1, 9], [-50, 1, 9.0]])
    frame = Rasterizer(Mesh(floor, QUAD, colors=np.uint8([[0] * 3] * 2 + [[250] * 3] * 2))).render(AT_ORIGIN, SIZE)
    seen = frame.depth > 0
    assert seen.mean() > 0.3
    np.testing.assert_allclose(frame.color[seen][:, 0], (frame.depth[seen] / 1000 + 1) * 25, atol=0.6)


def test_a_distant_checkerboard_is_grey_and_not_noise():
    checks = np.full((256, 256, 4), 255, np.uint8)
    checks[np.indices((256, 256)).sum(0) % 2 == 0, :3] = 0
    wall = np.array([[-9, -9, 3], [9, -9, 3], [9, 9, 3], [-9, 9, 3.0]])
    frame = Rasterizer(Mesh(wall, QUAD, [Material(texture=Texture(checks))], uv=wall[:, :2] / 2.3)).render(
        AT_ORIGIN, SIZE
    )
    assert np.abs(frame.color.astype(int) - 128).max() <= 2


def test_coplanar_surfaces_and_lighting_are_the_same_from_every_view():
    floor = np.array([[-9, 0, -9], [9, 0, -9], [9, 0, 9], [-9, 0, 9.0]])
    rug = floor[[1, 2, 3, 0]] * 0.9
    rasterizer = Rasterizer(
        Mesh(np.vstack([floor, rug]), np.vstack([QUAD, QUAD + 4]), labels={"id": np.array([1, 1, 2, 2])}, baked=False)
    )
    frames = [
        rasterizer.render(Camera(INTRINSICS, level_pose(np.array([0.3, 1.1, 0.2]), yaw)), SIZE)
        for yaw in range(0, 360, 37)
    ]
    assert all((frame.labels["id"][34:] == 2).all() for frame in frames)
    assert len(np.unique([frame.color[34:] for frame in frames])) == 1
