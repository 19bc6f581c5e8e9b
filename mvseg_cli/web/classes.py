"""The report's tables of how well each class is covered."""

from collections import Counter
from typing import Any

import numpy as np

from mvseg_cli.labels.layers import DRAWN, REMAPPINGS, Subject
from mvseg_cli.labels.spaces import ID_COUNT
from mvseg_cli.store.records import LayerRecord, PropagatedRecord
from mvseg_cli.store.scene import Scene
from mvseg_cli.web.colors import ClassColors

# A class with under so many views and clicks together is poorly covered.
_ENOUGH = 2


def shown_subjects(scene: Scene) -> dict[Subject, LayerRecord]:
    """Those whose labels are up to date. A modeller's material names are noise, unless they have been remapped."""
    found = {subject: record for subject in DRAWN if (record := scene.labels(subject)) and scene.has(record.name)}
    materials = found.get("materials")
    is_noise = materials and materials.role == "truth" and materials.label_space.name != "dms"
    if is_noise and "classes" in found and not scene.has(REMAPPINGS["materials"].layer):
        del found["materials"]
    return found


def propagated_record(scene: Scene, subject: Subject) -> PropagatedRecord | None:
    name = DRAWN[subject].propagated
    return scene.record(name, PropagatedRecord) if scene.has(name) else None


def labelled_views(scene: Scene) -> list[int]:
    """Those that labels were given in or spread from. Where the source labels all, none stands out."""
    views: set[int] = set()
    for subject in DRAWN:
        views |= {*scene.masks(subject), *scene.clicks(subject)}
    for subject, record in shown_subjects(scene).items():
        present, propagated = scene.layer(record.name).present(), propagated_record(scene, subject)
        views.update([] if present.all() else np.flatnonzero(present).tolist())
        views.update(propagated.sources if propagated and len(propagated.sources) < len(scene.split("train")) else [])
    return sorted(views)


def class_tables(scene: Scene, colors: ClassColors) -> list[dict[str, Any]]:
    tables = []
    for subject, record in shown_subjects(scene).items():
        propagated, remapped = propagated_record(scene, subject), REMAPPINGS[subject].layer
        clicks = Counter(
            record.label_space.ids_of(c.name for own in scene.clicks(subject).values() for c in own).tolist()
        )
        tables.append(
            _table(scene, record, propagated, clicks, colors) | {"title": f"{subject.capitalize()} as labelled"}
        )
        if scene.has(remapped) and scene.space(remapped) != record.label_space:
            table = _table(scene, scene.current(remapped, LayerRecord), None, Counter(), colors)
            tables.append(table | {"title": f"{subject.capitalize()} after remapping"})
    return tables


def _table(
    scene: Scene, record: LayerRecord, propagated: PropagatedRecord | None, clicks: Counter[int], colors: ClassColors
) -> dict[str, Any]:
    training, held_out = scene.split("train"), scene.held_out()
    view, class_id, pixels = scene.layer(record.name).counts().T
    is_given, is_held = np.isin(view, propagated.sources if propagated else training), np.isin(view, held_out)
    views, tests, anywhere = (
        np.bincount(own, minlength=ID_COUNT) for own in (class_id[is_given], class_id[is_held], class_id)
    )
    amounts = np.bincount(class_id[is_given], pixels[is_given], ID_COUNT)
    if propagated:
        amounts = scene.layer(propagated.name).pixels_by_id(training)
    shares = amounts / max(1, amounts.sum())
    rows = [
        {"id": i, **own, "views": views[i], "clicks": clicks[i], "held_out": tests[i], "share": shares[i]}
        for i, own in colors.of_space(record.label_space).items()
        if anywhere[i] or clicks[i]
    ]
    rows.sort(key=lambda row: -row["share"])
    for row in rows:
        row["is_poor"] = row["views"] + row["clicks"] < _ENOUGH
    return {
        "space": record.label_space.name,
        "is_propagated": bool(propagated),
        "has_clicks": bool(clicks),
        "rows": rows,
        "unlabelled": shares[0],
        "unscored": [row["name"] for row in rows if not row["held_out"]] if held_out else [],
    }
