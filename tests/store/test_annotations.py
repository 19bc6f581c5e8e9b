"""What people made stays with its view, and everything derived from it can be built again."""

import json
import shutil

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import Workspace
from mvseg_cli.stages.given import reframed
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.stages.verify import verify
from tests.helpers import cli, data_files, flip_bit, layer_images, read_image, repair, save_image, write_room


def give(workspace, folder, truth, *views, scale=1):
    """The true labels of some views, as the user's masks."""
    for view in views:
        save_image(
            folder / f"room-{view:06d}.png", truth.layer("semantic").image(view).repeat(scale, 0).repeat(scale, 1)
        )
    rows = "".join(f"{i},{name}\n" for i, name in truth.space("semantic").classes.items())
    (folder / "classes.csv").write_text(f"id,name\n{rows}")
    return add_labels(workspace, folder)[0].scene


@pytest.fixture
def scan(workspace, tmp_path):
    """The room's folder as a scan with no labels and no split."""
    cli("export", tmp_path / "out", "-w", workspace.root)
    folder = tmp_path / "out/room"
    for layer in ("semantic", "instance", "material", "regions"):
        shutil.rmtree(folder / layer)
    (folder / "views.csv").unlink()
    return folder


def by_pose(scene, values):
    return {scene.cameras.world_from_camera[view].round(4).tobytes(): value for view, value in values}


def test_a_lost_layer_is_rebuilt_after_two_rounds_of_masks_whose_folders_are_gone(scan, built_room, tmp_path):
    root = tmp_path / "w"
    mvseg_cli.import_data(root, scan)
    for name, views in (("first", (3, 40)), ("second", (41, 70))):
        give(root, tmp_path / name, built_room, *views)
        shutil.rmtree(tmp_path / name)
    (scene,) = mvseg_cli.propagate(root)
    whole = data_files(root)
    for rebuild in (lambda: repair(root), lambda: mvseg_cli.propagate(root)):
        shutil.rmtree(scene.folder / "layers/semantic")
        rebuild()
        assert data_files(root) == whole


@pytest.mark.parametrize("size", [(128, 96), (128, 64), (96, 128)])
def test_masks_and_the_split_follow_a_rendered_view_to_another_size_and_grid(workspace, room_file, tmp_path, size):
    before = mvseg_cli.render(workspace, room_file, size=(128, 96), grid=1, holdout=0.5, overwrite=True)[0]
    before = give(workspace, tmp_path / "masks", before, 3, 45, scale=2)
    splits, masked = by_pose(before, enumerate(before.split_names())), by_pose(before, before.masks().items())
    (scene,) = mvseg_cli.render(workspace, room_file, size=size, grid=0.5, overwrite=True)
    assert splits.items() < by_pose(scene, enumerate(scene.split_names())).items()
    assert by_pose(scene, scene.masks().items()) == masked
    for view, (mask,) in scene.masks().items():
        ids = read_image(scene.annotations_folder / mask.name)
        found, truth = (
            reframed(ids, mask.framing, scene.views_record.framing, size),
            scene.layer("semantic").image(view),
        )
        # A taller view shows rows that the mask does not.
        assert (found > 0).mean() == pytest.approx(min(1, 0.75 * size[0] / size[1]), abs=0.02)
        assert (found == truth)[found > 0].mean() > 0.98
        np.testing.assert_array_equal(scene.layer("given").image(view), np.where(found, found, truth))


def test_masks_wait_while_their_views_are_away(workspace, room_file, built_room, tmp_path):
    given = layer_images(give(workspace, tmp_path / "masks", built_room, 3, 45), "given")
    other_room = write_room(tmp_path / "room.obj", np.diag([-1, 1, -1]))
    for source, options in ((room_file, ["--height", 1.2]), (other_room, [])):
        output = cli(
            "render", "--scene", source, "--size", "64x48", "--grid", 1, *options, "--overwrite", "-w", workspace.root
        )
        assert "2 masks have no view now" in output.output
        assert "given" not in workspace.scene("room").contents
    (scene,) = mvseg_cli.render(workspace, room_file, size=(64, 48), grid=1, overwrite=True)
    assert layer_images(scene, "given") == given
    assert not verify(workspace)


def test_masks_and_the_split_follow_a_frame_through_renumbering_and_new_poses(scan, built_room, tmp_path):
    root, count = tmp_path / "w", len(built_room)
    mvseg_cli.import_data(root, scan, holdout=0.3)
    before = give(root, tmp_path / "masks", built_room, 3, 45)
    splits = before.split_names()
    for kind in ("rgb", "depth", "pose"):
        for path in sorted((scan / kind).iterdir(), reverse=True):
            shutil.copy(path, path.with_stem(f"{int(path.stem) + 1:06d}"))
    save_image(scan / "rgb/000000.png", 255 - read_image(scan / "rgb/000000.png"))
    for path in (scan / "pose").iterdir():
        np.savetxt(path, np.loadtxt(path) + np.eye(4, k=3))
    (scene,) = mvseg_cli.import_data(root, scan, size=(32, 24), holdout=0.3, overwrite=True)
    assert (len(scene), scene.split_names()[1:], list(scene.masks())) == (count + 1, splits, [4, 46])
    np.testing.assert_array_equal(scene.layer("semantic").image(46), built_room.layer("semantic").image(45)[1::2, 1::2])


def test_a_mask_is_not_used_once_its_frame_is_undistorted(scan, built_room, tmp_path):
    mvseg_cli.import_data(tmp_path / "w", scan)
    give(tmp_path / "w", tmp_path / "masks", built_room, 3)
    (scene,) = mvseg_cli.import_data(tmp_path / "w", scan, distortion=(0.1, 0, 0, 0, 0), check=False, overwrite=True)
    assert (scene.masks(), len(scene.annotations.masks)) == ({}, 1)


def test_replaced_masks_stay_on_disk(workspace, built_room, tmp_path):
    first = give(workspace, tmp_path / "first", built_room, 3, 45).masks()
    save_image(tmp_path / "second/room-000003.png", np.ones((48, 64), np.uint8))
    scene = add_labels(workspace, tmp_path / "second", overwrite=True)[0].scene
    assert list(scene.masks()) == [3]
    assert not any(mask.fault(scene.annotations_folder) for (mask,) in first.values())


def test_masks_that_came_by_import_survive_more_masks(workspace, built_room, tmp_path):
    save_image(tmp_path / "first/room-000003.png", np.ones((48, 64), np.uint8))
    add_labels(workspace, tmp_path / "first")
    cli("export", tmp_path / "out", "-w", workspace.root)
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "out")
    scene = give(tmp_path / "w", tmp_path / "second", built_room, 45)
    shutil.rmtree(scene.folder / "layers/given")
    repair(tmp_path / "w")
    scene = Workspace(tmp_path / "w").scene("room")
    assert (list(scene.masks()), np.unique(scene.layer("given").image(3)).tolist()) == ([3, 45], [1])


def test_a_class_map_outlives_its_file_its_layer_and_the_views(workspace, room_file, tmp_path):
    (tmp_path / "map.csv").write_text("name,target_name\nbed,furniture\ntable,furniture\nwall,building\n")
    expected = layer_images(mvseg_cli.remap(workspace, map=tmp_path / "map.csv")[0], "remapped")
    (tmp_path / "map.csv").unlink()
    for lost in ("layers/remapped", "annotations/maps"):
        shutil.rmtree(workspace.scene("room").folder / lost)
        repair(workspace)
    for size in ((32, 24), (64, 48)):
        mvseg_cli.render(workspace, room_file, size=size, grid=1, overwrite=True)
    assert layer_images(mvseg_cli.remap(workspace)[0], "remapped") == expected
    assert mvseg_cli.remap(workspace, reset=True)[0].space("remapped").name == "ade20k"


@pytest.mark.parametrize("damage", [flip_bit, lambda path: path.unlink()], ids=["corrupt", "missing"])
def test_damage_to_each_annotation_and_to_the_manifest_is_repaired(workspace, built_room, tmp_path, damage):
    cli("split", "--holdout", 0.4, "-w", workspace.root)
    folder = give(workspace, tmp_path / "masks", built_room, 3).folder
    shutil.rmtree(tmp_path / "masks")
    for path in (folder / "scene.json", folder / "annotations/index.json", *folder.glob("annotations/masks/*")):
        whole = path.read_bytes()
        damage(path)
        (problem,) = repair(workspace)
        assert str(path) in problem.what
        assert path.read_bytes() == whole


def test_no_change_to_the_manifest_moves_a_held_out_view_unseen(workspace):
    scene = workspace.scene("room")
    path, held_out = scene.manifest_file.path, scene.held_out()
    content = json.loads(path.read_text())
    content["held_out"]["test"][0] ^= 3
    for version in (2, 1):
        path.write_text(json.dumps(content | {"format_version": version}))
        assert "scene.json is corrupt" in cli("verify", "-w", workspace.root, fails=True).output
        assert workspace.scene("room").held_out() == held_out


@pytest.mark.parametrize("lost", ["annotations", "manifest"])
def test_either_half_of_a_scene_brings_back_the_other(workspace, built_room, room_file, tmp_path, lost):
    cli("split", "--holdout", 0.4, "-w", workspace.root)
    before = give(workspace, tmp_path / "masks", built_room, 3, 45)
    expected = before.held_out(), layer_images(before, "given")
    if lost == "annotations":
        shutil.rmtree(before.annotations_folder)
    else:
        for path in before.folder.glob("*scene.json"):
            path.write_text("{")
        assert "again with --overwrite" in cli("verify", "-w", workspace.root, fails=True).output
        mvseg_cli.render(workspace, room_file, size=(64, 48), grid=1, overwrite=True)
    assert not verify(workspace)
    scene = workspace.scene("room")
    assert (scene.held_out(), layer_images(scene, "given"), list(scene.masks())) == (*expected, [3, 45])


def test_a_mask_that_is_lost_twice_over_is_named_and_the_advice_ends(workspace, built_room, tmp_path):
    scene = give(workspace, tmp_path / "masks", built_room, 3, 45)
    (scene.annotations_folder / scene.masks()[3][0].name).unlink()
    shutil.rmtree(scene.folder / "layers/given")
    assert "the mask of view 3, is missing" in cli("propagate", "-w", workspace.root, fails=True).output
    assert "room-000003.png" in repair(workspace)[0].what
    assert list(workspace.scene("room").masks()) == [45]
