"""Typed contents, and their variants."""

import json
import re

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli.stages import precompute
from mvseg_cli.stages.verify import verify
from mvseg_cli.store import hdf5
from mvseg_cli.store.records import Record
from mvseg_cli.store.series import Series
from mvseg_cli.support.fingerprint import fingerprint
from tests.helpers import TINY, TINY_FLAGS, cli, data_files, flip_bit, layer_images, modification_times, repair, start
from tests.training.test_runs import assert_same_weights, at_step


class Arrays(Series):
    def write(self, file, **arrays):
        hdf5.write(self.path(file), self.fingerprint, arrays)


class MapsRecord(Record):
    KEPT_VARIANTS = 2
    SHOWN = ("channels",)

    type: str = "maps"
    channels: int

    def files(self, scene_folder):
        return self._series(Arrays, scene_folder, self.name)


class CloudRecord(Record):
    type: str = "cloud"

    def files(self, scene_folder):
        return self._series(Arrays, scene_folder, self.name)


def store(scene, kind, name, rows, sources, array, **facts):
    """All that a stage does to store a new type."""
    with scene.locked():
        inputs = scene.fingerprints(*sources)
        identity = fingerprint(inputs, facts)
        record = kind(name=name, fingerprint=identity, rows=rows, command=["status"], inputs=inputs, **facts)
        for file in scene.begin(record):
            record.files(scene.folder).write(file, values=array)
        scene.finish(record)


def test_new_types_of_content_fit_with_no_change_to_the_store(workspace):
    scene = workspace.scene("room")
    features = np.ones((32, 3, 4, 8), np.float16)
    store(scene, MapsRecord, "maps", len(scene), ["views"], features, channels=8)
    store(scene, CloudRecord, "cloud", 1, ["views", "maps"], np.zeros((500, 3)))
    assert not verify(workspace)
    store(scene, MapsRecord, "maps", len(scene), ["views"], features[..., :4], channels=4)

    contents = json.loads(cli("status", "--json", "-w", workspace.root).stdout)["scenes"][0]["contents"]
    assert (contents["maps"]["channels"], contents["maps"]["other_variants"]) == (4, 1)
    assert (contents["cloud"]["state"], contents["cloud"]["role"]) == ("stale", "derived")
    scene = workspace.scene("room")
    assert scene.current("maps", MapsRecord).files(scene.folder).reader(1).array("values").shape[3] == 4
    flip_bit(next(scene.folder.glob("maps/*.h5")))
    assert [problem.what.split()[-1] for problem in verify(workspace)] == ["corrupt", "stale"]


def test_variants_are_kept_and_the_documented_folder_holds_only_the_current_one(workspace):
    (first,) = mvseg_cli.propagate(workspace, label_fraction=0.05)
    expected, files = layer_images(first, "propagated"), data_files(first.folder / "layers/propagated")
    (second,) = mvseg_cli.propagate(workspace, label_fraction=0.2)
    assert layer_images(first, "propagated") == expected != layer_images(second, "propagated")
    assert len(data_files(first.folder / "layers/propagated").keys() - files.keys()) == len(files)
    written = sorted(modification_times(workspace.root).values())
    mvseg_cli.propagate(workspace, label_fraction=0.05)
    assert data_files(first.folder / "layers/propagated") == files
    assert sorted(modification_times(workspace.root).values()) == written

    flip_bit(next(first.folder.glob("variants/propagated/*.h5")))
    assert len(repair(workspace)) == 1
    mvseg_cli.propagate(workspace, label_fraction=0.2)
    cli("split", "--holdout", 0.5, "-w", workspace.root)
    assert not (first.folder / "variants").exists()


@pytest.mark.parametrize("recipe", ["pretrain", "semantic"])
def test_a_running_job_keeps_its_data_whatever_other_commands_replace(workspace, room_file, monkeypatch, recipe):
    def train(run):
        if recipe == "pretrain":
            return mvseg_cli.pretrain(workspace, steps=6, run=run, **TINY)
        return mvseg_cli.finetune(workspace, "semantic", steps=6, label_fraction=0.1, run=run, **TINY)

    def replace_everything(trainer):
        mvseg_cli.propagate(workspace, label_fraction=0.2)
        mvseg_cli.precompute(workspace, stride=2, scale=30)
        mvseg_cli.render(workspace, room_file, size=(32, 32), grid=1.4, overwrite=True)

    alone = train("alone")
    at_step(monkeypatch, 1, replace_everything)
    assert_same_weights(alone, train("disturbed"))
    variants = workspace.scene("room").folder / "variants"
    assert list(variants.rglob("*.h5"))
    mvseg_cli.pairs(workspace)
    assert not variants.exists()


def test_shards_that_were_never_begun_keep_the_stride_that_was_asked_for(tmp_path, room_file, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    cli("render", "--scene", room_file, "--size", "64x48", "--grid", 1, "-w", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(precompute, "_write_shards", interrupted)
        cli("precompute", "--stride", 2, "-w", tmp_path, fails=True)
    workspace = mvseg_cli.Workspace(tmp_path)
    assert precompute.ensure_shards(workspace, workspace.scene("room")).contents["shards"].settings["stride"] == 2


def test_two_fine_tunes_with_different_label_fractions_run_at_once(workspace, tmp_path):
    words = "finetune", "semantic", *TINY_FLAGS, "--cpus", 1, "--steps", 60, "-w", workspace.root
    processes = {share: start(*words, "--label-fraction", share) for share in (0.05, 0.2)}
    messages = {share: process.communicate(timeout=240)[1] for share, process in processes.items()}
    assert [process.returncode for process in processes.values()] == [0, 0], messages
    assert not verify(workspace)
    for share, message in messages.items():
        together = workspace.run(re.search(r"(\S+): wrote", message)[1])
        alone = mvseg_cli.finetune(workspace, "semantic", steps=60, label_fraction=share, run=f"alone-{share}", **TINY)
        assert_same_weights(together, alone)


def test_a_callers_mistake_does_not_make_a_whole_file_corrupt(built_room):
    reader = built_room.views.reader(0)
    with pytest.raises(KeyError):
        reader.array("no such dataset")
    with pytest.raises(TypeError):
        reader.array("depth_share", object())
