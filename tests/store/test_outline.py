import numpy as np

import mvseg_cli
from mvseg_cli.geometry.holdout import viewpoints
from mvseg_cli.store.outline import outline


def assert_is_of_its_views(found, scene):
    np.testing.assert_array_equal(found.viewpoints, viewpoints(scene.cameras.world_from_camera))
    np.testing.assert_array_equal(found.thumbnails, scene.views.thumbnails())


def test_after_precompute_an_outline_opens_no_views(workspace, built_room):
    scene = workspace.scene("room")
    for file in scene.views.files():
        scene.views.path(file).unlink()
    assert_is_of_its_views(outline(scene), built_room)


def test_a_damaged_or_outdated_copy_is_passed_over(workspace, room_file):
    scene = workspace.scene("room")
    path = scene.folder / ".outline.h5"
    whole = path.read_bytes()
    path.write_bytes(whole[:-200] + bytes(100) + b"x" * 100)
    assert_is_of_its_views(outline(scene), scene)
    mvseg_cli.precompute(workspace)
    assert path.read_bytes() == whole

    (scene,) = mvseg_cli.render(workspace, room_file, size="64x48", grid=1.5, overwrite=True)
    assert_is_of_its_views(outline(scene), scene)
