"""Masks of materials, from `suggest` to a model."""

import json
import shutil

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.inference import dms_paper
from mvseg_cli.labels.maps import default_map, lookup_table
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.training.recipes import dms46
from mvseg_cli.web.report import report
from tests.helpers import TINY, cli, flip_bit, layer_images, repair, save_image
from tests.sources.test_photos import write_dms
from tests.stages.test_few_labels import labelme, suggested


@pytest.fixture
def scan(workspace, tmp_path):
    """The room as a scan with classes and no materials, as Replica is."""
    cli("export", tmp_path / "out", "-w", workspace.root)
    shutil.rmtree(tmp_path / "out/room/material")
    return mvseg_cli.import_data(tmp_path / "scan", tmp_path / "out/room")[0].workspace_root


def dms_ids(scene, view):
    return lookup_table(default_map(scene.space("material"), "dms").ids)[scene.layer("material").require(view)]


def draw_materials(room, views, folder):
    """With the user's own ids, and everyday names."""
    names = {52: "wood", 29: "Paint", 46: "TILE", 13: "fabric", 26: "metal"}
    own = lookup_table({dms_id: number for number, dms_id in enumerate(names, 1)})
    for view in views:
        save_image(folder / f"room-{view:06d}.png", own[dms_ids(room, view)].astype(np.uint8))
    (folder / "classes.csv").write_text("id,name\n" + "".join(f"{i},{n}\n" for i, n in enumerate(names.values(), 1)))
    return folder


def room_in(root):
    return mvseg_cli.Workspace(root).scene("room")


def test_material_masks_are_suggested_spread_and_learnt_beside_the_classes(scan, built_room, small_vit, tmp_path):
    advice = cli("finetune", "dms46", "--data", tmp_path, "-w", scan, fails=True).output
    assert "--materials" in advice and "--scene" not in advice
    views = suggested(scan, 8, held_out=4, materials=True, features=False)
    said = cli("labels", draw_materials(built_room, views, tmp_path / "masks"), "-w", scan).output
    assert "stored 12 material masks" in said and "Next: mvseg propagate --materials" in said
    scene = room_in(scan)
    assert layer_images(scene, "semantic") == layer_images(built_room, "semantic") and not scene.masks()
    for view in views:
        np.testing.assert_array_equal(scene.layer("material").require(view), dms_ids(built_room, view))
    assert not set(suggested(scan, 8, features=False)) & set(views)

    assert "Next: mvseg finetune dms46" in cli("propagate", "--no-features", "-w", scan).output
    scene = room_in(scan)
    assert "propagated" not in scene.contents
    assert set(scene.contents["propagated-material"].sources) == set(views[:8])
    true, spread = (
        np.array([read(view) for view in range(len(scene))])
        for read in (lambda view: dms_ids(built_room, view), scene.layer("propagated-material").require)
    )
    assert (true == spread)[true > 0].mean() > 0.9

    run = mvseg_cli.finetune(scan, "dms46", features=False, **small_vit | {"steps": 150, "pictures": 60, "lr": 0.01})
    assert run.config.model.decoder == "guided" and run.config.settings["given_share"] >= 0.5
    scores = mvseg_cli.evaluate(scan)
    assert scores["views"] == 4 and scores["pixel_accuracy"] > 0.8 and "paper" not in scores
    assert "propagated-material" in report(scan).read_text()


@pytest.mark.parametrize(
    ("names", "option", "subject"),
    [
        (["wood", "Metal"], None, "materials"),
        (["mirror", "wood", "background"], None, "materials"),
        (["mirror", "rug", "painting"], None, "classes"),
        (["cardboard"], None, "classes"),
        (["wood", "sofa"], None, "classes"),
        (["wood", "metal"], False, "classes"),
        (["mirror"], True, "materials"),
    ],
)
def test_names_tell_materials_from_classes_unless_the_option_does(workspace, tmp_path, names, option, subject):
    shapes = [(name, "rectangle", [[10 * i, 0], [10 * i + 10, 48]]) for i, name in enumerate(names)]
    labelme(tmp_path / "masks/room-000003.json", *shapes)
    (result,) = add_labels(workspace, tmp_path / "masks", materials=option)
    assert result.subject == subject
    assert [own for own in ("classes", "materials") if workspace.scene("room").masks(own)] == [subject]


def test_a_name_that_dms_lacks_is_refused_with_the_nearest(workspace, tmp_path):
    labelme(tmp_path / "masks/room-000003.json", ("lether", "rectangle", [[0, 0], [9, 9]]))
    with pytest.raises(MvsegError, match=r"'lether'.*Did you mean 'Leather'"):
        add_labels(workspace, tmp_path / "masks", materials=True)
    assert workspace.scene("room").mask_counts() == (0, 0)


def test_the_two_kinds_of_mask_survive_each_other_damage_and_an_export(workspace, tmp_path):
    for folder, name in {"classes": "sofa", "materials": "leather"}.items():
        labelme(tmp_path / folder / "room-000003.json", (name, "rectangle", [[0, 0], [20, 20]]))
        add_labels(workspace, tmp_path / folder, materials=folder == "materials", overwrite=True)

    def corners(scene):
        return [scene.space(name).classes[scene.layer(name).require(3)[0, 0]] for name in ("given", "given-material")]

    scene = workspace.scene("room")
    assert corners(scene) == ["sofa", "Leather"]
    flip_bit(scene.annotations_folder / scene.masks("materials")[3][0].name)
    assert repair(workspace)
    for path in scene.annotations_folder.glob("*index*"):
        path.write_text("{")
    cli("export", tmp_path / "out", "-w", workspace.root)
    assert workspace.scene("room").mask_counts() == (2, 0)
    assert corners(mvseg_cli.import_data(tmp_path / "again", tmp_path / "out/room")[0]) == ["sofa", "Leather"]


@pytest.mark.parametrize("guided", [True, False])
def test_a_few_masks_are_not_drowned_by_dms(scan, built_room, small_vit, tmp_path, monkeypatch, guided):
    views = suggested(scan, 3, materials=True, features=False)
    add_labels(scan, draw_materials(built_room, views, tmp_path / "masks"))
    mvseg_cli.import_data(scan, write_dms(tmp_path / "DMS_v1", 40))
    jobs, train = [], dms46.train_run
    monkeypatch.setattr(dms46, "train_run", lambda w, devices, job: jobs.append(job) or train(w, devices, job))
    options = small_vit if guided else TINY | {"crop": 32, "steps": 6}
    run = mvseg_cli.finetune(scan, "dms46", features=False, **options)
    assert run.config.scenes == ["DMS_v1", "room"]
    mixture = jobs[0].recipe.source.mixture
    assert list(map(len, mixture.groups)) == [3, len(room_in(scan).split("train")), 40]
    assert [mixture.turn(sample)[0] for sample in range(8)] == [0, 1, 0, 2, 0, 1, 0, 2]


def test_the_papers_figures_stand_only_beside_its_protocol(tmp_path, monkeypatch):
    (dms,) = mvseg_cli.import_data(tmp_path / "w", write_dms(tmp_path / "DMS_v1", 64))
    run = mvseg_cli.finetune(tmp_path / "w", "dms46", crop=32, steps=60, **TINY)
    assert "paper" not in json.loads(cli("evaluate", "--json", "-w", tmp_path / "w").stdout)

    def figures(**changes):
        papers = dms46.Dms46Settings().stored() | {"init": "imagenet", "steps": 60}
        run.config = run.config.model_copy(update={"settings": papers | changes})
        return dms_paper.paper_figures(run, [dms], "validation")

    assert figures() is None
    monkeypatch.setattr(dms_paper, "LEAST_PHOTOS", {"train": 64, "validation": 2})
    assert figures(seed=3)["miou"] == 0.435
    for change in [{"init": "pretrain"}, {"encoder": "resnet18"}, {"classes": "dms52"}, {"label_fraction": 0.5}]:
        assert figures(**change) is None
