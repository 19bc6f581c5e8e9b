"""Which model a fine-tuning builds, and whether it starts from a pre-training that nobody named."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from mvseg_cli.models.encoders import describe_encoder
from mvseg_cli.models.spec import DecoderName, ModelSpec
from mvseg_cli.models.weights import has_pretrained_weights
from mvseg_cli.settings.shared import FOUNDATION
from mvseg_cli.settings.training import Dms46Settings, SemanticSettings
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.training.start import PRETRAINED, Start, choose_model, is_same_model, resolve_start

Finetuning = TypeVar("Finetuning", SemanticSettings, Dms46Settings)


@dataclass(frozen=True)
class Beginning(Generic[Finetuning]):
    settings: Finetuning
    start: Start
    model: ModelSpec
    # What to say of a pre-training that it does without, or has to make do with.
    note: str


def choose_beginning(
    workspace: Workspace, settings: Finetuning, scenes: Sequence[Scene], papers: DecoderName, on_foundation: bool
) -> Beginning[Finetuning]:
    """`papers` is the decoder of the recipe's paper. `on_foundation` makes DINOv2 the default from timm's weights."""
    decoder = settings.decoder if "decoder" in settings.given or settings.paper else None
    from_timm = settings.with_defaults(encoder=FOUNDATION) if on_foundation and not settings.paper else settings
    name, note = settings.init, ""
    if not name:
        name, note = _unasked_start(workspace, from_timm, scenes, decoder, papers)
    settings = from_timm if name == PRETRAINED else settings
    start = resolve_start(workspace, name, settings.encoder)
    settings, model = choose_model(settings, start, decoder, papers)
    return Beginning(settings.replaced(decoder=model.decoder), start, model, note)


def _unasked_start(
    workspace: Workspace,
    settings: Finetuning,
    scenes: Sequence[Scene],
    decoder: DecoderName | None,
    papers: DecoderName,
) -> tuple[str, str]:
    runs = workspace.trained_runs(with_classes=False)
    if not runs:
        return PRETRAINED, ""
    decoder = decoder or ("guided" if describe_encoder(settings.encoder, 16).blocks else papers)
    objections = {run.name: _objection(run, settings, scenes, decoder) for run in runs}
    for name, objection in objections.items():
        if not objection:
            return name, ""
    name = runs[0].name
    if _has_encoder(runs[0], settings) and not has_pretrained_weights(settings.encoder):
        return name, f"Cannot download {settings.encoder}, so it builds on run {name!r}, which is less accurate."
    return PRETRAINED, f"It does not build on run {name!r}, as {objections[name]}. `--init {name}` would."


def _objection(run: Run, settings: Finetuning, scenes: Sequence[Scene], decoder: DecoderName) -> str:
    """Why not to build on it unasked. Empty if there is no reason."""
    model = run.config.model
    if isinstance(settings, Dms46Settings):
        return "pre-training is not known to help with materials"
    if model.decoder != decoder or not _has_encoder(run, settings):
        return f"that is another model: {model.encoder.name} with the {model.decoder} decoder"
    if not {scene.name for scene in scenes} & set(run.config.scenes):
        return "that knows other scenes"
    if decoder == "guided" and settings.propagate:
        return "it is known to help only with --no-propagate"
    return ""


def _has_encoder(run: Run, settings: Finetuning) -> bool:
    return "encoder" not in settings.given or is_same_model(settings.encoder, run.config.model.encoder.name)
