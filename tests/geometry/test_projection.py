import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry import projection
from mvseg_cli.geometry.camera import (
    Camera,
    intrinsics_from_hfov,
    level_pose,
    orthonormalized,
    pixel_map,
    resize_intrinsics,
)
from tests.helpers import plain_iou, plain_projection

TOLERANCE = projection.Tolerance()


def shares(depths, cameras):
    maps = np.array([pixel_map(*cameras), pixel_map(*cameras[::-1])])
    pairs = np.array([0, 1]), np.array([1, 0]), maps, TOLERANCE
    sampled = projection.visible_shares(depths, projection.sample_pixels(depths), *pairs)
    return sampled, projection.exact_visible_shares(depths, depths, *pairs)


def test_a_wall_shifted_by_half_its_width_gives_a_third():
    cameras = [Camera(intrinsics_from_hfov((640, 480), 90), level_pose(np.array([x, 0, 0]), 0)) for x in (0, 2)]
    sampled, exact = shares(np.full((2, 480, 640), 2000, np.uint16), cameras)
    assert projection.iou_of_shares(*exact) == pytest.approx(1 / 3)
    assert projection.iou_of_shares(*sampled) == pytest.approx(1 / 3, abs=0.002)


@pytest.mark.parametrize("size", [(32, 24), (200, 150), (640, 480)])
@pytest.mark.parametrize("holes", ["random", "stripes", "patch"])
def test_sampling_holds_on_small_and_holey_depth(size, holes):
    depths = np.full((2, size[1], size[0]), 2000, np.uint16)
    if holes == "random":
        depths[np.random.default_rng(0).random(depths.shape) < 0.4] = 0
    elif holes == "stripes":
        depths[:, :, ::2] = 0
    else:
        depths[:, size[1] // 8 :] = 0
    cameras = [Camera(intrinsics_from_hfov(size, 90), level_pose(np.array([x, 0, 0]), 0)) for x in (0, 1)]
    sampled, exact = shares(depths, cameras)
    assert exact.min() > 0.3
    np.testing.assert_allclose(sampled, exact, atol=0.008)


def test_projection_between_different_cameras_equals_the_definition():
    generator = np.random.default_rng(1)
    depths = generator.integers(1950, 2050, (2, 60, 80)).astype(np.uint16) * (generator.random((2, 60, 80)) > 0.1)
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec([0.02, 0.05, 0.4]).as_matrix(), [0.3, -0.1, 0.02]
    a, b = Camera(intrinsics_from_hfov((80, 60), 90), np.eye(4)), Camera(intrinsics_from_hfov((80, 60), 70), pose)
    expected = plain_projection(depths[0], a, depths[1], b)
    assert 0.1 < (expected >= 0).mean() < 0.9
    np.testing.assert_array_equal(projection.project(depths[0], depths[1], pixel_map(a, b), TOLERANCE), expected)


def test_iou_of_the_real_scan_is_within_the_stated_bounds(kitchen):
    table = kitchen.pairs()
    rows = np.random.default_rng(0).choice(len(table.a), 120, replace=False)
    errors = np.array([abs(table.iou[row] - plain_iou(kitchen, table.a[row], table.b[row])) for row in rows])
    assert np.quantile(errors, 0.99) <= 0.01
    assert errors.max() <= 0.02


def test_a_resized_camera_sees_the_same_field():
    np.testing.assert_allclose(
        resize_intrinsics(intrinsics_from_hfov((640, 480), 70), (640, 480), (160, 120)),
        intrinsics_from_hfov((160, 120), 70),
    )


def test_orthonormalizing_is_close_and_then_changes_nothing():
    pose = level_pose(np.zeros(3), 33)
    pose[:3, :3] += np.random.default_rng(0).normal(0, 4e-4, (3, 3))
    fixed = orthonormalized(pose)
    np.testing.assert_allclose(fixed[:3, :3].T @ fixed[:3, :3], np.eye(3), atol=1e-14)
    np.testing.assert_allclose(fixed, pose, atol=2e-3)
    np.testing.assert_array_equal(orthonormalized(fixed), fixed)


@given(st.integers(0, 9999), st.integers(3, 70))
def test_every_landing_is_found(seed, width):
    """With a tolerance that lets every landing count, on any pose and on widths that end inside a group of lanes."""
    generator = np.random.default_rng(seed)
    depths = (generator.integers(300, 300 + seed + 1, (2, 9, width)) * (generator.random((2, 9, width)) > 0.2)).astype(
        np.uint16
    )
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = (
        Rotation.from_rotvec(generator.normal(0, 0.4, 3)).as_matrix(),
        generator.normal(0, 0.4, 3),
    )
    a, b = (Camera(intrinsics_from_hfov((width, 9), 90), own) for own in (np.eye(4), pose))
    loose, expected = projection.Tolerance(99, 0), plain_projection(depths[0], a, depths[1], b, metres=99)
    np.testing.assert_array_equal(projection.project(*depths, pixel_map(a, b), loose), expected)
    (share,) = projection.exact_visible_shares(depths, depths, [0], [1], pixel_map(a, b)[None], loose)
    assert share * np.count_nonzero(depths[1]) == pytest.approx((expected >= 0).sum())


@pytest.mark.parametrize("size", [(640, 480), (4096, 96)])
@pytest.mark.parametrize("seed", range(4))
def test_pixels_that_float32_would_round_the_other_way_land_as_defined(size, seed):
    """Among so many, dozens lie at the border of a pixel or of the tolerance, and some next to the other camera."""
    generator = np.random.default_rng(seed)
    far = (400, 3000, 3000, 65_000)[seed]
    depths = generator.integers(0.9 * far, far, (2, size[1], size[0])).astype(np.uint16)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(generator.normal(0, [0.005, 0.1, 0.005])).as_matrix()
    pose[:3, 3] = 0.01, 0.001, -0.37 if seed == 0 else 0.02
    a, b = (Camera(intrinsics_from_hfov(size, 90), own) for own in (np.eye(4), pose))
    metres = 1 if seed == 0 else 0.02
    expected = plain_projection(depths[0], a, depths[1], b, metres)
    assert np.count_nonzero(expected >= 0) > 400
    found = projection.project(*depths, pixel_map(a, b), projection.Tolerance(metres))
    np.testing.assert_array_equal(found, expected)
