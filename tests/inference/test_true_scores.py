"""No score is of views that the model has seen, and none outlives what it was a score of."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.inference import segmenter
from mvseg_cli.inference.export_model import export_model
from mvseg_cli.inference.predict import predict
from mvseg_cli.inference.relighting import relit
from tests.helpers import TINY, cli, read_image, save_image, write_photos, write_room


def finetune(workspace, *scenes, **options):
    return mvseg_cli.finetune(workspace, "semantic", scenes, **TINY | {"steps": 1, "crop": 32} | options)


def refused(workspace, run, scene):
    with pytest.raises(MvsegError, match="now holds out"):
        mvseg_cli.evaluate(workspace, run.name, scene, cpus=1)
    return True


@pytest.mark.parametrize("name", ["background", "unknown", "void", "none", "wall"])
@pytest.mark.parametrize("ids", [(0, 1), (7, 1)])
def test_a_class_that_the_user_named_is_learnt_at_any_id(tmp_path, name, ids):
    folder = write_photos(tmp_path / "set", 6, ids, (name, "chair"))
    (scene,) = mvseg_cli.import_data(tmp_path / "w", folder)
    names = np.vectorize(scene.space("semantic").classes.get)(scene.layer("semantic").image(0))
    np.testing.assert_array_equal(names, np.where(read_image(folder / "masks/000.png") == 1, "chair", name))
    assert sorted(finetune(tmp_path / "w").config.classes.classes.values()) == sorted([name, "chair"])


def test_background_and_chair_are_told_apart_and_one_class_alone_is_refused(tmp_path):
    mvseg_cli.import_data(tmp_path / "w", write_photos(tmp_path / "set", 20))
    finetune(tmp_path / "w", steps=60, crop=48)
    result = mvseg_cli.evaluate(tmp_path / "w", cpus=1)
    assert [(row["name"], row["iou"] > 0.6) for row in result["classes"]] == [("chair", True), ("background", True)]
    mvseg_cli.import_data(tmp_path / "one", write_photos(tmp_path / "other", 6, names=("unlabelled", "chair")))
    with pytest.raises(MvsegError, match="only the class 'chair'"):
        finetune(tmp_path / "one")


def test_one_more_photo_moves_no_other_between_the_splits(tmp_path):
    folder = write_photos(tmp_path / "set", 51)
    for kind in ("images", "masks"):
        (folder / kind / "000.png").rename(tmp_path / f"{kind}.png")
    before = mvseg_cli.import_data(tmp_path / "w", folder)[0].split_names()
    finetune(tmp_path / "w")
    for kind in ("images", "masks"):
        (tmp_path / f"{kind}.png").rename(folder / kind / "000.png")
    assert mvseg_cli.import_data(tmp_path / "w", folder, overwrite=True)[0].split_names()[1:] == before
    assert mvseg_cli.evaluate(tmp_path / "w", cpus=1)["views"] >= 10


def test_seen_views_are_known_at_another_size_by_another_name_and_through_every_start(workspace, room_file, tmp_path):
    cli("export", tmp_path / "out", "-w", workspace.root)
    cli("split", "--holdout", 0, "-w", workspace.root)
    direct = finetune(workspace)
    mvseg_cli.pretrain(workspace, steps=1, **TINY)
    mvseg_cli.import_data(workspace, write_photos(tmp_path / "set", 6))
    exported = export_model(workspace, "pretrain").folder / "encoder.safetensors"
    copied = shutil.copy(workspace.run("pretrain").checkpoint_path, tmp_path / "copy.safetensors")
    indirect = [finetune(workspace, "set", init=str(start)) for start in ("pretrain", exported, copied)]
    indirect.append(finetune(workspace, "set", init=indirect[0].name))

    mvseg_cli.render(workspace, room_file, size=(96, 48), grid=1, holdout=0.2, overwrite=True)
    mvseg_cli.render(workspace, room_file, size=(64, 48), grid=0.5, name="again")
    mvseg_cli.import_data(workspace, tmp_path / "out", size=(48, 36), name="exported")
    for kind in ("depth", "pose"):
        shutil.rmtree(tmp_path / "out/room" / kind)
    mvseg_cli.import_data(workspace, tmp_path / "out", name="photos")
    assert all(refused(workspace, direct, scene) for scene in ("room", "again", "exported", "photos"))
    assert all(refused(workspace, run, "again") for run in indirect)

    mvseg_cli.render(tmp_path / "elsewhere", room_file, size=(64, 48), grid=1)
    with pytest.raises(MvsegError, match="now holds out"):
        finetune(tmp_path / "elsewhere", init=str(exported))


def test_resized_photos_are_known(tmp_path):
    mvseg_cli.import_data(tmp_path / "w", write_photos(tmp_path / "set", 12), holdout=0)
    run = finetune(tmp_path / "w")
    for path in (tmp_path / "set").glob("*/*.png"):
        Image.open(path).resize((128, 96), Image.Resampling.NEAREST).save(path)
    mvseg_cli.import_data(tmp_path / "w", tmp_path / "set", name="larger")
    assert refused(tmp_path / "w", run, "larger")


def test_each_scene_has_a_row_that_is_kept_and_seen_and_unseen_are_never_pooled(workspace, tmp_path):
    # Another room, on the very same grid of poses.
    mvseg_cli.render(workspace, write_room(tmp_path / "other.obj", np.diag([-1, 1, -1])), size=(64, 48), grid=1)
    run = finetune(workspace, "room", steps=30)
    alone = {name: mvseg_cli.evaluate(workspace, scenes=name, cpus=1) for name in ("room", "other")}
    (kept,) = json.loads(cli("status", "--json", "-w", workspace.root).stdout)["runs"]
    assert {row["scene"]: row["miou"] for row in kept["scores_by_scene"]} == {n: r["miou"] for n, r in alone.items()}

    both = mvseg_cli.evaluate(workspace, run.name, ["room", "other"], cpus=1)
    assert (both["scenes"], both["miou"]) == (["other"], alone["other"]["miou"])
    room, other = both["rows"]
    assert (room["trained_on"], other["trained_on"], other["distance"]) == (True, False, None)
    scene = workspace.scene("room")
    poses, held = scene.cameras.world_from_camera, scene.held_out()
    gaps = np.linalg.norm(poses[held, None, :3, 3] - poses[scene.split("train"), :3, 3], axis=2).min(1)
    assert room["distance"]["least_metres"] == pytest.approx(gaps.min())
    assert f"typically {np.median(gaps):.2f} m and 0°" in cli("evaluate", "-w", workspace.root).output


def test_a_score_goes_from_the_status_and_the_report_when_the_split_changes(workspace):
    def shown():
        cli("report", "-w", workspace.root)
        return "mIoU" in cli("status", "-w", workspace.root).output, "mIoU" in (
            workspace.root / "report.html"
        ).read_text()

    finetune(workspace)
    mvseg_cli.evaluate(workspace, cpus=1)
    assert shown() == (True, True)
    cli("split", "--holdout", 0.5, "-w", workspace.root)
    assert shown() == (False, False)
    cli("split", "--holdout", 0.2, "-w", workspace.root)
    assert shown() == (True, True)


def test_an_edited_map_file_gives_a_new_run(workspace, tmp_path):
    (tmp_path / "map.csv").write_text("name,target_name\nbed,furniture\nwall,building\n")
    mvseg_cli.remap(workspace, map=tmp_path / "map.csv")
    first = finetune(workspace, classes="remapped")
    assert finetune(workspace, classes="remapped").name == first.name
    (tmp_path / "map.csv").write_text("name,target_name\nbed,furniture\nwall,building\n*,other\n")
    second = finetune(workspace, classes="remapped")
    assert list(second.config.classes.classes.values()) == ["building", "furniture", "other"]
    assert workspace.scene("room").contents["remapped"].unmapped_share == 0


def test_the_relit_score_is_that_of_fixed_relit_photos(workspace):
    finetune(workspace, steps=40, crop=48)
    scene, model, result = workspace.scene("room"), mvseg_cli.load_model(workspace), mvseg_cli.evaluate(workspace)
    truth = np.array([scene.layer("semantic").require(view) for view in scene.held_out()])
    found = np.array([model(relit(scene.views.color(view), view)) for view in scene.held_out()])
    ious = [((truth == i) & (found == i)).sum() / ((truth == i) | (found == i)).sum() for i in np.unique(truth)]
    assert result["relit_miou"] == result["rows"][0]["relit_miou"] == pytest.approx(np.mean(ious), abs=1e-3)
    assert abs(result["relit_miou"] - result["miou"]) > 0.01
    assert "relit_miou" not in mvseg_cli.evaluate(workspace, relit=False)

    greys = np.array([relit(np.full((300, 8, 3), 100, np.uint8), seed) for seed in range(40)], int)
    brightness, warmth = greys.mean((1, 2, 3)), (greys[..., 0] - greys[..., 2]).mean((1, 2))
    assert brightness.min() < 75 and brightness.max() > 115 and warmth.min() < -5 and warmth.max() > 15
    assert np.ptp(greys[..., 1], (1, 2)).min() > 3


def test_tiles_and_a_few_classes_at_a_time_give_the_labels_of_one_pass(workspace, monkeypatch):
    finetune(workspace, steps=40, crop=48)
    photo = np.tile(workspace.scene("room").views.color(33), (9, 9, 1))
    whole, large = (mvseg_cli.load_model(workspace).indices(photo, rescale) for rescale in (False, True))
    monkeypatch.setattr(segmenter, "_LOGITS_AT_ONCE", 1)
    np.testing.assert_array_equal(mvseg_cli.load_model(workspace).indices(photo), large)
    np.testing.assert_array_equal(mvseg_cli.load_model(workspace).indices(photo, False), whole)
    for length in (1, 99, 100, 101, 1000):
        kept = [np.arange(length)[tile][part] for tile, part in segmenter._tiles(length, 100)]
        assert np.concatenate(kept).tolist() == list(range(length))
    monkeypatch.setattr(segmenter, "_MOST_PIXELS", 384**2)
    assert np.mean(mvseg_cli.load_model(workspace).indices(photo, False) == whole) > 0.8


def test_photos_go_through_the_network_together_and_get_the_labels_that_they_get_alone(workspace, tmp_path):
    finetune(workspace, steps=40, crop=48)
    model, views, batches = mvseg_cli.load_model(workspace), workspace.scene("room").views, []
    photos = [views.color(view) for view in range(20)] + [views.color(20)[:, :48], np.tile(views.color(21), (9, 9, 1))]
    alone = [model.indices(photo, rescale=False) for photo in photos]
    model.network.head.register_forward_hook(lambda module, inputs, logits: batches.append(len(logits)))
    for index, shown in model.in_batches((index, model.shown(own, False)) for index, own in enumerate(photos)):
        assert np.mean(model.indices(shown) == alone[index]) > 0.999
    assert batches == [16, 4, 1, 1]

    for index in (0, 1, 3):
        save_image(tmp_path / f"photos/{index}.png", photos[index])
    (tmp_path / "photos/2.png").write_text("no picture")
    with pytest.raises(mvseg_cli.MvsegError, match=r"1 of 4 photos failed.*2\.png"):
        predict(workspace, [tmp_path / "photos"], out=tmp_path / "out")
    for index in (0, 1, 3):
        assert np.mean(read_image(tmp_path / f"out/{index}.png") == model(photos[index])) > 0.999


def peak_gigabytes(*words):
    """Through a small process, as a command's peak would otherwise start at that of the tests."""
    script = "import sys; from benchmarks.common import run_command; print(run_command(*sys.argv[1:])[1])"
    command = [sys.executable, "-c", script, *map(str, words)]
    return float(subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout)


def test_twelve_megapixels_fit_in_memory(tmp_path):
    folder = tmp_path / "set"
    for index in range(2):
        ids = (1 + np.add.outer(np.arange(3000) // 300 * 8, np.arange(4000) // 500)).astype(np.uint8)
        save_image(folder / f"masks/{index}.png", ids)
        save_image(folder / f"images/{index}.jpg", np.dstack([ids * 3] * 3)[:: 1 - 2 * index])
    (folder / "classes.csv").write_text("id,name\n" + "".join(f"{i},kind {i}\n" for i in range(1, 81)))
    mvseg_cli.import_data(tmp_path / "w", folder)
    finetune(tmp_path / "w", batch_size=2)
    # One pass would need 3.8 GB for the logits alone.
    assert peak_gigabytes("evaluate", "-w", tmp_path / "w") < 2.5
    assert peak_gigabytes("predict", folder / "images/0.jpg", "--out", tmp_path / "out", "-w", tmp_path / "w") < 2.5
    assert read_image(tmp_path / "out/0.png").shape == (3000, 4000)


def test_ten_thousand_classes_fit_in_memory(tmp_path):
    folder, ids = tmp_path / "set", np.arange(1, 10_001, dtype=np.uint16).reshape(100, 100).repeat(2, 0).repeat(2, 1)
    for index in range(2):
        save_image(folder / f"masks/{index}.png", ids)
        save_image(
            folder / f"images/{index}.png", np.random.default_rng(index).integers(0, 255, (200, 200, 3), np.uint8)
        )
    (folder / "classes.csv").write_text("id,name\n" + "".join(f"{i},kind {i}\n" for i in range(1, 10_001)))
    (tmp_path / "map.csv").write_text("name,target\n" + "".join(f"kind {i},other {i}\n" for i in range(1, 10_001)))
    mvseg_cli.import_data(tmp_path / "w", folder)
    assert len(mvseg_cli.remap(tmp_path / "w", map=tmp_path / "map.csv")[0].space("remapped").classes) == 10_000
    finetune(tmp_path / "w", batch_size=2)
    assert peak_gigabytes("evaluate", "-w", tmp_path / "w") < 2
