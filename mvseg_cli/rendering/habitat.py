"""Frames from habitat-sim 0.2.2 to 0.3.4, in the built-in renderer's conventions."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import FLIP_YZ, Camera
from mvseg_cli.labels.layers import INSTANCE, SEMANTIC
from mvseg_cli.rendering.rasterizer import Frame
from mvseg_cli.support.errors import MvsegError


@dataclass(frozen=True)
class HabitatScene:
    path: Path
    dataset_config: Path | None = None
    # The class of each instance id; None for a scene without labels.
    class_of_instance: np.ndarray | None = None
    # Takes our world to habitat's, which turns the file by `assumed_up`.
    habitat_from_world: np.ndarray | None = None


def assumed_up(path: Path) -> str:
    return "z" if path.name.endswith((".glb", "_semantic.ply")) else "y"


def gpu_device() -> int:
    value = os.environ.get("MVSEG_HABITAT_GPU", "").strip() or "0"
    if not re.fullmatch("-1|[0-9]{1,4}", value):
        raise MvsegError(f"MVSEG_HABITAT_GPU is {value!r}. Set it to a GPU's number, or to -1 to draw without CUDA.")
    return int(value)


def require_habitat() -> None:
    if importlib.util.find_spec("habitat_sim") is None:
        raise MvsegError(
            "--renderer habitat needs habitat-sim, which has no Linux wheel. Install it with "
            "`conda install habitat-sim=0.3.4 headless -c conda-forge -c aihabitat`, or build it from source for "
            "this Python. Or leave the option out to use the built-in renderer."
        )


def agent_state(world_from_camera: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Position and x, y, z, w quaternion of an agent whose sensors sit at its origin."""
    opengl = world_from_camera @ FLIP_YZ
    return opengl[:3, 3].astype(np.float32), Rotation.from_matrix(opengl[:3, :3]).as_quat().tolist()


def frame_from_observations(observations: dict[str, np.ndarray], class_of_instance: np.ndarray | None) -> Frame:
    millimetres = np.round(observations["depth"].astype(np.float64) * 1000)
    depth = np.where(millimetres < 65535, millimetres, 0).astype(np.uint16)
    labels = {}
    if class_of_instance is not None:
        instance = observations["instance"].astype(np.uint16)
        # Id 0 is both an object and empty space.
        labels = {INSTANCE: instance, SEMANTIC: class_of_instance[instance] * (depth > 0)}
    return Frame(np.ascontiguousarray(observations["color"][..., :3]), depth, labels)


def _draw(scene: HabitatScene, simulator: Any, camera: Camera) -> Frame:
    pose = camera.world_from_camera
    if scene.habitat_from_world is not None:
        pose = scene.habitat_from_world @ pose
    agent = simulator.get_agent(0)
    state = agent.get_state()
    state.position, state.rotation = agent_state(pose)
    agent.set_state(state)
    return frame_from_observations(simulator.get_sensor_observations(), scene.class_of_instance)


@contextmanager
def open_habitat(scene: HabitatScene, size: tuple[int, int], hfov: float) -> Iterator[Callable[[Camera], Frame]]:
    """A process can hold one simulator at a time, used from the thread that made it."""
    require_habitat()
    for variable in ("HABITAT_SIM_LOG", "MAGNUM_LOG"):
        os.environ.setdefault(variable, "quiet")
    import habitat_sim

    backend = habitat_sim.SimulatorConfiguration()
    backend.scene_id = str(scene.path)
    backend.gpu_device_id = gpu_device()
    backend.enable_physics = False
    if scene.dataset_config:
        backend.scene_dataset_config_file = str(scene.dataset_config)
    kinds = {"color": habitat_sim.SensorType.COLOR, "depth": habitat_sim.SensorType.DEPTH}
    if scene.class_of_instance is not None:
        kinds["instance"] = habitat_sim.SensorType.SEMANTIC
    sensors = []
    for name, kind in kinds.items():
        sensor = habitat_sim.CameraSensorSpec()
        sensor.uuid, sensor.sensor_type, sensor.hfov = name, kind, hfov
        sensor.resolution, sensor.position = [size[1], size[0]], [0.0, 0.0, 0.0]
        sensors.append(sensor)
    agent = habitat_sim.agent.AgentConfiguration()
    agent.sensor_specifications = sensors
    try:
        simulator = habitat_sim.Simulator(habitat_sim.Configuration(backend, [agent]))
    except (AssertionError, RuntimeError) as error:
        raise MvsegError(f"habitat-sim cannot open {scene.path}: {error}. Try the built-in renderer.") from error
    try:
        yield partial(_draw, scene, simulator)
    finally:
        simulator.close()
