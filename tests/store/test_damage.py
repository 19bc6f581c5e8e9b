import json
import shlex
import shutil

import pytest

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.stages.verify import verify
from mvseg_cli.store import hdf5
from tests.helpers import TINY, cli, data_files, flip_bit

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "corrupt": flip_bit,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_verify_finds_damage_everywhere_and_its_commands_repair_it(workspace, kind):
    mvseg_cli.remap(workspace)
    folder = mvseg_cli.propagate(workspace, label_fraction=0.1)[0].folder
    whole = data_files(folder)
    for path in {path.parent: path for path in folder.rglob("*.h5")}.values():
        DAMAGE[kind](path)
        (problem,) = verify(workspace)
        assert problem.what == f"{path} is {kind}"
        cli(*shlex.split(problem.repair)[1:])
        assert data_files(folder) == whole
    cli("verify", "-w", workspace.root)


def test_no_flipped_bit_of_a_header_goes_unseen(workspace):
    series = workspace.scene("room").shards
    original = series.path(0).read_bytes()
    for byte in range(0, 130):
        series.path(0).write_bytes(original[:byte] + bytes([original[byte] ^ 1]) + original[byte + 1 :])
        assert hdf5.fault(series.path(0), series.fingerprint, thorough=True)


def test_verify_names_stale_stages(workspace):
    mvseg_cli.pairs(workspace, iou=(0.2, 0.5))
    output = cli("verify", "-w", workspace.root, fails=True).output
    assert "'shards' data is stale" in output
    assert "repair: mvseg precompute --scene room" in output


@pytest.mark.parametrize("workers", [None, 1])
def test_training_on_a_damaged_shard_fails_with_its_name(workspace, workers):
    for path in workspace.scene("room").folder.glob("shards/*.h5"):
        flip_bit(path, 0.9)
    with pytest.raises(MvsegError, match=r"^\S*shards/\d+-\w+\.h5 is corrupt"):
        mvseg_cli.pretrain(mvseg_cli.Workspace(workspace.root, workers), steps=2, **TINY)


def test_a_newer_format_is_refused_by_name(workspace):
    path = workspace.scene("room").manifest_file.path
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99, "contents": 7}))
    for command in ("status", "pairs", "verify", "report"):
        assert "scene.json has format version 99" in cli(command, "-w", workspace.root, fails=True).output


def test_a_moved_workspace_trains_without_writing_to_its_scenes(workspace, tmp_path, monkeypatch):
    moved = shutil.move(workspace.root, tmp_path / "móved elsewhere")
    # Root ignores permissions, so the test states them and watches for writes.
    monkeypatch.setattr(mvseg_cli.Scene, "writable", False)

    def times():
        return {path: path.stat().st_mtime_ns for path in (moved / "scenes").rglob("*")}

    before = times()
    mvseg_cli.pretrain(moved, steps=1, **TINY)
    assert mvseg_cli.finetune(moved, "semantic", steps=1, classes="ade20k", **TINY).config.classes.name == "ade20k"
    assert times() == before


@pytest.mark.parametrize("name", ["../escape", "/tmp/escape", "..", "a/b", "a\\b", ""])
def test_a_name_cannot_leave_the_workspace(tmp_path, room_file, name):
    assert "cannot name" in cli("render", "--scene", room_file, "--name", name, "-w", tmp_path / "w", fails=True).output
    assert "cannot name" in cli("pretrain", "--run", name, "-w", tmp_path / "w", fails=True).output
    assert not list(tmp_path.iterdir())
