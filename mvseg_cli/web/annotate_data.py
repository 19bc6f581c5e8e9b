"""What the labelling page is sent."""

import functools
from dataclasses import asdict
from typing import Any

import numpy as np

from mvseg_cli.stages.annotating.progress import progress_by_class
from mvseg_cli.stages.annotating.session import Session, view_of
from mvseg_cli.store.annotations import Edit
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.web.colors import ClassColors
from mvseg_cli.web.maps import storey_maps
from mvseg_cli.web.pictures import packed_labels

# Labels of a larger photo are shown coarser than they are stored.
_SHOWN_SIDE = 1600


def scene_data(workspace: Workspace, session: Session) -> dict[str, Any]:
    """Unused views are left out, as labels there would serve nothing."""
    now = session.now()
    scene, held_out = now.layer.scene, set(now.layer.scene.held_out())
    sources, shown = scene.views.sources(), sorted({*scene.split("train").tolist(), *held_out})
    views = [
        {"view": view, "id": scene.manifest.view_ids[view], "source": sources[view], "held": view in held_out}
        for view in shown
    ]
    has_map = scene.posed and scene.cameras.has_pose.any()
    surface = now.prepared.surface if now.prepared.has_surface else None
    return {
        "inputs": now.prepared.inputs,
        "subject": session.subject,
        "has_surface": now.prepared.has_surface,
        "is_guessing": bool(now.spreader and now.spreader.is_guessing),
        "views": views,
        "maps": storey_maps(workspace, scene, np.array(shown), surface) if has_map else [],
    }


def view_data(workspace: Workspace, session: Session, view_id: str, wait: bool) -> dict[str, Any]:
    """A view's labels, with all else that an edit can change. Without `wait`, the guess may be the one before."""
    now, guess, is_fresh = session.guess(wait)
    scene, drawn = now.layer.scene, now.layer.drawn
    view = view_of(scene, view_id)
    colors = _colors(workspace, tuple(now.space.classes.items()))
    clicks = now.spreader.counting(view) if now.spreader else []
    return {
        "view_id": view_id,
        "version": now.version,
        "inputs": now.prepared.inputs,
        "is_fresh": is_fresh,
        "labels": packed_labels(*session.labels(view, now, guess), _SHOWN_SIDE),
        "clicks": [(*own.pin, own.segment >= 0) for own in clicks],
        "classes": [asdict(own) | {"color": colors.of(own.name, own.id)} for own in progress_by_class(now, guess)],
        "marked": sorted({*scene.masks(session.subject), *scene.clicks(session.subject)}),
        "undo": _named(drawn.done),
        "redo": _named(drawn.undone),
    }


def photo_file(session: Session, view_id: str) -> tuple[bytes, str]:
    """Its content and type. The camera's own file serves, unless a browser would turn it."""
    scene = session.now().layer.scene
    view = view_of(scene, view_id)
    file = scene.views.original(view) or scene.views.picture_file(view)
    if file and file.startswith(b"\xff\xd8") and images.orientation_of(file, scene.name) == 1:
        return file, "image/jpeg"
    return images.encode_png(scene.views.color(view)), "image/png"


@functools.lru_cache(4)
def _colors(workspace: Workspace, classes: object) -> ClassColors:
    """Dealt out again when the classes change, so that the report will have the same."""
    return ClassColors(workspace)


def _named(edits: list[Edit]) -> dict[str, Any] | None:
    return edits[-1].model_dump(include={"id", "says", "view_id"}) if edits else None
