"""The split holds out spots of the scene, and stays as it was chosen."""

import shutil

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import MvsegError, Workspace
from mvseg_cli.geometry.camera import level_pose
from mvseg_cli.stages import render
from tests.helpers import cli, repair, write_photos


def route(laps, repeats):
    """A loop through the room in steps of 5 cm, with a centimetre of wobble from lap to lap."""
    generator, poses = np.random.default_rng(0), []
    for angle in np.tile(np.linspace(0, 2 * np.pi, 93, endpoint=False), laps):
        position = [0.75 * np.cos(angle), 1.4, 0.75 * np.sin(angle)] + generator.uniform(-0.005, 0.005, 3)
        poses += [level_pose(position, -np.degrees(angle) + generator.uniform(-0.5, 0.5))] * repeats
    return np.array(poses)


@pytest.mark.parametrize(("laps", "repeats"), [(1, 1), (2, 1), (1, 2), (3, 2)])
def test_no_training_frame_is_near_a_held_out_one(tmp_path, room_file, laps, repeats):
    poses = route(laps, repeats)
    np.savetxt(tmp_path / "poses.txt", poses.reshape(-1, 16))
    (scene,) = mvseg_cli.render(tmp_path / "w", room_file, size=(32, 24), poses=tmp_path / "poses.txt")
    held, training = poses[scene.held_out()], poses[scene.split("train")]
    metres = np.linalg.norm(held[:, None, :3, 3] - training[:, :3, 3], axis=2)
    degrees = np.degrees(np.arccos((held[:, :3, 2] @ training[:, :3, 2].T).clip(-1, 1)))
    assert not ((metres <= 0.1) & (degrees <= 10)).any()
    assert len(held) == round(len(poses) / 5)
    assert len(training) > 0.55 * len(poses)

    cli("export", tmp_path / "out", "-w", tmp_path / "w")
    (again,) = mvseg_cli.import_data(tmp_path / "again", tmp_path / "out", check=False)
    assert again.split_names() == scene.split_names()


def test_a_second_lap_joins_the_split_of_the_first(tmp_path, room_file):
    for laps in (1, 2):
        np.savetxt(tmp_path / "poses.txt", route(laps, 1).reshape(-1, 16))
        (scene,) = mvseg_cli.render(tmp_path, room_file, size=(32, 24), poses=tmp_path / "poses.txt", overwrite=True)
        if laps == 1:
            first = np.array(scene.held_out())
    assert scene.held_out() == [*first, *(first + 93)]


def test_a_photo_that_is_there_twice_is_not_on_both_sides(tmp_path):
    folder = write_photos(tmp_path / "set", 30)
    for path in sorted(folder.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"copy of {path.stem}"))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
    held, training = ({scene.views.sources()[view][-7:] for view in scene.split(own)} for own in ("test", "train"))
    assert held and training and not held & training


@pytest.mark.parametrize("holdout", [0, 0.5, 1])
def test_overwriting_and_repairing_keep_the_holdout(tmp_path, room_file, monkeypatch, holdout):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    words = "render", "--scene", room_file, "--size", "32x24", "-w", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(render, "_render_files", interrupted)
        cli(*words, "--grid", 1, "--holdout", holdout, fails=True)
    repair(tmp_path)
    for _ in range(2):
        scene = Workspace(tmp_path).scene("room")
        assert len(scene.held_out()) / len(scene) == pytest.approx(holdout, abs=0.08)
        cli(*words, "--grid", 0.7, "--overwrite")


def test_rendering_again_leaves_a_split_without_unused_views_as_it_is(tmp_path, room_file):
    np.savetxt(tmp_path / "poses.txt", route(1, 1).reshape(-1, 16))
    options = {"size": (32, 24), "poses": tmp_path / "poses.txt"}
    (scene,) = mvseg_cli.render(tmp_path / "w", room_file, **options)
    with scene.locked():
        # As format 1 made it.
        del scene.manifest.held_out["unused"]
    assert mvseg_cli.render(tmp_path / "w", room_file, **options)[0].split_names() == scene.split_names()


def test_split_shows_and_changes_it_with_no_other_option(workspace, tmp_path):
    (tmp_path / "split.csv").write_text("id,file,split\n3,000003.png,test\n5,room-000005.png,val\n")
    cli("split", "--file", tmp_path / "split.csv", "-w", workspace.root)
    count = len(workspace.scene("room"))
    assert f"{count - 2} train, 1 validation, 1 test" in cli("split", "-w", workspace.root).output
    assert workspace.scene("room").has("shards")
    (tmp_path / "split.csv").write_text("id,file,split\n1,000040.png,test\n")
    output = cli("split", "--file", tmp_path / "split.csv", "-w", workspace.root, fails=True).output
    assert "line 2: '000040.png' is not view 1" in output
    assert workspace.scene("room").held_out() == [3, 5]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test_set", "test"),
        ("val2017", "validation"),
        ("TestImages", "test"),
        ("held_out", "test"),
        ("my-eval", "test"),
        ("trainval", "train"),
        ("contest", "train"),
        ("train_test", None),
    ],
)
def test_folders_named_for_a_split(tmp_path, name, split):
    folder, homes = write_photos(tmp_path / "set", 6), ["Train2017"] * 3 + [name] * 3
    for kind in ("images", "masks"):
        for path, home in zip(sorted((folder / kind).iterdir()), homes, strict=True):
            (folder / kind / home).mkdir(exist_ok=True)
            path.rename(folder / kind / home / path.name)
    if split is None:
        with pytest.raises(MvsegError, match="two splits"):
            mvseg_cli.import_data(tmp_path / "w", folder)
    else:
        (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
        found = {
            (source.split("/")[0], own) for source, own in zip(scene.views.sources(), scene.split_names(), strict=True)
        }
        assert found == {("Train2017", "train"), (name, split)}
