"""Starting one process per device, or joining those that torchrun or Slurm started."""

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment
from lightning_fabric.strategies import DDPStrategy

from mvseg_cli.support.allocator import reuse_freed_memory
from mvseg_cli.support.errors import MvsegError, Stopped
from mvseg_cli.support.workers import available_cores

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
LOADER_DIED = "A loader process died, perhaps for lack of memory. The same command resumes; try fewer --workers."
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Devices:
    accelerator: str
    per_node: int
    nodes: int = 1
    # `torchrun` or `slurm` if one of them started this process.
    launcher: str | None = None

    @classmethod
    def choose(cls, gpus: int | None, cpus: int | None) -> "Devices":
        """With neither given, every GPU, or else one CPU process."""
        if gpus and cpus:
            raise MvsegError("Pass --gpus or --cpus, not both.")
        present = 0 if cpus else torch.cuda.device_count()
        launcher, tasks, nodes = _outside_launch()
        if (gpus or 0) > present:
            cure = (
                f"Pass --gpus {present}"
                if present
                else "Pass --cpus 2 to train on the CPU, or check the driver with nvidia-smi"
            )
            raise MvsegError(f"--gpus {gpus} asks for more GPUs than the {present} that this machine has. {cure}.")
        if launcher and ((gpus or cpus or tasks) != tasks or 0 < present < tasks):
            raise MvsegError(
                f"{launcher} started {tasks} processes on this node, for {gpus or cpus or present} devices. "
                "Start one for each, with all of the node's GPUs visible to it."
            )
        return cls("cuda" if present else "cpu", tasks or gpus or cpus or present or 1, nodes, launcher)

    @property
    def count(self) -> int:
        return self.per_node * self.nodes

    @property
    def is_main(self) -> bool:
        return is_main_process()

    def __str__(self) -> str:
        kind = ("GPU", "GPUs") if self.accelerator == "cuda" else ("CPU process", "CPU processes")
        return f"{self.count} {kind[self.count > 1]}"


def is_main_process() -> bool:
    """False in all but one of the processes that torchrun or Slurm started."""
    launcher = _outside_launch()[0]
    return not launcher or os.environ.get("RANK" if launcher == "torchrun" else "SLURM_PROCID", "0") == "0"


def _outside_launch() -> tuple[str | None, int, int]:
    """The launcher, its processes per node, and its nodes. A batch script's own shell is not one of srun's tasks."""
    variables = os.environ
    if "LOCAL_WORLD_SIZE" in variables:
        tasks = int(variables["LOCAL_WORLD_SIZE"])
        return "torchrun", tasks, int(variables["WORLD_SIZE"]) // tasks
    if int(variables.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        # As in `2(x3),1`: three nodes with two tasks, and one with one.
        if "," in (shares := variables.get("SLURM_STEP_TASKS_PER_NODE", "")):
            raise MvsegError(f"srun started unequal numbers of tasks on its nodes ({shares}). Pass --ntasks-per-node.")
        nodes = int(variables["SLURM_STEP_NUM_NODES"])
        return "slurm", int(variables["SLURM_STEP_NUM_TASKS"]) // nodes, nodes
    return None, 0, 1


def cores_per_process(processes: int) -> int:
    """For each of so many on this node. srun may have bound each to its share already."""
    on_node = int(os.environ.get("SLURM_CPUS_ON_NODE", 0)) if _outside_launch()[0] == "slurm" else 0
    return max(1, min(available_cores(), (on_node or available_cores()) // processes))


class _SlurmStep(SLURMEnvironment):
    """Fabric's own checks are of the whole job, and refuse `srun -n`. `Devices.choose` has checked the step."""

    @staticmethod
    def _validate_srun_variables() -> None:
        pass

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])


def launch(devices: Devices, work: Callable[[Fabric], None]) -> None:
    """Run `work`, which must be picklable, on every device."""
    if devices.count == 1 or devices.launcher:
        _run(devices, work)
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe(duplex=False) for _ in range(devices.count)]
    ranks = [
        context.Process(target=_child, args=(devices, work, rank, port, pipes[rank][1], os.getpid()))
        for rank in range(devices.count)
    ]
    try:
        for process in ranks:
            process.start()
        with catching_stop_signals(lambda: _terminate(ranks)) as stop:
            running = list(ranks)
            while running and not any(process.exitcode for process in ranks):
                multiprocessing.connection.wait([process.sentinel for process in running])
                running = [process for process in running if process.is_alive()]
            for process in running:
                process.join(_GRACE_SECONDS)
        codes = [process.exitcode for process in ranks]
    finally:
        for process in ranks:
            if process.is_alive():
                process.kill()
                process.join()
    errors = [reader.recv() for reader, _ in pipes if reader.poll()]
    if stop.number or any(isinstance(error, Stopped) for error in errors):
        raise Stopped(stop.number or signal.SIGTERM)
    if reported := [error for error in errors if not isinstance(error, LostRank)]:
        raise reported[0]
    # A rank that died without a word is the cause of whatever the others saw.
    if len(errors) == len(ranks):
        raise errors[0]
    if any(codes):
        raise MvsegError(f"A training process died (exit codes {codes}). Run the same command again to resume.")


def _terminate(processes: list[Any]) -> None:
    for process in processes:
        process.terminate()


class LostRank(MvsegError):
    """What the other ranks see when one fails."""


def _child(devices: Devices, work: Callable[[Fabric], None], rank: int, port: int, report: Any, parent: int) -> None:
    exit_with_parent(parent)
    reuse_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(
        LOCAL_RANK=str(rank), NODE_RANK="0", GROUP_RANK="0", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    try:
        _run(devices, work)
    except (MvsegError, Stopped) as error:
        report.send(error)
        sys.exit(1)


def _run(devices: Devices, work: Callable[[Fabric], None]) -> None:
    logging.getLogger("lightning_fabric").setLevel(logging.ERROR)
    # Depthwise filters have two equivalent channels-last layouts, which DDP takes for a mismatch.
    warnings.filterwarnings("ignore", "Grad strides do not match")
    if devices.per_node > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores_per_process(devices.per_node))
    environment: ClusterEnvironment | None = None if devices.launcher else LightningEnvironment()
    if devices.launcher == "slurm":
        environment = _SlurmStep(auto_requeue=False)
    strategy = DDPStrategy(cluster_environment=environment, gradient_as_bucket_view=True) if devices.count > 1 else None
    fabric = Fabric(
        accelerator=devices.accelerator,
        devices=devices.per_node,
        num_nodes=devices.nodes,
        strategy=strategy or "auto",
        plugins=None if strategy else LightningEnvironment(),
    )
    try:
        if strategy:
            fabric.launch()
        work(fabric)
    except torch.OutOfMemoryError as error:
        raise MvsegError(
            "Out of GPU memory. Lower --batch-size or --crop, or for fine-tuning --micro-batch."
        ) from error
    except RuntimeError as error:
        if "DataLoader worker" in str(error) or "Pin memory thread" in str(error):
            raise MvsegError(LOADER_DIED) from error
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower():
            raise _distributed_failure(error) from error
        raise
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _distributed_failure(error: RuntimeError) -> MvsegError:
    cause = str(error).strip().partition("\n")[0]
    if "address already in use" in cause.lower():
        return MvsegError(f"Port {os.environ.get('MASTER_PORT')} is taken. Set MASTER_PORT to a free one.")
    return LostRank(f"The training processes cannot reach one another: {cause}\nThe same command resumes.")


def exit_with_parent(parent: int) -> None:
    """A parent that gets SIGKILL cannot stop its children, so they watch it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@dataclass
class StopRequest:
    number: int = 0


@contextmanager
def catching_stop_signals(then: Callable[[], None] | None = None) -> Iterator[StopRequest]:
    """Note SIGTERM and Ctrl-C, so that training can save first. A second Ctrl-C stops at once."""
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if request.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number
        if then:
            then()

    can_catch = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, note) for number in _STOP_SIGNALS if can_catch}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
