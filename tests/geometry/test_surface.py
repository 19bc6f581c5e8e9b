import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov
from mvseg_cli.geometry.completion import Guess, fill_by_color, name_segments
from mvseg_cli.geometry.coverage import views_to_label
from mvseg_cli.geometry.fusion import Sums, adds_to, cell_size, fused, view_sums
from mvseg_cli.geometry.likeness import pooled_features
from mvseg_cli.geometry.surface import Grid


def sums_of(views):
    grid = Grid(views[0][2].world_from_camera[:3, 3], cell_size((depth, camera) for _, depth, camera in views))
    return Sums.joined(view_sums(*view, grid) for view in views), grid


def surface_of(views):
    return fused(*sums_of(views))


def wall(count, noise=0.0, drift=0.0, holes=0.0, origin=0.0):
    """Views of a wall 2 m away, whose left half is red and whose right half is blue."""
    generator, views = np.random.default_rng(0), []
    for index in range(count):
        pose = np.eye(4)
        pose[:3, 3] = origin + np.array([generator.uniform(-0.1, 0.1), 0, drift * index / count])
        camera = Camera(intrinsics_from_hfov((160, 120), 60), pose)
        is_left = camera.lift(np.full((120, 160), 2000))[..., :1] < origin
        depth = generator.normal(2000, 1000 * noise, (120, 160)) * (generator.random((120, 160)) >= holes)
        views.append((np.where(is_left, [200, 0, 0], [0, 0, 200]).astype(np.uint8), depth.astype(np.uint16), camera))
    return views


@pytest.mark.parametrize("origin", [0, 5e6])
def test_cells_have_the_walls_position_normal_colour_and_area(origin):
    surface = surface_of(wall(4, origin=origin))
    np.testing.assert_allclose(surface.positions[:, 2] - origin, 2, atol=1e-3)
    np.testing.assert_allclose(surface.normals, np.tile([0, 0, -1], (len(surface.keys), 1)), atol=1e-3)
    x = surface.positions[:, 0] - origin
    assert (surface.colors[x < -0.03] == [200, 0, 0]).all() and (surface.colors[x > 0.03] == [0, 0, 200]).all()
    assert len(surface.keys) * 0.03**2 == pytest.approx(2.45 * 1.73, rel=0.06)


def test_noise_holes_and_drift_leave_each_half_one_segment():
    views = wall(24, noise=0.005, drift=0.05, holes=0.2)
    surface = surface_of(views)
    color, depth, camera = views[7]
    segments = surface.segments_at(camera.lift(depth))
    assert (segments[depth == 0] == -1).all()
    halves = [np.bincount(segments[(depth > 0) & (color[..., channel] > 0)]) for channel in (0, 2)]
    assert halves[0].argmax() != halves[1].argmax()
    assert all(own.max() > 0.85 * own.sum() for own in halves)


def test_more_views_of_the_same_surface_add_no_cells_and_are_passed_over():
    views = wall(60)
    (few, _), (many, grid) = sums_of(views[:20]), sums_of(views)
    assert len(many.keys) < 1.03 * len(few.keys)
    _, depth, camera = views[3]
    assert not adds_to(many, depth, camera, grid)
    assert adds_to(many, depth + 500, camera, grid)


def test_a_point_finds_its_own_cell_or_a_touching_one_and_no_other():
    surface = surface_of(wall(2))
    points = np.random.default_rng(0).uniform([-1.5, -1, 1.85], [1.5, 1, 2.15], (3000, 3))
    cells, metres = surface.cells_at(points), KDTree(surface.positions).query(points)[0]
    assert (cells[metres < 0.03] >= 0).all() and (cells[metres > 0.06 * 3**0.5] == -1).all()
    assert np.abs(surface.positions[cells] - points)[cells >= 0].max() < 0.06
    np.testing.assert_array_equal(surface.cells_at(surface.positions), np.arange(len(surface.keys)))


def test_pooled_features_are_the_sums_over_each_segments_pixels():
    generator = np.random.default_rng(0)
    segments, features = generator.integers(-1, 4, (12, 20)) * 3, generator.random((3, 5, 7))
    found, pixels, sums = pooled_features(segments, features)
    assert found.tolist() == [0, 3, 6, 9]
    for segment, count, own in zip(found, pixels, sums, strict=True):
        assert count == (segments == segment).sum()
        np.testing.assert_allclose(own, features.repeat(4, 0).repeat(4, 1)[segments == segment].sum(0), rtol=1e-5)


def test_the_next_view_is_the_one_with_a_new_kind_of_thing_however_small():
    # Four walls that are alike, and a vase. View 1 shows three new walls, and view 2 a known wall with the vase.
    described = np.array([[0, 0], [0, 0.01], [0, 0.02], [0, 0.03], [2, 0]], np.float32)
    shares = sparse.csr_array([[1, 0, 0, 0, 0], [0, 0.3, 0.3, 0.4, 0], [0.99, 0, 0, 0, 0.01]], dtype=np.float32)
    assert list(itertools.islice(views_to_label(shares, described, [0]), 2)) == [2, 1]


def test_segments_take_the_class_of_those_like_them_and_strangers_get_no_confidence():
    described = np.array([[0, 0], [2, 0], [0.1, 0], [1.9, 0.1], [1, 0], [0, 9]], np.float32)
    labelled = sparse.csr_array(([0.1, 0.1], ([0, 1], [7, 300])), (6, 65536))
    ids, confidence = name_segments(described, labelled)
    assert ids[:4].tolist() == [7, 300, 7, 300]
    assert confidence[:4].min() > 0.9 and 0.4 < confidence[4] < 0.6 and confidence[5] < 0.01


def test_a_hole_takes_the_label_of_its_own_colour_and_not_of_its_neighbour():
    color = np.full((60, 80, 3), 220, np.uint8)
    color[20:50, 10:40], color[5:15, 60:75] = 20, (200, 0, 0)
    ids = np.where(color[..., 1] == 220, 1, 0).astype(np.uint16)
    ids[22:28, 12:38] = 2
    filled = fill_by_color(color, Guess(ids, np.float32(ids > 0)), ids == 0)
    assert (filled.ids[22:48, 12:38] == 2).all() and 0.5 < filled.confidence[40, 20] < 0.9
    assert not filled.confidence[7:13, 62:73].any()
    np.testing.assert_array_equal(filled.ids[ids > 0], ids[ids > 0])
