"""Exports, read back with pycocotools, trimesh and Pillow, against the stored labels."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import trimesh
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from skimage.measure import points_in_poly

import mvseg_cli
from mvseg_cli.inference.predict import predict
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks import coco, labelme, yolo
from mvseg_cli.sources.masks.objects import Objects
from mvseg_cli.stages.export import export
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.support.outputs import OutputFolder
from tests.helpers import ROOM, TINY, cli, read_image, save_image, write_photos
from tests.stages.test_clicks import largest, named
from tests.stages.test_few_labels import labelme as write_labelme

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")
FORMATS = "coco", "yolo", "mmseg"
LABEL_IMAGES = arrays(
    np.uint16, st.tuples(st.integers(1, 9), st.integers(1, 9)), elements=st.sampled_from([0, 1, 65535])
)


def view_of(name):
    return int(name.rpartition(".")[0].rpartition("-")[2])


def read_coco(folder):
    for path in (folder / "annotations").glob("*.json"):
        file, split = COCO(path), path.stem.removeprefix("instances_")
        for image in file.imgs.values():
            names = np.full((image["height"], image["width"]), "", object)
            for own in file.imgToAnns[image["id"]]:
                names[file.annToMask(own) > 0] = file.cats[own["category_id"]]["name"]
            yield folder / "images" / split / image["file_name"], names


def read_yolo(folder):
    data = yaml.safe_load((folder / "data.yaml").read_text())
    for photo in {photo for key in data.keys() - {"names"} for photo in (folder / data[key]).glob("*.png")}:
        height, width = read_image(photo).shape[:2]
        names = np.full((height, width), "", object)
        for line in (folder / "labels" / photo.parent.name / f"{photo.stem}.txt").read_text().splitlines():
            index, *shares = line.split()
            corners = (np.array(shares, float).reshape(-1, 2) * [width, height]).ravel().tolist()
            inside = coco_mask.decode(coco_mask.frPyObjects([corners], height, width))[..., 0]
            names[inside > 0] = data["names"][int(index)]
        yield photo, names


def read_mmseg(folder):
    classes = json.loads((folder / "metainfo.json").read_text())["classes"]
    names = np.array(classes + [""] * (256 - len(classes)), object)
    for photo in folder.glob("img_dir/*/*.png"):
        yield photo, names[read_image(folder / "ann_dir" / photo.parent.name / photo.name)]


def exported(workspace, out, kind, **options):
    """By view: the split's folder, the photo, and each pixel's class name."""
    (result,) = export(workspace, out, format=kind, **options)
    found = {"coco": read_coco, "yolo": read_yolo, "mmseg": read_mmseg}[kind](result.folder)
    return {view_of(photo.name): (photo.parent.name, read_image(photo), names) for photo, names in found}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("layer", [None, "remapped", "material"])
def test_an_export_has_the_stored_photos_labels_and_splits(workspace, tmp_path, kind, layer):
    (tmp_path / "split.csv").write_text("view,split\n1,test\n2,validation\n3,unused\n")
    cli("split", "--file", tmp_path / "split.csv", "-w", workspace.root)
    found, scene = exported(workspace, tmp_path / "out", kind, layer=layer), workspace.scene("room")
    assert found.keys() == set(range(len(scene))) - set(scene.split("unused")) >= {1, 2}
    folders = {"train": "train", "validation": "val", "test": "test"}
    for view, (folder, photo, names) in found.items():
        assert folder == folders[scene.split_names()[view]]
        np.testing.assert_array_equal(photo, scene.views.color(view))
        assert (names == named(scene, layer or "semantic", view)).mean() >= (0.98 if kind == "yolo" else 1)


def test_coco_has_an_annotation_for_each_instance(workspace, tmp_path):
    export(workspace, tmp_path, format="coco")
    file, instances = COCO(tmp_path / "room/annotations/instances_test.json"), workspace.scene("room").layer("instance")
    for image in file.imgs.values():
        ids, own = instances.require(view_of(image["file_name"])), file.imgToAnns[image["id"]]
        assert sorted(one["instance_id"] for one in own) == np.unique(ids).tolist()
        for one in own:
            rows, columns = np.nonzero(ids == one["instance_id"])
            assert one["area"] == len(rows) == file.annToMask(one)[rows, columns].sum()
            assert one["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]


@given(LABEL_IMAGES)
def test_any_label_image_survives_as_run_lengths_and_as_polygons(ids):
    objects, painted = Objects.of(ids, np.ones_like(ids)), np.zeros_like(ids)
    for own in coco.annotations(0, objects):
        painted += coco_mask.decode(own["segmentation"]) * np.uint16(own["category_id"])
    np.testing.assert_array_equal(painted, ids)

    centres = np.indices(ids.shape)[::-1].reshape(2, -1).T + [0.5001, 0.5003]
    for line in yolo.format_labels(objects, {1: 1, 65535: 65535}).decode().splitlines():
        class_id, *shares = map(float, line.split())
        inside = points_in_poly(centres, np.reshape(shares, (-1, 2)) * ids.shape[::-1])
        np.testing.assert_array_equal(inside, ids.ravel() == class_id)

    space = LabelSpace(classes={1: "a", 65535: "b"})
    (mask,) = labelme.read(Path("a.json"), json.loads(labelme.format_prediction(ids, space, "a.png")), None)
    np.testing.assert_array_equal(space.lookup_from(mask.space)[mask.draw()], ids)


@pytest.mark.parametrize("kind", FORMATS)
def test_propagated_labels_never_pose_as_test_truth(unlabelled, built_room, tmp_path, kind):
    root, held_out = unlabelled.workspace_root, built_room.held_out()[0]
    for name in ("bed", "wall"):
        view, (x, y), _ = largest(built_room, name)
        write_labelme(tmp_path / f"a/{view:06d}.json", (name, "point", [[64 * x, 48 * y]]))
    write_labelme(tmp_path / f"a/{held_out:06d}.json", ("lamp", "rectangle", [[0, 0], [32, 48]]))
    add_labels(root, tmp_path / "a")
    (scene,) = mvseg_cli.propagate(root, features=False)
    # With clicks, that layer is the default.
    found = exported(root, tmp_path / "set", kind)
    assert [view for view, (folder, *_) in found.items() if folder != "train"] == [held_out]
    assert (found.pop(held_out)[2] == np.where(np.arange(64) < 32, "lamp", "")).all()
    assert found.keys() == set(scene.split("train"))
    assert np.mean([names == named(scene, "propagated", view) for view, (*_, names) in found.items()]) > 0.98
    assert exported(root, tmp_path / "set", kind, layer="source").keys() == {held_out}


def test_one_layer_as_png_comes_back_through_import(workspace, tmp_path):
    (scene,) = mvseg_cli.propagate(workspace, label_fraction=0.1, features=False)
    export(workspace, tmp_path / "out", layer="propagated")
    (again,) = mvseg_cli.import_data(tmp_path / "again", tmp_path / "out/room")
    assert [own.name for own in again.layers()] == ["propagated"]
    for view, split in enumerate(scene.split_names()):
        expected = named(scene, "propagated" if split == "train" else "semantic", view)
        np.testing.assert_array_equal(named(again, "propagated", view), expected)


def test_the_cloud_lies_on_the_boxes_whose_labels_and_colours_it_has(workspace, tmp_path):
    export(workspace, tmp_path, format="ply")
    cloud, tinted = (trimesh.load(tmp_path / "room" / name) for name in ("surface.ply", "labels.ply"))
    labels, scene = cloud.metadata["_ply_raw"]["vertex"]["data"]["label"], workspace.scene("room")
    np.testing.assert_array_equal(cloud.vertices, scene.surface().positions)
    np.testing.assert_array_equal(cloud.colors[:, :3], scene.surface().colors)
    np.testing.assert_array_equal(tinted.colors[:, :3], scene.space("semantic").palette()[labels])
    ids = {row["name"]: int(row["id"]) for row in csv.DictReader((tmp_path / "room/classes.csv").open())}
    is_right = np.zeros(len(labels), bool)
    for name, low, high, *_ in ROOM:
        is_near = ((cloud.vertices > np.subtract(low, 0.03)) & (cloud.vertices < np.add(high, 0.03))).all(1)
        is_right |= is_near & (labels == ids[name.partition("_")[0]])
    assert is_right.mean() > 0.98


@pytest.mark.parametrize("kind", FORMATS)
def test_names_stay_text_in_an_export_of_photos(tmp_path, kind):
    names = "no", '=a: [b], "c" # é\\'
    (scene,) = mvseg_cli.import_data(tmp_path / "w", write_photos(tmp_path / "snaps", 3, (1, 2), ("x", "y")))
    with (tmp_path / "map.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("name", "target_name"), *zip("xy", names, strict=True)])
    mvseg_cli.remap(tmp_path / "w", map=tmp_path / "map.csv")
    found = exported(tmp_path / "w", tmp_path / "out", kind, layer="remapped")
    assert len(found) == len(scene)
    assert set(found[0][2].ravel()) - {""} == set(names)


@pytest.mark.parametrize("kind", [*FORMATS, "ply"])
def test_a_stopped_export_resumes_and_another_format_needs_overwrite(workspace, tmp_path, monkeypatch, kind):
    def contents(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*") if path.is_file()}

    export(workspace, tmp_path / "whole", format=kind)
    write, written = OutputFolder.write, []

    def stopping(self, name, *more):
        if len(written) >= (3 if kind == "ply" else 40):
            raise KeyboardInterrupt
        written.append(name)
        return write(self, name, *more)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(OutputFolder, "write", stopping)
        export(workspace, tmp_path / "out", format=kind)
    times = {name: (tmp_path / "out/room" / name).stat().st_mtime_ns for name in written}
    export(workspace, tmp_path / "out", format=kind)
    assert times == {name: (tmp_path / "out/room" / name).stat().st_mtime_ns for name in written}
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")

    assert "in another format" in cli("export", tmp_path / "out", "-w", workspace.root, fails=True).output
    export(workspace, tmp_path / "out", overwrite=True)
    export(workspace, tmp_path / "plain")
    assert contents(tmp_path / "out") == contents(tmp_path / "plain")
    assert {path.name for path in (tmp_path / "out/room").iterdir()} == {
        path.name for path in (tmp_path / "plain/room").iterdir()
    }


def test_a_coco_file_is_never_whole_in_memory(tmp_path):
    annotations = ({"segmentation": {"counts": "0" * 10_000}} for _ in range(2000))
    tracemalloc.start()
    path = OutputFolder(tmp_path).write("a.json", coco.format_file(LabelSpace(), [], annotations))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 < 20e6 < path.stat().st_size


def test_predictions_for_labelme_come_back_but_never_unchanged_as_test_truth(workspace, tmp_path):
    mvseg_cli.finetune(workspace, "semantic", steps=40, crop=48, **TINY)
    scene, model, out = workspace.scene("room"), mvseg_cli.load_model(workspace), tmp_path / "out"
    views = int(scene.split("train")[0]), *scene.held_out()[:2]
    for view in views:
        save_image(tmp_path / f"photos/{view:06d}.png", scene.views.color(view))
    cli("predict", tmp_path / "photos", "--out", out, "--format", "labelme", "-w", workspace.root)
    corrected = json.loads((out / f"{views[1]:06d}.json").read_text())
    np.testing.assert_array_equal(read_image(out / corrected["imagePath"]), scene.views.color(views[1]))
    corrected["shapes"].append({"label": "lamp", "shape_type": "rectangle", "points": [[0, 0], [1, 1]]})
    (out / f"{views[1]:06d}.json").write_text(json.dumps(corrected, indent=2))

    assert "skipped the predictions for 1 held-out" in cli("labels", out, "-w", workspace.root).output
    scene = workspace.scene("room")
    assert scene.masks().keys() == set(views[:2])
    for view in views[:2]:
        predicted = np.vectorize(model.classes.classes.get)(model(scene.views.color(view)))
        assert (named(scene, "given", view) == predicted).mean() > 0.98
    (photos,) = mvseg_cli.import_data(tmp_path / "other", out)
    assert photos.views.sources() == [f"{views[1]:06d}.png"]

    assert "Next: mvseg report" in cli("status", "-w", tmp_path / "other").output

    # Beside the photos themselves, it adds only the polygons.
    predict(workspace, [tmp_path / "photos"], out=tmp_path / "photos", format="labelme", confidence=True)
    assert "nobody has corrected" in cli("import", tmp_path / "photos", "-w", tmp_path / "other", fails=True).output
    assert sorted(OutputFolder(tmp_path / "photos").names()) == [
        *(f"{v:06d}.json" for v in sorted(views)),
        "classes.csv",
    ]
