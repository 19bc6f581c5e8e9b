"""What the first release stored still opens whole."""

import inspect
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.stats  # noqa: F401 (it draws numbers on import, so it must come before `Restarting` stands in)
from safetensors.torch import load_file

import mvseg_cli
from mvseg_cli import Workspace
from mvseg_cli.stages.verify import verify
from tests.helpers import TINY, cli, data_files, layer_images, read_image, repair, save_image, writable_copy

RELEASE = "c362a8f"


@pytest.fixture
def sample(shared):
    return shared / "format-1"


@pytest.fixture
def old(sample, tmp_path):
    return writable_copy(sample / "workspace", tmp_path / "old")


def contents_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def visible(folder):
    return {path: data for path, data in contents_of(folder).items() if not str(path).startswith(".")}


def assert_opens_whole(root, sample, out):
    cli("verify", "-w", root)
    cli("export", out / "export", "--scene", "scan", "-w", root)
    assert visible(out / "export/scan") == visible(sample / "exported-scan")
    cli("predict", sample / "exported-scan/rgb/000005.png", "--out", out / "labels", "--run", "semantic", "-w", root)
    np.testing.assert_array_equal(read_image(out / "labels/000005.png"), read_image(sample / "predicted-000005.png"))
    assert list(Workspace(root).scene("scan").masks()) == [2, 8, 13]


def test_it_opens_whole_with_its_masks_as_annotations(old, sample, tmp_path):
    before = data_files(old)
    assert_opens_whole(old, sample, tmp_path)
    assert data_files(old) == before
    assert json.loads((old / "scenes/scan/scene.json").read_text())["format_version"] == 2
    scene = Workspace(old).scene("scan")
    for view, (mask,) in scene.masks().items():
        expected = read_image(sample / f"exported-scan/semantic/{view:06d}.png")
        np.testing.assert_array_equal(read_image(scene.annotations_folder / mask.name), expected)
    shutil.rmtree(old / "scenes/scan/layers/semantic")
    assert len(repair(old)) == 1
    assert data_files(old) == before
    saved = json.loads((old / "runs/semantic/evaluation.json").read_text())
    assert mvseg_cli.evaluate(old, "semantic", cpus=1)["miou"] == pytest.approx(saved["miou"], abs=1e-4)


def test_a_read_only_workspace_is_read_and_left_as_it_is(sample, tmp_path):
    root = shutil.copytree(sample / "workspace", tmp_path / "old")
    for path in (*root.rglob("*"), root):
        path.chmod(0o555)
    before = contents_of(root)
    assert_opens_whole(root, sample, tmp_path)
    assert "14 train, 2 test" in cli("split", "-w", root).output
    assert contents_of(root) == before


def test_repeating_its_commands_rebuilds_nothing(old, shared):
    workspace = Workspace(old)
    before = {path: path.stat().st_mtime_ns for pattern in ("*.h5", "*.safetensors") for path in old.rglob(pattern)}
    cli("import", shared.parent / "cases/sound/scan", "-w", old)
    cli("labels", shared.parent / "cases/sound/masks", "--scene", "scan", "-w", old)
    for scene in workspace.scenes():
        for record in scene.contents.values():
            # `propagate` reaches further than it did, so repeating it gives a new layer.
            if record.name != "propagated":
                cli(*record.command, "-w", old)
    for run in workspace.all_runs():
        assert "already trained" in cli(*run.resume_command().split()[1:]).output
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(workspace.all_runs()) == 3
    mvseg_cli.propagate(old, "scan")
    assert "already trained" in cli(*workspace.run("semantic").resume_command().split()[1:]).output


@pytest.mark.parametrize("name", ["scan", "demo"])
def test_its_masks_and_split_follow_their_views_to_another_size(old, shared, tmp_path, name):
    cli("split", "--holdout", 0.4, "-w", old)
    save_image(tmp_path / "masks/demo-000040.png", np.full((48, 64), 93, np.uint8))
    cli("labels", tmp_path / "masks", "--classes", "replica", "--scene", "demo", "-w", old)
    before = Workspace(old).scene(name)
    expected = before.held_out(), list(before.masks()), before.manifest.view_ids
    for size in ((48, 36), (32, 24)):
        if name == "scan":
            (scene,) = mvseg_cli.import_data(old, shared.parent / "cases/sound/scan", size=size, overwrite=True)
        else:
            (scene,) = mvseg_cli.render(old, "demo", size=size, grid=1.6, overwrite=True)
        assert (scene.held_out(), list(scene.masks()), scene.manifest.view_ids) == expected


def test_a_migration_that_is_killed_at_any_write_loses_nothing(sample, tmp_path):
    def migrate(root, writes):
        counter, replace = itertools.count(), os.replace
        os.replace = lambda *paths, **options: os._exit(9) if next(counter) == writes else replace(*paths, **options)
        len(Workspace(root).scene("scan"))
        os._exit(0)

    unbroken = writable_copy(sample / "workspace/scenes/scan", tmp_path / "unbroken/scenes/scan")
    assert not verify(tmp_path / "unbroken")
    for writes in itertools.count():
        folder = writable_copy(sample / "workspace/scenes/scan", tmp_path / f"{writes}/scenes/scan")
        if (child := os.fork()) == 0:
            migrate(tmp_path / str(writes), writes)
        if os.waitpid(child, 0)[1] == 0:
            break
        assert not verify(tmp_path / str(writes))
        assert contents_of(folder) == contents_of(unbroken)
    # Three masks, and two copies each of the index and the manifest.
    assert writes == 7


def test_masks_whose_layer_was_lost_before_the_migration_are_named(old, shared):
    shutil.rmtree(old / "scenes/scan/layers/semantic")
    assert "the mask of view 8, is missing" in cli("verify", "-w", old, fails=True).output
    cli("labels", shared.parent / "cases/sound/masks", "--scene", "scan", "-w", old)
    repair(old)
    assert list(Workspace(old).scene("scan").masks()) == [2, 8, 13]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Runs Python with the first release's own code."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "mvseg_cli"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE} in the git history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)

    def run(script):
        check = "import mvseg_cli, os; assert mvseg_cli.__file__.startswith(os.getcwd())\n"
        result = subprocess.run([sys.executable, "-c", check + script], cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return run


class Restarting:
    """A generator that starts anew at every draw, so that two versions get the same crops in any order of drawing."""

    def __init__(self, seed=None):
        self.seed = seed

    def __getattr__(self, name):
        return getattr(np.random.Generator(np.random.PCG64(self.seed)), name)


UNFINISHED = """
import contextlib, os, pathlib, signal
import numpy as np
from mvseg_cli.stages.export import export
from mvseg_cli.training.loop import Trainer

np.random.default_rng = Restarting
export(ROOT, ROOT + "-export", "demo")
scan = pathlib.Path(ROOT + "-export/demo")
for path in sorted((scan / "material").glob("*.png"))[::2]:
    path.unlink()
mvseg_cli.import_data(ROOT, scan, name="half")

tiny = dict(encoder="test_resnet", channels=16, batch_size=4, crop=32, steps=6, cpus=1, init="random", jitter=0)
pooled = dict(pixel_weight=0, region_weight=0, place_weight=0)
recipes = {
    "pretrain": lambda **o: mvseg_cli.pretrain(ROOT, "demo", **pooled, **tiny, **o),
    "semantic": lambda **o: mvseg_cli.finetune(ROOT, "semantic", "scan", ratios=(1, 1.5), **tiny, **o),
    "dms46": lambda **o: mvseg_cli.finetune(ROOT, "dms46", "demo", blur_or_noise=0, rotate=0, **tiny, **o),
    "half-labelled": lambda **o: mvseg_cli.finetune(ROOT, "dms46", "half", blur_or_noise=0, rotate=0, **tiny, **o),
}
for name, recipe in recipes.items():
    recipe(run=f"{name}-unbroken")
step = Trainer.step
def stopping(self, batch, number, steps):
    if number == 2:
        os.kill(os.getpid(), signal.SIGTERM)
    return step(self, batch, number, steps)
Trainer.step = stopping
for name, recipe in recipes.items():
    with contextlib.suppress(KeyboardInterrupt):
        recipe(run=f"{name}-stopped")
"""


def test_its_unfinished_runs_resume_to_the_weights_that_it_would_have_reached(old, release, monkeypatch):
    release(f"ROOT = {str(old)!r}\n{inspect.getsource(Restarting)}{UNFINISHED}")
    monkeypatch.setattr(np.random, "default_rng", Restarting)
    workspace = Workspace(old)
    for name in ("pretrain", "semantic", "dms46", "half-labelled"):
        run = workspace.run(f"{name}-stopped")
        stopped = {key: value.clone() for key, value in load_file(run.checkpoint_path).items()}
        assert "resuming at step 3" in cli(*run.resume_command().split()[1:], "--cpus", 1).output
        expected = load_file(workspace.run(f"{name}-unbroken").checkpoint_path)
        found = {key: value for key, value in load_file(run.checkpoint_path).items() if not key.startswith("familiar.")}
        assert found.keys() == expected.keys()
        # The versions round differently. Without the optimiser's state, the error would be as large as the change.
        weights = [key for key in found if key.endswith(("weight", "bias"))]
        error, change = (sum((own[key] - expected[key]).abs().sum() for key in weights) for own in (found, stopped))
        assert error < 0.02 * change, name


def test_its_class_map_and_two_rounds_of_masks_outlive_their_files(old, release, tmp_path):
    for view in (40, 50):
        save_image(tmp_path / f"masks/{view}/demo-0000{view}.png", np.full((48, 64), view, np.uint8))
    (tmp_path / "masks/map.csv").write_text("name,target_name\nfloor,ground\nnot here,another\n")
    release(
        "from mvseg_cli.stages.labels import add_labels\n"
        f"for view in (40, 50): add_labels({str(old)!r}, f'{tmp_path}/masks/{{view}}', 'demo')\n"
        f"mvseg_cli.remap({str(old)!r}, 'demo', map='{tmp_path}/masks/map.csv')"
    )
    shutil.rmtree(tmp_path / "masks")
    before, scene = data_files(old), Workspace(old).scene("demo")
    assert [np.unique(layer_images(scene, "remapped")[view]).tolist() for view in (40, 50)] == [[2], [0]]
    assert scene.layer("given").present().sum() == 2
    for layer in ("given", "remapped"):
        shutil.rmtree(scene.folder / "layers" / layer)
    repair(old)
    assert data_files(old) == before
    # Those two masks hid all the source's labels from training.
    run = mvseg_cli.finetune(old, "semantic", "demo", steps=1, classes="own", propagate=False, **TINY)
    assert len(run.config.classes.classes) > 20


def test_its_runs_are_judged_by_what_they_saw(old, shared):
    assert "mIoU 0.531" in cli("status", "-w", old).output
    cli("split", "--holdout", 0.6, "-w", old)
    assert "mIoU" not in cli("status", "-w", old).output
    assert "now holds out" in cli("evaluate", "--run", "semantic", "-w", old, fails=True).output
    mvseg_cli.import_data(old, shared.parent / "cases/sound/scan", size=(48, 36), overwrite=True)
    assert "did not record which" in cli("evaluate", "--run", "semantic", "-w", old, fails=True).output
