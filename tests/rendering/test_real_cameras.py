"""Varied views, a real camera's intrinsics, and smooth edges."""

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli.geometry.camera import Camera, intrinsics_from_hfov, resize_intrinsics
from mvseg_cli.rendering.mesh import Material, Part, join_parts
from mvseg_cli.rendering.rasterizer import Rasterizer
from mvseg_cli.rendering.varying import tilted_pose
from mvseg_cli.stages.labels import add_labels
from tests.helpers import ROOM, box, cli, save_image

SMALL = {"size": "64x48", "grid": 1.0}


def metres_from_the_boxes(points):
    gaps = [np.maximum(np.maximum(np.subtract(low, points), np.subtract(points, high)), 0) for _, low, high, *_ in ROOM]
    return np.linalg.norm(gaps, axis=-1).min(0)


def test_varied_views_lie_in_their_ranges_and_share_their_grid_points_split(built_room, room_file, tmp_path):
    (tmp_path / "robot.toml").write_text(
        f"source = '{room_file}'\nvaried = 6\nvaried-heights = [0, 9]\n"
        "varied_pitches = [-30, -10]\nvaried_rolls = [2, 5]"
    )
    (scene,) = mvseg_cli.render(tmp_path / "w", tmp_path / "robot.toml", **SMALL)
    poses = scene.cameras.world_from_camera.reshape(-1, 14, 4, 4)
    np.testing.assert_array_equal(poses[:, :8].reshape(-1, 4, 4), built_room.cameras.world_from_camera)
    assert (np.reshape(scene.split_names(), (-1, 14)) == np.array(built_room.split_names())[::8, None]).all()
    assert (poses[..., [0, 2], 3] == poses[:, :1, [0, 2], 3]).all()

    right, down, ahead, positions = poses[:, 8:, :3].reshape(-1, 3, 4).transpose(2, 0, 1)
    pitches, rolls = np.degrees([np.arcsin(ahead[:, 1]), np.arctan2(-right[:, 1], -down[:, 1])])
    assert -30 <= pitches.min() < -27 and -13 < pitches.max() <= -10
    assert 2 <= rolls.min() < rolls.max() <= 5
    assert 0.2 <= positions[:, 1].min() < 0.5 and 2.1 < positions[:, 1].max() <= 2.4
    assert metres_from_the_boxes(positions).min() >= 0.2


def test_varied_views_are_seeded_and_more_of_them_keep_the_first(room_file, tmp_path):
    def view_ids(name, **options):
        return mvseg_cli.render(tmp_path, room_file, name=name, **SMALL, **options)[0].manifest.view_ids

    few = view_ids("few", varied=1)
    assert set(few) < set(view_ids("many", varied=2))
    assert len(set(few) - set(view_ids("other", varied=1, seed=1))) == len(few) // 9


def test_level_varied_views_at_one_height_are_held_out_with_their_grid_point(built_room, room_file, tmp_path):
    ranges = {"varied_heights": (0.4, 0.4), "varied_pitches": (0, 0), "varied_rolls": (0, 0)}
    (scene,) = mvseg_cli.render(tmp_path, room_file, varied=3, **ranges, **SMALL)
    assert (np.reshape(scene.split_names(), (-1, 11)) == np.array(built_room.split_names())[::8, None]).all()


def test_a_real_cameras_views_show_the_boxes_and_masks_follow_them(workspace, room_file, tmp_path):
    save_image(tmp_path / "masks/000009.png", np.where(np.arange(64) < 32, 1, 2).astype(np.uint8)[None].repeat(48, 0))
    (tmp_path / "masks/classes.csv").write_text("id,name\n1,left\n2,right\n")
    add_labels(workspace, tmp_path / "masks")
    (scene,) = mvseg_cli.render(workspace, room_file, intrinsics=(50, 45, 27.5, 25), overwrite=True, **SMALL)
    np.testing.assert_array_equal(scene.cameras.intrinsics[0], [[50, 0, 27.5], [0, 45, 25], [0, 0, 1]])
    assert metres_from_the_boxes(scene.cameras[9].lift(scene.views.depth(9))).max() < 0.002
    is_left = scene.layer("given").require(9) == scene.space("given").ids_of(["left"])
    assert (is_left == (np.arange(64) < 28)).all()
    refused = cli("render", "--scene", "demo", "--intrinsics", 900, 900, 640, 360, "-w", tmp_path, fails=True)
    assert "--size" in refused.output


@pytest.mark.parametrize("angles", [(20, -15, 5), (130, -30, -8), (250, 10, 40)])
def test_smooth_edges_come_close_to_many_samples_a_pixel(angles):
    parts = [Part(box(low, high).vertices, box(low, high).faces, i) for i, (_, low, high, *_) in enumerate(ROOM)]
    rasterizer, size = Rasterizer(join_parts(parts, [Material(color=color) for *_, color in ROOM])), (160, 120)
    pose, intrinsics = tilted_pose(np.array([0.5, 1.4, 0.4]), *angles), intrinsics_from_hfov(size, 90)
    hard = rasterizer.render(Camera(intrinsics, pose), size)
    smooth = rasterizer.smoothed(hard, Camera(intrinsics, pose))
    fine = rasterizer.render(Camera(resize_intrinsics(intrinsics, size, (1280, 960)), pose), (1280, 960))
    expected = fine.color.reshape(120, 8, 160, 8, 3).mean((1, 3))
    assert np.square(smooth.color - expected).sum() < 0.4 * np.square(hard.color - expected).sum()


def test_smoothing_is_the_default_and_leaves_depth_and_labels_exact(built_room, room_file, tmp_path):
    (hard,) = mvseg_cli.render(tmp_path, room_file, smooth=False, **SMALL)
    for view in range(0, len(hard), 9):
        np.testing.assert_array_equal(hard.views.depth(view), built_room.views.depth(view))
        np.testing.assert_array_equal(hard.layer("instance").image(view), built_room.layer("instance").image(view))
    assert 0 < (hard.views.color(9) != built_room.views.color(9)).mean() < 0.15
