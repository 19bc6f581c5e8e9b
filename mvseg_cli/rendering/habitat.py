"""Frames from habitat-sim 0.2.2 to 0.3.4, in the built-in renderer's conventions."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from mvseg_cli.geometry.camera import FLIP_YZ
from mvseg_cli.rendering.rasterizer import Frame
from mvseg_cli.support.errors import MvsegError


@dataclass(frozen=True)
class HabitatScene:
    path: Path
    dataset_config: Path | None = None
    # The class of each instance id; None for a scene without labels.
    class_of_instance: np.ndarray | None = None
    # Takes our world to habitat's, which turns every bare mesh file as if it were Z-up.
    habitat_from_world: np.ndarray | None = None


def require_habitat() -> None:
    if importlib.util.find_spec("habitat_sim") is None:
        raise MvsegError(
            "--renderer habitat needs habitat-sim, which has no Linux wheel. Install it with "
            "`conda install habitat-sim headless -c conda-forge -c aihabitat`, or build it from source for "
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
        labels = {"instance": instance, "semantic": class_of_instance[instance] * (depth > 0)}
    return Frame(np.ascontiguousarray(observations["color"][..., :3]), depth, labels)


class HabitatRenderer:
    def __init__(self, scene: HabitatScene, simulator: Any) -> None:
        self._scene, self._simulator = scene, simulator

    def render(self, world_from_camera: np.ndarray) -> Frame:
        if self._scene.habitat_from_world is not None:
            world_from_camera = self._scene.habitat_from_world @ world_from_camera
        agent = self._simulator.get_agent(0)
        state = agent.get_state()
        state.position, state.rotation = agent_state(world_from_camera)
        agent.set_state(state)
        return frame_from_observations(self._simulator.get_sensor_observations(), self._scene.class_of_instance)


@contextmanager
def open_habitat(scene: HabitatScene, size: tuple[int, int], hfov: float, gpu: int) -> Iterator[HabitatRenderer]:
    """A process can hold one simulator at a time, used from the thread that made it."""
    require_habitat()
    import habitat_sim

    backend = habitat_sim.SimulatorConfiguration()
    backend.scene_id = str(scene.path)
    backend.gpu_device_id = gpu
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
        yield HabitatRenderer(scene, simulator)
    finally:
        simulator.close()
