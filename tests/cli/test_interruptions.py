"""On the real commands, in processes of their own."""

import errno
import os
import resource
import shutil
import signal
import time

import psutil
import pytest

import mvseg_cli
from benchmarks import kills
from mvseg_cli.stages.verify import verify
from tests.helpers import TINY_FLAGS, cli, data_files, modification_times, start


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


def test_kills_at_random_moments_resume_to_the_same_data(tmp_path):
    assert kills.run(tmp_path, count=5, seed=1, training=False) == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_stage_keeps_its_finished_files(tmp_path, room_file, number):
    words = "render", "--scene", room_file, "--size", "320x240", "--grid", 0.4, "-w", tmp_path, "--workers", 1
    process = start(*words)
    wait_for(lambda: list(tmp_path.glob("scenes/room/views/*.h5")), process)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    assert "unfinished" in cli("pairs", "-w", tmp_path, fails=True).output
    finished = modification_times(tmp_path / "scenes/room/views")
    cli(*words)
    assert finished.items() < modification_times(tmp_path / "scenes/room/views").items()
    assert not verify(tmp_path)


@pytest.mark.parametrize("victim", ["group", "launcher", "rank", "loader"])
def test_training_leaves_no_process_behind(workspace, victim):
    (workspace.root / "often.toml").write_text(f"checkpoint_seconds = {300 if victim == 'group' else 0}")
    words = (
        "pretrain",
        *TINY_FLAGS,
        "--cpus",
        2,
        "--workers",
        1,
        "--config",
        workspace.root / "often.toml",
        "--steps",
        2000,
    )
    process = start(*words, "-w", workspace.root, start_new_session=True)
    wait_for(lambda: any(path.stat().st_size > 300 for path in workspace.root.glob("runs/*/events*")), process)
    family = psutil.Process(process.pid).children(recursive=True)
    rank = next(member for member in reversed(family) if member.children())
    if victim == "group":
        os.killpg(process.pid, signal.SIGTERM)
    else:
        {"launcher": process, "rank": rank, "loader": rank.children()[0]}[victim].kill()
    message = process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert "Traceback" not in message, message
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in psutil.wait_procs(family, 2)[1])
    if victim == "group":
        assert f"Saved step {workspace.run('pretrain').step()} of" in message


def test_a_write_that_the_system_refuses_is_a_short_message(tmp_path, room_file, built_room):
    words = "render", "--scene", room_file, "--size", "64x48", "--grid", 1, "-w", tmp_path
    process = start(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)))
    message = process.communicate()[1]
    assert (process.returncode, "Cannot write" in message, "Traceback" in message) == (1, True, False)
    cli(*words)
    assert data_files(tmp_path / "scenes/room").items() <= data_files(built_room.folder).items()


def test_a_disk_that_fills_at_any_write_of_any_stage(tmp_path, monkeypatch, room_file):
    commands = [
        ["render", "--scene", room_file, "--size", "32x32", "--grid", 1.4],
        ["pairs", "--iou", 0.1, 0.7],
        ["precompute"],
        ["remap"],
    ]
    commands += [["propagate", "--label-fraction", 0.2], ["pretrain", *TINY_FLAGS, "--cpus", 1, "--steps", 1]]
    root, before, room = tmp_path / "w", tmp_path / "before", [0]

    def flush(descriptor):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", flush)
    root.mkdir()
    for words in commands:
        shutil.rmtree(before, ignore_errors=True)
        shutil.copytree(root, before)
        room[0] = 10**6
        cli(*words, "-w", root)
        expected = data_files(root)
        for writes in range(10**6 - room[0]):
            shutil.rmtree(root)
            shutil.copytree(before, root)
            room[0] = writes
            assert "No space left" in cli(*words, "-w", root, fails=True).output
            room[0] = 10**6
            cli(*words, "-w", root)
            assert data_files(root) == expected
            assert not verify(root) and not list(root.rglob("*-tmp"))


def test_one_scene_waits_for_its_writer_while_another_proceeds(workspace, room_file):
    with workspace.scene("room").locked():
        waiting = [start("pairs", "--iou", low, 0.7, "--scene", "room", "-w", workspace.root) for low in (0.1, 0.2)]
        assert all("Waiting for another" in process.stderr.readline() for process in waiting)
        assert (
            start("render", "--scene", room_file, "--name", "b", "--size", "32x24", "-w", workspace.root).wait(120) == 0
        )
    assert [process.wait(120) for process in waiting] == [0, 0]
    mvseg_cli.precompute(workspace, "room")
    assert not verify(workspace)
