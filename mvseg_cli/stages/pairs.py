"""The pairs stage: score the candidate pairs once, and select a band of IoU."""

from dataclasses import replace

import numpy as np

from mvseg_cli.geometry import pairing
from mvseg_cli.geometry.projection import Tolerance
from mvseg_cli.settings.data import PairSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.pair_scores import score_pairs
from mvseg_cli.stages.scenes import for_each, posed_scenes
from mvseg_cli.store.pairs import ScorePieces
from mvseg_cli.store.records import PAIRS, VIEWS, PairsRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint

# In `Scene.built` when the pairs were scored anew, and not only selected from earlier scores.
SCORES = "scores"
_SELECTION = ("iou", "max_per_view")


@takes(PairSettings)
def pairs(workspace: Workspace, settings: PairSettings) -> list[Scene]:
    """Find the overlapping pairs of views."""

    def one(scene: Scene) -> Scene:
        with scene.locked():
            record = find_pairs(workspace, scene, settings)
        if not record.candidates:
            raise MvsegError(
                f"{scene.name} has no candidate pairs among the {record.paired_views:,} of its {len(scene):,} views "
                "that can be paired. Raise --max-distance or --max-angle, or pass --all-frames."
            )
        return scene

    return for_each(workspace, posed_scenes(workspace, settings.scenes), one)


def stored_pair_settings(scene: Scene) -> PairSettings:
    record = scene.record(PAIRS, PairsRecord)
    return PairSettings.parse(record.settings if record else {}, scene.manifest_file.path)


def depth_tolerance(scene: Scene) -> Tolerance:
    return Tolerance(*stored_pair_settings(scene).depth_tolerance)


def paired_views(scene: Scene, settings: PairSettings) -> np.ndarray:
    usable = np.flatnonzero(scene.cameras.usable)
    if settings.all_frames or not len(usable):
        return usable
    return usable[pairing.keyframes(scene.cameras.world_from_camera[usable])]


def find_pairs(workspace: Workspace, scene: Scene, settings: PairSettings) -> PairsRecord:
    """Bring the locked scene's pairs.h5 up to date."""
    old = scene.record(PAIRS, PairsRecord)
    identity = settings.identity(old.settings if old else None)
    scoring = {name: value for name, value in identity.items() if name not in _SELECTION}
    scores_id, views = fingerprint(scene.views.fingerprint, scoring), paired_views(scene, settings)
    groups = np.zeros(len(views), int)
    # Where all the candidates have been scored, none is dropped.
    if not (old and old.scores == scores_id):
        poses = scene.cameras.world_from_camera[views]
        groups = pairing.crowd_groups(poses, settings.max_distance, settings.max_angle, settings.max_per_view)
        scores_id = fingerprint(scores_id, groups) if groups.any() else scores_id
    record = PairsRecord(
        fingerprint=fingerprint(scores_id, identity),
        command=settings.words(scenes=scene.name),
        settings=identity,
        inputs=scene.fingerprints(VIEWS),
        scores=scores_id,
        groups=int(groups.max(initial=0)),
    )
    old = old and scene.variant(old, thorough=True)
    if old and old.is_same_as(record):
        record = old
    else:
        file = record.files(scene.folder)
        if not file.faults(thorough=True):
            # A killed run wrote the file and not yet the manifest.
            table = file.read()
        elif old and old.scores == scores_id:
            table = scene.pairs()
        else:
            table = score_pairs(workspace, scene, settings, views, groups, scores_id)
            scene.built.add(SCORES)
        selected = pairing.select_pairs(table.a, table.b, table.iou, settings.iou, settings.max_per_view)
        record.paired_views, record.candidates, record.selected = len(views), len(selected), int(selected.sum())
        file.write(replace(table, selected=selected))
        scene.built.add(PAIRS)
        scene.finish(record)
    ScorePieces.remove_all(scene.folder)
    return record


def suggest_band(scene: Scene) -> str:
    iou = scene.pairs().iou
    if not (iou > 0).any():
        return "No two views overlap: check the poses, or raise --max-distance or --depth-tolerance."
    low, high = np.quantile(iou[iou > 0], [0.5, 0.95], method="nearest").astype(float)
    band = float(np.floor(low * 100) / 100), float(np.ceil(high * 100) / 100)
    settings = stored_pair_settings(scene)
    command = scene.command_line(settings.words(scenes=scene.name, iou=band))
    return f"Try `{command}`, which holds {pairing.in_band(iou, band).sum():,} pairs."
