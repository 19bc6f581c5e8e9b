"""A scene's surface as a labelled point cloud."""

import functools
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from mvseg_cli.geometry.surface import Surface
from mvseg_cli.labels.spaces import ID_COUNT
from mvseg_cli.sources.point_clouds import format_ply
from mvseg_cli.stages.exporting.folder import Plan, small_files
from mvseg_cli.stages.exporting.labels import ExportLabels
from mvseg_cli.stages.surface import SceneSurface, distinct_views
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.text import format_table
from mvseg_cli.support.workers import mapped_ahead

_VOTING_ROWS, _VIEWS_PER_SUM = 240, 64


def cloud_plan(workspace: Workspace, scene: Scene, labels: ExportLabels) -> Plan:
    if not scene.posed:
        raise MvsegError(f"{scene.name} is a set of unposed photos, so it has no surface. Choose another --format.")
    views = np.intersect1d(labels.pixels()[:, 0], scene.split("train"))
    if not scene.cameras.usable[views].any():
        raise MvsegError(f"No training view of {scene.name} has a pose, depth and a label in {labels.name!r}.")
    surface, views = SceneSurface(workspace, scene).surface, distinct_views(scene, views)
    cell_labels = functools.cache(partial(_voted_labels, scene, surface, labels, views))

    def ply(by_class: bool) -> Iterator[bytes]:
        ids = cell_labels()
        colors = labels.space.palette()[ids] if by_class else surface.colors
        return format_ply(surface.positions, surface.normals, colors, ids)

    version = fingerprint(surface.identity, scene.views.fingerprint, labels.fingerprint)
    tables = small_files({"classes.csv": format_table(["id", "name"], labels.space.classes.items())})
    tables |= {"surface.ply": (version, partial(ply, False)), "labels.ply": (version, partial(ply, True))}
    return Plan(len(views), tables)


def _voted_labels(scene: Scene, surface: Surface, labels: ExportLabels, views: np.ndarray) -> np.ndarray:
    """Each cell's commonest label among the pixels that show it, or 0."""
    step, shape = max(1, min(scene.size) // _VOTING_ROWS), (len(surface.keys), ID_COUNT)

    def counted(view: int) -> np.ndarray:
        """Rows of (cell, id, pixels)."""
        cells = surface.cells_at(scene.cameras[view].lift(scene.views.depth(view), step))
        ids = labels.require(view)[step // 2 :: step, step // 2 :: step]
        codes = (cells.astype(np.int64) * ID_COUNT + ids)[(cells >= 0) & (ids > 0)]
        codes, pixels = np.unique(codes, return_counts=True)
        return np.column_stack([*np.divmod(codes, ID_COUNT), pixels])

    votes = sparse.csr_array(shape, dtype=np.int64)
    with progress(f"{scene.name}: labelling the surface", len(views), "view") as bar:
        for part in np.split(views, range(_VIEWS_PER_SUM, len(views), _VIEWS_PER_SUM)):
            cells, ids, pixels = np.concatenate(list(mapped_ahead(counted, part.tolist()))).T
            votes += sparse.csr_array((pixels, (cells, ids)), shape)
            bar.update(len(part))
    found, winners = votes.tocoo(), np.zeros(shape[0], np.uint16)
    # The label with the most votes is written last.
    order = np.argsort(found.data, kind="stable")
    winners[found.row[order]] = found.col[order]
    return winners
