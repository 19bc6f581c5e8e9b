"""The labels stage: bring masks that the user made into their scenes."""

import math
from collections import defaultdict
from pathlib import Path

import numpy as np

from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.sources.masks import Mask, read_masks
from mvseg_cli.stages.views import find_views, suggested_name, views_by_name
from mvseg_cli.store.manifest import Record
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer
from mvseg_cli.store.workspace import SceneNames, WorkspaceLike, as_workspace
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.images import resize_nearest
from mvseg_cli.support.settings import fingerprint


def add_labels(
    workspace: WorkspaceLike,
    folder: str | Path,
    scenes: SceneNames = None,
    *,
    classes: str | None = None,
    overwrite: bool = False,
) -> list[Scene]:
    """Add masks to those given before, or with `overwrite` put them in their place."""
    workspace, folder = as_workspace(workspace), Path(folder).absolute()
    candidates = workspace.scenes(scenes)
    only = candidates[0] if len(candidates) == 1 else None
    known = only.space(layer) if only and (layer := only.class_layer()) else None
    matched = _match(read_masks(folder, classes, known), candidates)
    options = ["--classes", str(Path(classes).absolute()) if "." in classes else classes] if classes else []
    for scene, masks in matched.items():
        with scene.locked():
            _store(
                scene,
                masks,
                ["labels", str(folder), *(w for s in matched for w in ("--scene", s.name)), *options],
                overwrite,
            )
    return list(matched)


def _match(masks: list[Mask], scenes: list[Scene]) -> dict[Scene, dict[int, Mask]]:
    names = {scene: views_by_name(scene) for scene in scenes}
    matched: dict[Scene, dict[int, Mask]] = defaultdict(dict)
    for mask in masks:
        tries = ([(scene, view) for scene in scenes for view in find_views(names[scene], name)] for name in mask.names)
        found = next(filter(None, tries), [])
        if len(found) != 1:
            problem = f"matches {len(found)} views. Pass --scene, or name" if found else "matches no view. Name"
            example = f"{suggested_name(scenes[0], 0)} or {scenes[0].views.sources()[0]}"
            raise MvsegError(
                f"{mask.origin}: {mask.names[-1]!r} {problem} it as its suggested or original image, such as {example}."
            )
        scene, view = found[0]
        if matched[scene].setdefault(view, mask) is not mask:
            raise MvsegError(
                f"{mask.origin} and {matched[scene][view].origin} both label view {view} of {scene.name}. Remove one."
            )
        suggested = any(Path(suggested_name(scene, view)).stem.casefold() in name.casefold() for name in mask.names)
        if scene.contents["views"].settings.get("distortion") and not suggested:
            raise MvsegError(
                f"{mask.origin} is for the distorted original. Label the images that `mvseg suggest` writes."
            )
    return matched


def _draw(scene: Scene, view: int, mask: Mask, space: LabelSpace) -> np.ndarray:
    """At the view's size. A mask may be larger, as when it was drawn on the original of a resized scan."""
    ids = space.lookup_from(mask.space)[mask.draw()]
    width, height = scene.size if scene.posed else scene.views.color(view).shape[1::-1]
    if not math.isclose(ids.shape[1] / ids.shape[0], width / height, rel_tol=0.01):
        raise MvsegError(
            f"{mask.origin} is {ids.shape[1]}x{ids.shape[0]}, but its view is {width}x{height}. Label the whole image."
        )
    return resize_nearest(ids, (width, height))


def _store(scene: Scene, masks: dict[int, Mask], command: list[str], overwrite: bool) -> None:
    # Labels that came with the source are never changed: masks for such a scene get a layer of their own.
    from_source = "semantic" in scene.contents and "masks" not in scene.contents["semantic"].summary
    name = "given" if from_source or "given" in scene.contents else "semantic"
    base = name if name in scene.contents and not overwrite else None
    if base is None and from_source and not scene.layer("semantic").present().all():
        base = "semantic"
    space = scene.space(base or "semantic") if base or from_source else LabelSpace()
    for mask in masks.values():
        space = space.merged(mask.space)

    earlier = scene.contents[base].summary if base else {}
    digests = earlier.get("masks", {}) | {
        str(view): fingerprint(_draw(scene, view, mask, space)) for view, mask in masks.items()
    }
    underlay = earlier.get("underlay", scene.contents[base].fingerprint if base else None)
    record = Record(
        fingerprint=fingerprint(scene.views.fingerprint, underlay, digests, space),
        rows=len(scene),
        command=command,
        inputs=scene.fingerprints("views"),
        label_space=space,
        summary={"masks": digests, "underlay": underlay},
    )
    layer = Layer(*scene.files_of(name, record))

    def image(view: int) -> np.ndarray | None:
        if view in masks:
            return _draw(scene, view, masks[view], space)
        return scene.layer(base).image(view) if base and (underlay or str(view) in digests) else None

    # The earlier masks stay in force until the new layer is whole.
    files = list(layer.faults(thorough=True))
    with progress(f"{scene.name}: labels", len(files), "file") as bar:
        for file in files:
            layer.write(file, map(image, layer.rows(file)))
            bar.update()
    scene.finish({name: record})
    held_out = len(set(masks) - set(scene.split("train").tolist()))
    say(
        f"{scene.name}: stored {len(masks)} masks as {name!r} ({len(digests)} in all); "
        f"{held_out} fell in the held-out split, and serve evaluation only."
    )
