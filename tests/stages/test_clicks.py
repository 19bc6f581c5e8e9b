"""Labelling by clicks, through the functions that the page calls, against the rendered room's true labels."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import mvseg_cli
from benchmarks.clicker import Clicker
from mvseg_cli import MvsegError
from mvseg_cli.geometry.clicked import Clicked
from mvseg_cli.stages.annotating.actions import AddClass, Mark, Rename, Step
from mvseg_cli.stages.annotating.progress import progress_by_class
from mvseg_cli.stages.annotating.session import Session
from mvseg_cli.stages.given import place_of, reframed
from mvseg_cli.stages.labels import add_labels
from mvseg_cli.store.annotations import Click
from mvseg_cli.store.records import Framing
from tests.helpers import TINY, cli, layer_images, write_photos
from tests.stages.test_few_labels import labelme

LEFT_HALF = [(0, 0), (0.5, 0), (0.5, 1), (0, 1)]


def named(scene, layer, view):
    classes = scene.space(layer).classes
    return np.array([classes.get(i, "") for i in range(max(classes) + 1)], object)[scene.layer(layer).require(view)]


def largest(truth, name, views=None):
    """The training view that shows the most of a class, a place well inside it, and its pixels."""
    view = int(
        max(
            truth.split("train") if views is None else views,
            key=lambda own: (named(truth, "semantic", own) == name).sum(),
        )
    )
    inside = named(truth, "semantic", view) == name
    row, column = np.unravel_index(ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1].argmax(), inside.shape)
    return view, ((column + 0.5) / 64, (row + 0.5) / 48), inside


def opened(scene, **options):
    return Session(mvseg_cli.Workspace(scene.workspace_root), scene.name, features=False, **options)


def mark(session, tool, view, name, *points, **options):
    now = session.now()
    if name and not now.space.ids_of([name])[0]:
        session.act(AddClass(name=name))
    return session.act(
        Mark(tool=tool, view_id=now.layer.scene.manifest.view_ids[view], name=name, points=points, **options)
    )


def shown(session, view):
    """Names, and where they were given."""
    now, guess, _ = session.guess(wait=True)
    ids, is_given = session.labels(view, now, guess)
    return np.vectorize(lambda i: now.space.classes.get(i, ""), [object])(ids), is_given


def propagated(scene):
    return mvseg_cli.propagate(scene.workspace_root, features=False)[0]


@pytest.fixture
def session(unlabelled):
    return opened(unlabelled)


def test_a_click_labels_its_surface_in_every_training_view_and_in_no_other(session, built_room):
    view, place, _ = largest(built_room, "wardrobe")
    mark(session, "click", view, "wardrobe", place)
    right = wrong = views = 0
    for other in built_room.split("train"):
        is_given, is_wardrobe = shown(session, other)[1], named(built_room, "semantic", other) == "wardrobe"
        right, wrong = right + (is_given & is_wardrobe).sum(), wrong + (is_given & ~is_wardrobe).sum()
        views += (is_given & is_wardrobe).any()
    assert views > 10
    assert wrong < 0.03 * right
    assert not any(shown(session, other)[0].any() for other in built_room.held_out())


def test_a_few_clicks_label_the_room_and_train_a_model_with_no_step_between(session, unlabelled, built_room):
    truth = {view: built_room.layer("semantic").image(view) for view in built_room.split("train").tolist()}
    user = Clicker(session, built_room.space("semantic"), truth)
    for _ in range(9):
        user.click_where_led()
    assert user.miou() > 0.8
    assert session.next_view(False, user.seen) not in user.seen
    assert sum(row.clicks for row in progress_by_class(*session.guess(True)[:2])) == user.clicks

    run = mvseg_cli.finetune(unlabelled.workspace_root, "semantic", steps=2, features=False, **TINY)
    assert set(run.config.classes.classes.values()) == set(session.now().space.classes.values())
    assert 0.5 <= run.config.settings["given_share"] < 1
    scene = mvseg_cli.Workspace(unlabelled.workspace_root).scene("room")
    for view in list(truth)[::7]:
        names, is_given = shown(session, view)
        np.testing.assert_array_equal(named(scene, "propagated", view), names)
        np.testing.assert_array_equal(scene.layer("propagated").confidence(view) == 255, is_given)
    with pytest.raises(MvsegError, match="No test view"):
        mvseg_cli.evaluate(unlabelled.workspace_root, cpus=1)


def test_a_later_click_wins_everywhere_and_the_eraser_takes_both(session, built_room):
    view, place, _ = largest(built_room, "gizmo")
    other, other_place, _ = largest(built_room, "gizmo", np.setdiff1d(built_room.split("train"), [view]))
    mark(session, "click", view, "door", place)
    mark(session, "click", other, "gizmo", other_place)
    names, is_given = shown(session, view)
    assert set(names[is_given]) == {"gizmo"}
    mark(session, "eraser", view, "", (place[0] + 0.07, place[1]))
    assert not shown(session, other)[1].any()
    with pytest.raises(MvsegError, match="no label there"):
        mark(session, "eraser", view, "", place)


def test_a_segment_that_is_clicked_back_is_divided_among_its_clicks(session):
    surface = session.now().prepared.surface
    cells = np.flatnonzero(surface.segments == np.bincount(surface.segments).argmax())
    along = surface.offsets[cells, np.ptp(surface.offsets[cells], axis=0).argmax()]
    first, second, last = cells[np.argsort(along)[[0, len(cells) // 8, -1]]]
    assert set(Clicked(surface, [first, last], [1, 2]).at(cells)) == {2}
    divided = Clicked(surface, [first, last, second], [1, 2, 1])
    assert divided.holds.all()
    assert set(divided.at(cells[along < np.quantile(along, 0.2)])) == {1}
    assert set(divided.at(cells[along > np.quantile(along, 0.9)])) == {2}
    assert set(Clicked(surface, [first, last, last], [1, 2, 1]).at(cells)) == {1}


def test_drawn_labels_lie_over_clicks_and_a_click_corrects_them(session, built_room):
    view, place, inside = largest(built_room, "gizmo")
    mark(session, "polygon", view, "wall", (0, 0), (1, 0), (1, 1), (0, 1))
    mark(session, "click", view, "gizmo", place)
    # At this size, the mixed pixels along its edge are a twentieth of the view.
    assert ((shown(session, view)[0] == "gizmo") == inside).mean() > 0.9
    mark(session, "brush", view, "wall", place, radius=3 / 64)
    disc = np.hypot(*(np.indices((48, 64)) + 0.5 - np.multiply(place, (64, 48))[::-1, None, None]))
    assert set(shown(session, view)[0][disc < 2.3]) == {"wall"}
    assert (shown(session, view)[0][(disc > 3.5) & inside] == "gizmo").mean() > 0.8
    mark(session, "eraser", view, "", (0, 0), (1, 0), radius=2 / 64)
    assert not named(session.finish(), "semantic", view)[0].any()


def test_nothing_spreads_from_a_held_out_view(session, unlabelled, built_room):
    mark(session, "click", *largest(built_room, "wall")[:1], "wall", (0.5, 0.5))
    before = layer_images(propagated(unlabelled), "propagated")
    view, place, inside = largest(built_room, "bed", built_room.held_out())
    mark(session, "click", view, "bed", place)
    names, is_given = shown(session, view)
    assert set(names[is_given]) == {"bed"}
    assert is_given[inside].mean() > 0.3 > 0.02 > is_given[~inside].mean()
    assert layer_images(propagated(unlabelled), "propagated") == before


def test_the_clicks_of_a_view_that_comes_to_be_held_out_stop_counting(session, unlabelled, built_room, tmp_path):
    view, place, _ = largest(built_room, "bed")
    mark(session, "click", view, "bed", place)
    (tmp_path / "split.csv").write_text(f"view,split\n{view},test")
    cli("split", "--file", tmp_path / "split.csv", "-w", unlabelled.workspace_root)
    assert not any(shown(session, other)[0].any() for other in range(0, len(unlabelled), 5))
    assert len(session.now().layer.drawn.clicks) == 1


def test_any_edits_are_undone_and_redone_exactly_across_restarts(unlabelled):
    sessions, names = [opened(unlabelled) for _ in range(2)], st.sampled_from(["a", "b", "c"])
    views = st.sampled_from([int(unlabelled.split("train")[0]), unlabelled.held_out()[0]])
    places = st.lists(st.sampled_from([*LEFT_HALF, (0.3, 0.4)]), min_size=1, max_size=3)
    tools = st.sampled_from(["click", "brush", "polygon", "eraser"])
    ids = views.map(unlabelled.manifest.view_ids.__getitem__)
    actions = st.builds(Mark, tool=tools, view_id=ids, name=names, points=places, radius=st.just(0.1))
    actions |= st.builds(AddClass, name=names) | st.builds(Rename, name=names, to=names)

    def state():
        drawn = mvseg_cli.Workspace(unlabelled.workspace_root).scene("room").annotations
        return drawn.masks, drawn.clicks, drawn.classes

    @settings(max_examples=12)
    @given(st.lists(actions, min_size=6, max_size=10))
    def check(chosen):
        states, edits = [state()], []
        for number, action in enumerate(chosen):
            try:
                edits.append(sessions[number % 2].act(action))
                states.append(state())
            except MvsegError:
                assert state() == states[-1]
        for edit, before in zip(edits[::-1], states[-2::-1], strict=True):
            sessions[0].act(Step(tool="undo", edit=edit.id))
            assert state() == before
        for edit, after in zip(edits, states[1:], strict=True):
            sessions[1].act(Step(tool="redo", edit=edit.id))
            assert state() == after

    check()
    assert state()[0]


def test_an_undo_never_takes_another_tabs_newer_work(session, unlabelled):
    mine = session.act(AddClass(name="a"))
    opened(unlabelled).act(AddClass(name="b"))
    with pytest.raises(MvsegError, match="changed elsewhere"):
        session.act(Step(tool="undo", edit=mine.id))


def test_merging_renames_files_masks_too_and_files_never_replace_the_pages_work(session, unlabelled, tmp_path):
    view = int(unlabelled.split("train")[0])
    labelme(tmp_path / f"a/{view:06d}.json", ("seat", "rectangle", [[32, 0], [64, 48]]))
    add_labels(unlabelled.workspace_root, tmp_path / "a")
    mark(session, "polygon", view, "chair", *LEFT_HALF)
    mark(session, "click", view + 1, "seat", (0.5, 0.5))
    session.act(Rename(name="Seat", to="CHAIR"))
    scene = session.finish()
    assert set(named(scene, "semantic", view).flat) == set(scene.space("semantic").classes.values()) == {"chair"}
    labelme(tmp_path / f"a/{view:06d}.json", ("lamp", "rectangle", [[60, 0], [64, 48]]))
    scene = add_labels(unlabelled.workspace_root, tmp_path / "a", overwrite=True)[0].scene
    assert named(scene, "semantic", view)[0].tolist() == ["chair"] * 32 + [""] * 28 + ["lamp"] * 4
    assert [click.name for click in scene.clicks()[view + 1]] == ["chair"]


def test_on_a_labelled_scene_a_click_corrects_and_hides_nothing(workspace, built_room):
    session = opened(workspace.scene("room"))
    view, place, _ = largest(built_room, "gizmo")
    mark(session, "click", view, "poster", place)
    with pytest.raises(MvsegError, match="remap"):
        session.act(Rename(name="wall", to="side"))
    scene, training = propagated(workspace.scene("room")), built_room.split("train")
    before, after = (np.array([named(scene, layer, v) for v in training]) for layer in ("semantic", "propagated"))
    assert set(after[before != after]) == {"poster"}
    assert (after == "poster")[before == "gizmo"].mean() > 0.7
    assert (before != after)[before != "gizmo"].mean() < 0.003


def test_materials_are_clicked_from_dmss_list(unlabelled, built_room):
    session = opened(unlabelled, materials=True)
    with pytest.raises(MvsegError, match="none of DMS's"):
        session.act(AddClass(name="Unobtainium"))
    for name, material in (("floor", "Wood"), ("bed", "Fabric/cloth")):
        view, place, inside = largest(built_room, name)
        mark(session, "click", view, material, place)
    assert (named(propagated(unlabelled), "propagated-material", view)[inside] == "Fabric/cloth").mean() > 0.8


def points_as_labelme(folder, points):
    for view, name, x, y in points:
        labelme(folder / f"{view:06d}.json", (name, "point", [[x, y]]))


def points_as_coco(folder, points):
    content = {
        "images": [{"id": view, "file_name": f"{view:06d}.png", "width": 64, "height": 48} for view, *_ in points],
        "categories": [{"id": i, "name": name} for i, (_, name, _, _) in enumerate(points, 1)],
        "annotations": [
            {"image_id": view, "category_id": i, "keypoints": [x, y, 2, 0, 0, 0], "num_keypoints": 1}
            for i, (view, _, x, y) in enumerate(points, 1)
        ],
    }
    folder.mkdir()
    (folder / "person_keypoints_default.json").write_text(json.dumps(content))


@pytest.mark.parametrize("write", [points_as_labelme, points_as_coco])
def test_a_tools_points_count_as_clicks(unlabelled, built_room, tmp_path, write):
    found = {name: largest(built_room, name) for name in ("bed", "gizmo")}
    found["wardrobe"] = largest(built_room, "wardrobe", built_room.held_out())
    write(tmp_path / "a", [(view, name, 64 * x, 48 * y) for name, (view, (x, y), _) in found.items()])
    for _ in range(2):
        assert "3 points as clicks" in cli("labels", tmp_path / "a", "-w", unlabelled.workspace_root).output
    scene = propagated(unlabelled)
    assert scene.click_count() == 2
    view, _, inside = found.pop("wardrobe")
    assert inside[named(scene, "semantic", view) == "wardrobe"].mean() > 0.95
    assert not scene.layer("propagated").pixels_by_id()[scene.space("propagated").ids_of(["wardrobe"])[0]]
    for name, (view, _, _) in found.items():
        other, _, inside = largest(built_room, name, np.setdiff1d(built_room.split("train"), [view]))
        assert (named(scene, "propagated", other)[inside] == name).mean() > 0.8


def test_a_point_on_an_unposed_photo_labels_its_patch(tmp_path):
    (scene,) = mvseg_cli.import_data(tmp_path / "w", write_photos(tmp_path / "snaps", 2))
    middle = np.argwhere(named(scene, "semantic", 0) == "chair").mean(0)[::-1]
    labelme(tmp_path / "a/000.json", ("box", "point", [middle.tolist()]))
    scene = add_labels(tmp_path / "w", tmp_path / "a")[0].scene
    is_box = named(scene, "given", 0) == "box"
    assert is_box.sum() > 400
    assert set(named(scene, "semantic", 0)[is_box]) == {"chair"}


@pytest.mark.parametrize("new", [Framing(turn=90), Framing(turn=270), Framing(edges=(-0.5, -0.75, 1.5, 0.75))])
def test_a_click_follows_its_view_as_a_mask_does(new):
    ids, click = np.zeros((200, 200), np.uint16), Click(view_id="", framing=Framing(), x=0.7, y=0.2, name="", number=0)
    ids[38:42, 138:142] = 1
    row, column = np.argwhere(reframed(ids, Framing(), new, (200, 200))).mean(0) + 0.5
    assert place_of(click, new) == pytest.approx((column / 200, row / 200), abs=0.005)
