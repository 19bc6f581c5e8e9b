"""Fine-tuning: which views, labels and classes each recipe learns from."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mvseg_cli.labels.spaces import LabelSpace, dms46_weights, dms52_ids, known_space
from mvseg_cli.sources.photos import DMS_HOW_TO_GET, is_dms
from mvseg_cli.stages.import_data import import_data
from mvseg_cli.stages.propagate import LabelChoice, ensure_propagated, labelled_views
from mvseg_cli.stages.remap import ensure_remapped
from mvseg_cli.stages.render_settings import data_root
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import SceneNames, Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import search_folders
from mvseg_cli.training.label_data import LabelledViews
from mvseg_cli.training.losses import class_weights, root_class_weights
from mvseg_cli.training.metrics import head_lookup
from mvseg_cli.training.runs import Request, carry_out, fitted_crop, with_architecture
from mvseg_cli.training.settings import Dms46Settings, FinetuneSettings, SemanticSettings
from mvseg_cli.training.supervised import DmsSupervised, Supervised
from mvseg_cli.training.weights import Init, resolve_init

_SETTINGS: dict[str, type[FinetuneSettings]] = {"dms46": Dms46Settings, "semantic": SemanticSettings}


@dataclass(frozen=True)
class _Lesson:
    """Some training views of a scene, and the layer that labels them."""

    scene: Scene
    layer: str
    views: np.ndarray


@dataclass(frozen=True)
class _Course:
    scenes: list[Scene]
    lessons: list[_Lesson]
    head: LabelSpace
    # By scene, the head's name for each of its own classes. A scene with no map keeps its names.
    maps: dict[str, dict[str, str]]

    def sources(self) -> tuple[list[LabelledViews], np.ndarray]:
        """The views that show a class of the head, and each class's pixels in them."""
        names = list(self.head.classes.values())
        sources, pixels = [], np.zeros(len(names))
        for lesson in self.lessons:
            layer = lesson.scene.layer(lesson.layer)
            lookup = head_lookup(lesson.scene.space(lesson.layer), names, self.maps.get(lesson.scene.name))
            view, class_id, count = layer.counts().T
            useful = np.isin(view, lesson.views) & (lookup[class_id] >= 0)
            pixels += np.bincount(lookup[class_id[useful]], count[useful], len(pixels))
            if useful.any():
                sources.append(LabelledViews(lesson.scene.views, layer, np.unique(view[useful]), lookup))
        return sources, pixels


def finetune(
    workspace: WorkspaceLike,
    recipe: str,
    scenes: SceneNames = None,
    *,
    data: str | Path | None = None,
    gpus: int | None = None,
    cpus: int | None = None,
    run: str | None = None,
    config: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Run:
    """Fine-tune `dms46` or `semantic`. `options` are the settings of `mvseg finetune`."""
    if recipe not in _SETTINGS:
        raise MvsegError(f"Unknown recipe {recipe!r}. Use {' or '.join(_SETTINGS)}.")
    workspace, settings = as_workspace(workspace), _SETTINGS[recipe].from_options(config, options)
    request = Request.check(settings, gpus, cpus, run, overwrite, config, options)
    newest = None if settings.init else workspace.newest_run("pretrain")
    init = resolve_init(workspace, settings.init or (newest.name if newest else "imagenet"))
    settings = with_architecture(settings, init)

    if isinstance(settings, Dms46Settings):
        course = _material_course(workspace, scenes or _dms_names(workspace, data), settings)
    else:
        assert isinstance(settings, SemanticSettings)
        course = _class_course(workspace, scenes, settings)
    sources, pixels = course.sources()
    count = sum(len(source.indices) for source in sources)
    if not count:
        raise MvsegError(
            f"No training view of {', '.join(scene.name for scene in course.scenes)} has a label of the classes to "
            "learn. Check the split with `mvseg status`, and the table that `mvseg remap` writes."
        )
    if request.devices.is_main:
        say(f"Fine-tuning {len(course.head.classes)} classes on {count:,} labelled training views.")

    if isinstance(settings, Dms46Settings):
        weights = class_weights(torch.tensor(pixels)).numpy()
        if settings.classes == "dms46" and all(scene.is_dms for scene in course.scenes):
            weights = np.array(list(dms46_weights().values()))
        steps = settings.steps or settings.epochs * math.ceil(count / settings.batch_size)
        trained: Supervised = DmsSupervised(settings.model_copy(update={"steps": steps}), sources, weights)
        short_side = settings.crop or 0, 2 * (settings.crop or 0)
    else:
        assert isinstance(settings, SemanticSettings)
        settings = _suited(settings, init, course.scenes, count)
        trained = Supervised(settings, sources, root_class_weights(torch.tensor(pixels)).numpy())
        sides = [min(s.views.color(view).shape[:2]) for s in sources for view in s.indices[:: len(s.indices) // 16 + 1]]
        short_side = min(sides), max(sides)
    identity = [(source.layer.fingerprint, source.indices, source.lookup) for source in sources], course.head
    facts = {"classes": course.head, "class_maps": course.maps, "short_side": short_side}
    return carry_out(workspace, request, ["finetune", recipe], trained, init, course.scenes, identity, **facts)


def _suited(settings: SemanticSettings, init: Init, scenes: list[Scene], views: int) -> SemanticSettings:
    """Fill in the settings that depend on the start, and on how many of the scenes' views are learnt from."""
    few = views < sum(len(scene.split("train")) for scene in scenes if scene.posed) / 2
    if few and init.knows_places_of(scenes):
        # A few views would make the weights forget the rest. Those from the paper's losses alone need more change.
        settings = settings.with_defaults(encoder_lr_share=0.02, settle=1.0)
    # Zooming stands in for nearer views, and only costs accuracy where those are labelled.
    ratios = (1.0, 1.25, 1.5, 2.0) if few else (1.0,)
    settings = settings.with_defaults(ratios=ratios, **init.suited_settings())
    return settings.model_copy(update={"crop": fitted_crop(settings.crop, scenes)})


def _material_course(workspace: Workspace, names: SceneNames, settings: Dms46Settings) -> _Course:
    scenes = scenes_where(workspace, names, lambda scene: "material" in scene.contents, "material labels")
    maps = {s.name: ensure_remapped(workspace, s, "material", "materials").by_name(s.space("material")) for s in scenes}
    ids = list(dms46_weights()) if settings.classes == "dms46" else dms52_ids()
    head = LabelSpace(name="dms", classes={i: known_space("dms").classes[i] for i in ids})
    return _Course(scenes, [_Lesson(scene, "material", scene.split("train")) for scene in scenes], head, maps)


def _class_course(workspace: Workspace, names: SceneNames, settings: SemanticSettings) -> _Course:
    """Its head covers the classes met in training."""
    need = "a scene with labelled views (`mvseg suggest` and `mvseg labels` make some)"
    scenes = scenes_where(workspace, names, lambda scene: scene.class_layer() or "machine" in scene.contents, need)
    classes, maps = _semantic_classes(workspace, scenes, settings)
    lessons = [own for s in scenes if len(s.split("train")) for own in _semantic_lessons(workspace, s, settings)]
    pixels = _Course(scenes, lessons, classes, maps).sources()[1]
    met = {i: name for (i, name), count in zip(classes.classes.items(), pixels, strict=True) if count}
    return _Course(scenes, lessons, LabelSpace(name=classes.name, classes=met), maps)


def _dms_names(workspace: Workspace, data: str | Path | None) -> list[str]:
    if names := [scene.name for scene in workspace.all_scenes() if scene.is_dms and scene.has("views")]:
        return names
    root = data_root(data)
    if folders := search_folders(root, is_dms, 2):
        say(f"The workspace has no DMS yet; importing {folders[0]}.")
        return [scene.name for scene in import_data(workspace, folders[0])]
    raise MvsegError(
        f"DMS is neither in {workspace.root} nor under {root} (looked for DMS_v1/labels/train). {DMS_HOW_TO_GET}, "
        "then run `mvseg import DMS_v1 --originals DIR`. "
        "To train on a rendered scene's materials instead, name it with --scene."
    )


def _semantic_classes(
    workspace: Workspace, scenes: list[Scene], settings: SemanticSettings
) -> tuple[LabelSpace, dict[str, dict[str, str]]]:
    """All the classes that could be learnt, and each scene's map to them by name."""
    spaces = {scene.name: scene.space(scene.class_layer() or "machine") for scene in scenes}
    mapped_by_default = any(space.name in ("replica", "avd") for space in spaces.values())
    maps, targets = {}, list(spaces.values())
    if settings.classes in ("ade20k", "remapped") or (settings.classes is None and mapped_by_default):
        class_maps = {s.name: ensure_remapped(workspace, s, s.class_layer() or "machine", "classes") for s in scenes}
        maps, targets = (
            {name: own.by_name(spaces[name]) for name, own in class_maps.items()},
            [own.target for own in class_maps.values()],
        )
        if settings.classes == "ade20k" and any(target.name != "ade20k" for target in targets):
            raise MvsegError(
                "`mvseg remap --map` has set other classes. Pass --classes remapped, or run `mvseg remap` for ADE20K's."
            )
    head = targets[0]
    for target in targets[1:]:
        head = head.merged(target)
    return LabelSpace(name=head.name, classes=dict(sorted(head.classes.items()))), maps


def _semantic_lessons(workspace: Workspace, scene: Scene, settings: SemanticSettings) -> list[_Lesson]:
    layer, training = scene.class_layer(), scene.split("train")
    choice = LabelChoice(label_fraction=settings.label_fraction, choose=settings.choose, seed=settings.seed)
    labelled = labelled_views(workspace, scene, choice) if layer else training[:0]
    lessons = [_Lesson(scene, layer, labelled)] if layer else []
    # A data set's own machine labels were spread from all its labelled views, held-out ones included.
    if (
        "machine" in scene.contents
        and len(training) == len(scene)
        and settings.propagate
        and not settings.label_fraction
    ):
        return [*lessons, _Lesson(scene, "machine", np.setdiff1d(training, labelled))]
    if settings.propagate and scene.posed and 0 < len(labelled) < len(training):
        ensure_propagated(workspace, scene, labelled, choice)
        return [_Lesson(scene, "propagated", training)]
    return lessons
