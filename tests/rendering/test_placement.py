import numpy as np
import pytest

import mvseg_cli
from mvseg_cli.rendering.placement import Rules, place_cameras
from mvseg_cli.rendering.rasterizer import Rasterizer
from tests.helpers import ROOM, mesh_of

BOXES = [(np.array(low), np.array(high)) for _, low, high, *_ in ROOM]
NO_CEILING = BOXES[:1] + BOXES[2:]
GARDEN = ((-20, -0.3, -20), (20, -0.2, 20))


def place(boxes, **rules):
    return place_cameras(Rasterizer(mesh_of(boxes)), None, Rules(**rules))


def test_cameras_stand_on_free_floor_and_keep_their_distance():
    positions = place(BOXES, clearance=0.45).positions
    expected = []
    for x in np.arange(-2, 2.1, 0.5):
        for z in np.arange(-1.5, 1.6, 0.5):
            point = np.array([x, 1.5, z])
            distance = min(np.linalg.norm(point - point.clip(low, high)) for low, high in BOXES)
            over_furniture = any(np.abs(point - point.clip(low, high))[::2].max() <= 0.1001 for low, high in BOXES[6:9])
            if distance >= 0.45 and not over_furniture:
                expected.append(point)
    np.testing.assert_allclose(positions, expected, atol=1e-4)


@pytest.mark.parametrize(
    "boxes",
    [NO_CEILING, [*BOXES, GARDEN], [*BOXES, GARDEN, ((2.5, 2.6, -2), (6, 2.7, 2))]],
    ids=["no ceiling", "garden", "porch"],
)
def test_the_outside_changes_nothing(boxes):
    np.testing.assert_allclose(place(boxes).positions, place(BOXES).positions, atol=1e-4)


def test_every_storey_is_measured_from_its_own_floor():
    house = BOXES + [(low + [0, 2.8, 0], high + [0, 2.8, 0]) for low, high in BOXES]
    count = len(place(BOXES).positions)
    np.testing.assert_allclose(place(house).positions[:, 1], [1.5] * count + [4.3] * count, atol=1e-3)
    np.testing.assert_allclose(place(house, base_y=2.82).positions[:, 1], [4.32] * count)
    assert set(place(house, camera_y=1.4).positions[:, 1]) == {1.4}


def test_a_low_camera_stays_out_from_under_the_table():
    x, y, z = place(BOXES, height=0.4).positions.T
    assert np.allclose(y, 0.4, atol=1e-3)
    assert not ((x > 0.7) & (x < 1.7) & (z > 0.6) & (z < 1.4)).any()


def test_a_solid_block_has_no_camera_inside():
    x, _, z = place([*BOXES[:6], ((-0.9, -0.05, -0.9), (0.9, 2.65, 0.9))]).positions.T
    assert np.maximum(abs(x), abs(z)).min() > 1


@pytest.mark.parametrize(
    ("home", "floors"), [("2BedroomHouseWithBasement", [-1.5, 1.12]), ("3BedroomHouseWithAttic", [0, 2.62, 5.24])]
)
def test_real_homes_are_covered_on_every_storey(shared, tmp_path, home, floors):
    (scene,) = mvseg_cli.render(tmp_path, shared / f"homes/{home}.glb", size="32x24", grid=1.0)
    np.testing.assert_allclose(np.unique(scene.cameras.positions[:, 1].round(2)), np.add(floors, 1.5), atol=0.02)
    assert all((scene.folder / f"storey-{storey + 1}.png").exists() for storey in range(len(floors)))
    assert scene.cameras.depth_share.reshape(-1, 8).mean(1).min() > 0.8
