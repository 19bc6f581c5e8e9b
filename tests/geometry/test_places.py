import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mvseg_cli.geometry import places as placing
from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov
from mvseg_cli.geometry.places import describe
from tests.geometry.test_surface import surface_of


def wall_views(origin=0.0):
    """Two views of a grey wall 2 m away, with a red square of 25 cm on it."""
    views = []
    for x in (0, 0.5):
        pose = np.eye(4)
        pose[:3, 3] = np.add([x, 0, 0], origin)
        camera, depth = Camera(intrinsics_from_hfov((192, 160), 90), pose), np.full((160, 192), 2000, np.uint16)
        inside = (np.abs(camera.lift(depth) - origin)[..., :2] < 0.125).all(-1)
        views.append((np.where(inside[..., None], [200, 0, 0], 128).astype(np.uint8), depth, camera))
    return views


def find_places(views, count):
    return placing.find_places(surface_of(views), count)


def described(color, depth, camera):
    return describe(camera.lift(depth), color).reshape(-1, 6)


@pytest.mark.parametrize("origin", [0, 5e6])
def test_a_pixel_belongs_to_the_nearest_centre_wherever_the_origin_is(origin):
    views = wall_views(origin)
    places, rows = find_places(views, 37), described(*views[0])
    distances = cdist(rows, places.centres)
    assert len(places.centres) == 37
    np.testing.assert_allclose(distances[np.arange(len(rows)), places.nearest(rows)], distances.min(1), atol=1e-5)


def test_a_small_object_has_its_own_place_in_both_views_and_weighs_most():
    views = wall_views()
    places = find_places(views, 12)
    for view in views:
        found = places.nearest(described(*view))
        np.testing.assert_array_equal(found == found[places.weights[found].argmax()], view[0][..., 1].ravel() == 0)


def test_points_that_one_view_alone_sees_make_no_place():
    views = wall_views()
    views[0][1][:30, :30] = 2500
    np.testing.assert_allclose(find_places(views, 12).centres[:, 2], 2)


def test_a_scene_with_little_surface_has_fewer_places():
    color, depth, camera = wall_views()[0]
    depth[2:] = depth[:, 2:] = 0
    assert 1 <= len(find_places([(color, depth, camera)], 1024).weights) <= 4
