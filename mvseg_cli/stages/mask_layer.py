"""The layer of the user's masks. It is derived from the annotations, so it can always be built again."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mvseg_cli.labels.layers import GIVEN, SEMANTIC
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.labelling import LabelsSettings
from mvseg_cli.store.annotations import StoredMask, encode_mask
from mvseg_cli.store.records import MASKS, VIEWS, Framing, LayerRecord, MasksRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.views import Layer
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.fingerprint import fingerprint
from mvseg_cli.support.images import read_mask, resize_nearest


def mask_record(scene: Scene) -> MasksRecord | None:
    return next((record for record in scene.contents.values() if isinstance(record, MasksRecord)), None)


def rebuild_command(scene: Scene) -> list[str]:
    return LabelsSettings().words(scenes=scene.name)


def mask_space(scene: Scene) -> LabelSpace:
    """The source's classes keep their ids, and the masks' other classes join them."""
    truth = scene.labels_of("classes", "truth")
    return truth[0].label_space.merged(scene.annotations.classes) if truth else scene.annotations.classes


def view_size(scene: Scene, view: int) -> tuple[int, int]:
    return scene.size if scene.posed else scene.views.color(view).shape[1::-1]


def store_mask(scene: Scene, view: int, ids: np.ndarray, space: LabelSpace, origin: object) -> StoredMask:
    """It counts once the scene is saved."""
    mask, data = encode_mask(scene.manifest.view_ids[view], ids, space, scene.views_record.framing, origin)
    mask.write(scene.annotations_folder, data)
    scene.annotations.add_mask(mask)
    return mask


def ensure_mask_layer(scene: Scene, over_source: bool = True) -> Scene:
    """Build the layer if it is missing or stale. An up-to-date scene is only read.

    Without `over_source`, a layer from format 1 may go on hiding the source's labels.
    """
    record = mask_record(scene)
    is_whole = record and scene.variant(record, thorough=True)
    if scene.masks() and scene.has(VIEWS) and (not is_whole or (over_source and _hides_source(scene))):
        say(f"{scene.name}: the layer of its masks is missing or stale; building it.")
        with scene.locked():
            update_mask_layer(scene, over_source)
    return scene


def update_mask_layer(scene: Scene, over_source: bool = False) -> None:
    """Bring the locked scene's layer up to date with its annotations."""
    if scene.masks():
        adopt_imported_masks(scene)
        restore_masks(scene)
    masks, old = scene.masks(), mask_record(scene)
    if not masks:
        if old:
            scene.withdraw(old.name)
        return
    for view, mask in ((view, mask) for view, own in masks.items() for mask in own):
        if fault := mask.fault(scene.annotations_folder):
            raise MvsegError(
                f"{scene.annotations_folder / mask.name}, the mask of view {view}, is {fault}. "
                "`mvseg verify` names the command that repairs it."
            )
    is_current = old and old.inputs == scene.fingerprints(VIEWS, MASKS) and not (over_source and _hides_source(scene))
    record = old if old and is_current else _new_record(scene, list(masks))
    files, layer = scene.begin(record), record.files(scene.folder)
    image_of = _drawing(scene, masks, record)
    with progress(f"{scene.name}: labels", len(files), "file") as bar:
        for file in files:
            layer.write(file, map(image_of, layer.rows(file)))
            bar.update()
    scene.finish(record)


def adopt_imported_masks(scene: Scene) -> None:
    """An export's `given` layer holds somebody's masks. They become annotations before more are added to them."""
    record, annotations = scene.record(GIVEN, LayerRecord), scene.annotations
    if record is None or isinstance(record, MasksRecord):
        return
    layer, truth = scene.layer(GIVEN), _truth(scene)
    known = annotations.masks.keys() | {mask.view_id for mask in annotations.earlier_masks}
    annotations.classes = mask_space(scene).merged(record.label_space)
    for view in np.flatnonzero(layer.present()).tolist():
        is_the_sources = any(own.has(view) and np.array_equal(layer.require(view), own.require(view)) for own in truth)
        if scene.manifest.view_ids[view] not in known and not is_the_sources:
            store_mask(scene, view, layer.require(view), record.label_space, scene.manifest.source)


def restore_masks(scene: Scene) -> None:
    """Take damaged masks back from the layer, where that still shows them."""
    record = mask_record(scene)
    if record and scene.has(record.name):
        for view, masks in scene.masks().items():
            if any(mask.fault(scene.annotations_folder) for mask in masks):
                with suppress(MvsegError):
                    ids = record.files(scene.folder).require(view)
                    restored = store_mask(scene, view, ids, record.label_space, masks[-1].origin)
                    scene.annotations.retire_masks([restored.view_id], but=[restored.name])


def _new_record(scene: Scene, masked_views: list[int]) -> MasksRecord:
    inputs = scene.fingerprints(VIEWS, MASKS)
    # Labels that came with the source are never changed, so beside them the masks get a layer of their own.
    own_layer = scene.labels_of("classes", "truth") or GIVEN in scene.contents
    return MasksRecord(
        name=GIVEN if own_layer else SEMANTIC,
        fingerprint=fingerprint(inputs),
        rows=len(scene),
        command=rebuild_command(scene),
        inputs=inputs,
        label_space=mask_space(scene),
        masked_views=masked_views,
    )


def _truth(scene: Scene) -> list[Layer]:
    return [scene.layer(record.name) for record in scene.labels_of("classes", "truth")]


def _hides_source(scene: Scene) -> bool:
    record = mask_record(scene)
    return bool(record and not record.over_source and any(layer.present().all() for layer in _truth(scene)))


def _drawing(
    scene: Scene, masks: dict[int, list[StoredMask]], record: MasksRecord
) -> Callable[[int], np.ndarray | None]:
    """A view's image in the layer: the source's labels, if it has any, with each mask painted over them in turn."""
    truth = next((layer for layer in _truth(scene) if record.over_source or not layer.present().all()), None)

    def image_of(view: int) -> np.ndarray | None:
        image = truth.image(view) if truth and (record.over_source or view not in masks) else None
        for mask in masks.get(view, []):
            lookup = record.label_space.lookup_from(LabelSpace(classes=mask.classes))
            drawn = lookup[read_mask(scene.annotations_folder / mask.name)]
            ids = reframed(drawn, mask.framing, scene.views_record.framing, view_size(scene, view))
            image = ids if image is None else np.where(ids > 0, ids, image)
        return image

    return image_of


def reframed(ids: np.ndarray, old: Framing, new: Framing, size: tuple[int, int]) -> np.ndarray:
    """The ids for a view from the same pose at another size. What the old view did not show is unlabelled."""
    if old == new:
        return resize_nearest(ids, size)

    def old_pixels(axis: int) -> np.ndarray:
        (start, end), (old_start, old_end) = new.edges[axis::2], old.edges[axis::2]
        centres = start + (np.arange(size[axis]) + 0.5) / size[axis] * (end - start)
        length = ids.shape[1 - axis]
        return np.floor((centres - old_start) / (old_end - old_start) * length).clip(-1, length).astype(int)

    return np.pad(ids, 1)[np.ix_(old_pixels(1) + 1, old_pixels(0) + 1)]
