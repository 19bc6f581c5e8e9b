"""A real scheduler and two worker processes, on loopback."""

import json
import shutil
import subprocess
import sys

import pytest

import mvseg_cli
from tests.cli.test_interruptions import wait_for
from tests.helpers import cli, data_files, start


@pytest.fixture
def cluster(tmp_path):
    def dask(*words):
        command = [
            sys.executable,
            "-m",
            "dask",
            *words,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        return subprocess.Popen([*command, "--scheduler-file", tmp_path / "scheduler.json"], stderr=subprocess.DEVNULL)

    from distributed import Client

    processes = [dask("scheduler", "--port", "0"), *(dask("worker", "--no-nanny", "--nthreads", "1") for _ in range(2))]
    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads((tmp_path / "scheduler.json").read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_local_data(cluster, tmp_path, room_file):
    (address, workers), meshes = cluster, tmp_path / "meshes"
    meshes.mkdir()
    for name, source in (("a.obj", room_file), ("c.obj", room_file), ("room.mtl", room_file.with_suffix(".mtl"))):
        shutil.copy(source, meshes / name)
    (meshes / "broken.glb").write_bytes(b"glTF")
    render = "render", "--scene", meshes, "--size", "96x72", "--grid", 0.7
    process = start(*render, "--scheduler", address, "-w", tmp_path / "cluster")
    wait_for(lambda: list(tmp_path.glob("cluster/scenes/*/views/*.h5")), process)
    workers[0].kill()
    message = process.communicate(timeout=240)[1]
    assert process.returncode == 1
    assert message.splitlines()[-1] == "Error: 1 of 3 scenes failed, for the reasons above: broken."
    cli(*render, "-w", tmp_path / "local", fails=True)
    for words in (["pairs"], ["precompute"], ["remap"], ["propagate", "--label-fraction", 0.1]):
        cli(*words, "--scheduler", address, "-w", tmp_path / "cluster")
        cli(*words, "-w", tmp_path / "local")
    assert [scene.has("shards") for scene in mvseg_cli.Workspace(tmp_path / "cluster").scenes()] == [True, True]
    assert data_files(tmp_path / "cluster") == data_files(tmp_path / "local")
