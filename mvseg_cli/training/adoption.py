"""Whether a fine-tuning starts from a pre-training that nobody named."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from mvseg_cli.models.spec import DecoderName
from mvseg_cli.models.weights import has_pretrained_weights
from mvseg_cli.settings.training import Dms46Settings, SemanticSettings
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.training.start import PRETRAINED, Beginning, begin_from, is_same_model

Finetuning = TypeVar("Finetuning", SemanticSettings, Dms46Settings)


def choose_beginning(
    workspace: Workspace, settings: Finetuning, scenes: Sequence[Scene], papers: DecoderName, on_foundation: bool
) -> Beginning[Finetuning]:
    decoder = settings.decoder if "decoder" in settings.given or settings.paper else None

    def begin(name: str) -> Beginning[Finetuning]:
        return begin_from(name, workspace, settings, decoder, papers, on_foundation and not settings.paper)

    plain = begin(settings.init or PRETRAINED)
    runs = [] if settings.init else workspace.trained_runs(with_classes=False)
    if not runs:
        return plain
    objections = {run.name: _objection(run, plain.settings, scenes) for run in runs}
    for name, objection in objections.items():
        if not objection:
            return begin(name)
    name = runs[0].name
    if _has_encoder(runs[0], settings) and not has_pretrained_weights(plain.model.encoder):
        note = f"Cannot download {plain.settings.encoder}, so it builds on run {name!r}, which is less accurate."
        return replace(begin(name), note=note)
    return replace(plain, note=f"It does not build on run {name!r}, as {objections[name]}. `--init {name}` would.")


def _objection(run: Run, settings: Finetuning, scenes: Sequence[Scene]) -> str:
    """Why not to build on it unasked. Empty if there is no reason."""
    model = run.config.model
    if isinstance(settings, Dms46Settings):
        return "pre-training is not known to help with materials"
    if model.decoder != settings.decoder or not _has_encoder(run, settings):
        return f"that is another model: {model.encoder.name} with the {model.decoder} decoder"
    if not {scene.name for scene in scenes} & set(run.config.scenes):
        return "that knows other scenes"
    if model.decoder == "guided" and settings.propagate:
        return "it is known to help only with --no-propagate"
    return ""


def _has_encoder(run: Run, settings: Finetuning) -> bool:
    return "encoder" not in settings.given or is_same_model(settings.encoder, run.config.model.encoder.name)
