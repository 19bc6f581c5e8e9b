import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import mvseg_cli
from mvseg_cli.inference import scoring
from mvseg_cli.labels.spaces import known_space
from mvseg_cli.web import runs
from mvseg_cli.web.colors import ClassColors
from mvseg_cli.web.explorer import explorer_data
from mvseg_cli.web.report import report
from tests.helpers import TINY, cli, write_photos

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def trained(built_room, tmp_path_factory):
    """Two scenes, a pre-training and a scored fine-tuning."""
    folder = tmp_path_factory.mktemp("report")
    workspace = mvseg_cli.Workspace(shutil.copytree(built_room.workspace_root, folder / "workspace"))
    cli("export", folder / "out", "-w", workspace.root)
    for name, word in (("classes.csv", "wardrobe"), ("views.csv", "000009.png")):
        path = folder / "out/room" / name
        path.write_text(path.read_text().replace(word, HOSTILE))
    mvseg_cli.import_data(workspace, folder / "out", name="scan & 'more'")
    mvseg_cli.pretrain(workspace, steps=3, **TINY)
    mvseg_cli.remap(workspace)
    mvseg_cli.finetune(workspace, "semantic", steps=3, label_fraction=0.2, **TINY)
    mvseg_cli.evaluate(workspace, cpus=1)
    return workspace


def painted(stage):
    """The colour of each pixel of a stage's solid labels."""
    expect(stage.locator("canvas.given")).to_have_attribute("width", "64")
    script = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"
    return np.reshape(stage.locator("canvas.given").evaluate(script), (48, 64, 4))


def swatches(part):
    script = "all => all.map(own => [own.parentNode.textContent.trim(), own.style.getPropertyValue('--color')])"
    return part.locator(".swatch").evaluate_all(script)


def test_it_shows_every_part_and_keeps_names_as_text(trained, visit):
    path = report(trained)
    assert str(trained.root.parent) not in path.read_text()
    page = visit(path.as_uri())
    for section in ("#scene-1", "#scene-2"):
        page.locator(f"{section} [data-view='8']").dispatch_event("click")
        before = page.locator(f"{section} .stage img").get_attribute("src")
        page.locator(f"{section} [data-step='1']").click()
        assert page.locator(f"{section} output").inner_text().startswith("View 9 ")
        assert page.locator(f"{section} .stage img").get_attribute("src") != before
    assert HOSTILE in page.locator("#scene-2 output").inner_text()
    page.locator("#scene-1 [data-layer=depth]").click()
    assert "0.5 m" in page.locator("#scene-1 .scale").inner_text()
    text = page.locator("body").text_content()
    for part in ("Pairs by overlap", "warped into", "after remapping", "propagated coverage", "Loss terms"):
        assert part in text
    assert page.locator(".classes th", has_text=HOSTILE).count() == 1
    assert page.locator(".score", has_text=HOSTILE).count() == 1
    assert page.evaluate("Promise.all([...document.images].map(image => image.decode())).then(all => all.length)") > 20


def test_a_class_has_one_colour_everywhere_and_the_overlay_is_the_stored_layer(trained, visit):
    page, scene = visit(report(trained).as_uri() + "#view+room=9&layer+room=semantic"), trained.scene("room")
    pixels = painted(page.locator("#scene-1 .stage"))
    pairs = {tuple(own) for own in swatches(page) if "taken for" not in own[0]}
    colors = dict(pairs)
    assert len(pairs) == len(colors) == len(set(colors.values())) > 6
    names, ids = scene.space("semantic").classes, scene.layer("semantic").image(9)
    assert {name for name, _ in swatches(page.locator("#scene-1 .legend"))} == {names[i] for i in np.unique(ids)}
    expected = [[list(bytes.fromhex(colors[names[i]][1:] + "ff")) for i in row] for row in ids]
    np.testing.assert_array_equal(pixels, expected)
    marked = page.locator("#scene-1 .camera.marked").evaluate_all("all => all.map(own => +own.dataset.view)")
    assert sorted(marked) == scene.contents["propagated"].sources


def test_the_error_map_is_as_large_as_the_score_says(trained, visit):
    page = visit(report(trained).as_uri())
    truth, prediction, errors = (
        painted(page.locator(f"#run-1 [data-layer={own}]")) for own in ("truth", "prediction", "errors")
    )
    np.testing.assert_array_equal(errors[..., 3] > 0, (truth != prediction).any(2))
    assert (errors[..., 3] == 0).mean() == pytest.approx(trained.run("semantic").evaluation()["samples"][0]["accuracy"])


def test_classes_of_one_colour_stay_apart_in_the_error_map():
    space = known_space("ade20k")
    road, skyscraper = space.ids_of(["road", "skyscraper"]).tolist()
    assert (space.palette()[road] == space.palette()[skyscraper]).all()
    truth, predicted = (np.full((4, 4), list(space.classes).index(own)) for own in (road, skyscraper))
    stored = scoring._thumbnails(np.zeros((4, 4, 3), np.uint8), truth, predicted, space)
    shown = runs._sample(stored | {"scene": "", "view": 0, "accuracy": 0}, space)
    assert [own["name"] for own in shown["errors"].values()] == ["road taken for skyscraper"]


def test_the_map_works_by_keyboard_and_a_reload_keeps_the_view(trained, visit):
    page, cameras = visit(report(trained).as_uri()), trained.scene("room").cameras

    def pose_after(key):
        page.keyboard.press(key)
        return cameras.world_from_camera[int(page.locator("#scene-1 output").inner_text().split()[1])]

    page.locator("#scene-1 .map").focus()
    pose_after("ArrowLeft")
    left, right, turned = pose_after("ArrowLeft"), pose_after("ArrowRight"), pose_after("Shift+ArrowRight")
    assert right[0, 3] > left[0, 3] + 0.5
    np.testing.assert_allclose(right[:3, :3], left[:3, :3], atol=1e-6)
    np.testing.assert_allclose(
        np.linalg.inv(right)[:3] @ turned[:, 2:], [[0.5**0.5, 0], [0, 0], [0.5**0.5, 0]], atol=1e-6
    )
    shown = page.locator("#scene-1 output").inner_text()
    page.locator("#runs a").first.click()
    page.reload()
    expect(page.locator("#scene-1 output")).to_have_text(shown)


def test_many_scenes_and_runs_photos_and_stale_layers(trained, visit, tmp_path):
    workspace = mvseg_cli.Workspace(shutil.copytree(trained.root, tmp_path / "workspace"))
    for number in range(9):
        name = f"{'a' if number < 2 else 'z'}-set-of-photos-with-a-long-name-{number}"
        mvseg_cli.import_data(workspace, write_photos(tmp_path / name, 5))
    for number in range(12):
        run = mvseg_cli.Workspace(workspace.root).run(
            shutil.copytree(trained.run("semantic").folder, workspace.runs_folder / f"r{number}").name
        )
        run.config.started, run.config.settings["lr"] = number, (number + 1) / 8
        run.save_config()
        run.evaluation_path.write_text(json.dumps(run.evaluation() | {"miou": 0.99 - number / 100}))
    cli("split", "--scene", "room", "--holdout", 0.4, "-w", workspace.root)
    page = visit(report(workspace).as_uri())
    assert "propagated is stale, so it is not shown. Run mvseg propagate" in page.locator("#scene-3").inner_text()
    assert "out of date" in page.locator("#runs").inner_text()

    shutil.rmtree(workspace.scene("room").folder)
    shutil.copytree(trained.scene("room").folder, workspace.root / "scenes/room")
    page = visit(report(workspace).as_uri())
    assert page.locator("#scenes tbody tr").count() == 11
    best, second = page.locator("#runs tbody tr:not(.test)").all_inner_texts()[:2]
    assert best.split()[:3] == ["r0", "best", "99.0%"]
    assert "room, scan & 'more'" in best
    assert second.endswith("--lr 0.25")
    assert page.locator("#run-1 h2").inner_text() == "Run r0"
    assert {name for name, _ in swatches(page.locator("#scene-1 .legend"))} == {"background", "chair"}
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert min(page.locator(own).first.bounding_box()["width"] for own in (".map", ".comparison .stage")) > 340


def test_pictures_shrink_and_thin_to_fit_their_budget_and_labelled_views_stay(kitchen):
    workspace = mvseg_cli.Workspace(kitchen.workspace_root)
    for budget, complete in ((3_000_000, True), (200_000, False)):
        data = explorer_data(workspace, kitchen, ClassColors(workspace), [17, 71], budget)
        assert len(json.dumps(data)) < 1.15 * budget
        assert (len(data["views"]) == 100) == complete
        assert data["labelled"] == [17, 71]
