"""The weights that a run starts from, and the model that follows from them and the settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from mvseg_cli.models import checkpoints, weights
from mvseg_cli.models.encoders import describe_encoder
from mvseg_cli.models.networks import NETWORKS, Network
from mvseg_cli.models.spec import DecoderName, ModelSpec
from mvseg_cli.settings.shared import FOUNDATION
from mvseg_cli.settings.training import CHANNELS, TrainingSettings
from mvseg_cli.store.runs import EXPORTED_FROM, EXPORTED_SEEN, Run, RunConfig, checkpoint_config
from mvseg_cli.store.seen import Seen
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError, reading
from mvseg_cli.support.files import content_signature

PRETRAINED, RANDOM = "imagenet", "random"
AnySettings = TypeVar("AnySettings", bound=TrainingSettings)


@dataclass(frozen=True)
class Start:
    # As `--init` would name it.
    name: str
    description: str
    path: Path | None = None
    # The run that made the weights, if mvseg did.
    config: RunConfig | None = None
    # The checkpoint that says which views the weights have seen.
    history: Path | None = None

    def seen(self, workspace: Workspace) -> Seen:
        if self.history:
            return Seen.by(self.history, workspace.all_scenes())
        if self.path and (identities := checkpoints.read_metadata(self.path).get(EXPORTED_SEEN)):
            with reading(self.path, "exported weights"):
                return Seen.of_identities(identities)
        return Seen()

    def has_pretrained_decoder(self, decoder: DecoderName) -> bool:
        return self.config is not None and self.config.model.decoder == decoder and not self.config.model.classes

    def identity(self) -> object:
        if self.config and self.path:
            return self.config.fingerprint, checkpoints.read_metadata(self.path)["step"]
        return content_signature(self.path) if self.path else self.name

    def load_into(self, network: Network) -> list[str]:
        """Returns which parts were loaded."""
        if self.path:
            return weights.load_start(network, self.path)
        if self.name == RANDOM:
            return []
        weights.load_pretrained_encoder(network.encoder, network.spec.encoder)
        return ["encoder"]


@dataclass(frozen=True)
class Beginning(Generic[AnySettings]):
    settings: AnySettings
    start: Start
    model: ModelSpec
    # What to say of a pre-training that it does without, or has to make do with.
    note: str = ""


def begin_from(
    name: str,
    workspace: Workspace,
    settings: AnySettings,
    decoder: DecoderName | None,
    papers: DecoderName,
    on_foundation: bool,
) -> Beginning[AnySettings]:
    """`papers` is the decoder of the recipe's paper. `on_foundation` makes DINOv2 the default from timm's weights."""
    if on_foundation and name == PRETRAINED:
        settings = settings.with_defaults(encoder=FOUNDATION)
    start = resolve_start(workspace, name, settings.encoder)
    settings, model = choose_model(settings, start, decoder, papers)
    return Beginning(settings.replaced(decoder=model.decoder), start, model)


def resolve_start(workspace: Workspace, name: str, encoder: str) -> Start:
    if name == RANDOM:
        return Start(name, "random weights")
    if name == PRETRAINED:
        # A tag names what the weights were trained on, which need not be ImageNet.
        tag = encoder.partition(".")[2]
        return Start(name, f"timm's {tag} weights" if tag else "ImageNet weights")
    if name in (run.name for run in workspace.all_runs()):
        path, where = workspace.run(name).checkpoint_path, f"run {name!r}"
    elif Path(name).exists():
        path = Path(name).absolute()
        path = Run(path).checkpoint_path if path.is_dir() else path
        name = where = str(path)
    else:
        raise MvsegError(
            f"--init {name} is neither a run in {workspace.root} nor a file. It also takes imagenet or random."
        )
    if not checkpoints.is_ours(path):
        exported_from = checkpoints.read_metadata(path).get(EXPORTED_FROM)
        runs = (run for run in workspace.all_runs() if run.config.fingerprint == exported_from and run.step())
        return Start(name, where, path, history=next((run.checkpoint_path for run in runs), None))
    config, step = checkpoint_config(path), checkpoints.read_metadata(path)["step"]
    return Start(name, f"{where} (step {step} of {config.steps}, from {config.init})", path, config, path)


def choose_model(
    settings: AnySettings, start: Start, decoder: DecoderName | None, papers: DecoderName = "deeplab"
) -> tuple[AnySettings, ModelSpec]:
    """Where they are not given, the encoder and the decoder's width are those of the starting weights.

    With no `decoder`, a run's own stays. Otherwise a plain transformer gets the guided one, and the rest the paper's.
    """
    earlier = start.config.model if start.config else None
    if earlier:
        settings = settings.with_defaults(encoder=earlier.encoder.name)
        if earlier.decoder in ("guided", papers):
            decoder = decoder or earlier.decoder
        if not is_same_model(settings.encoder, earlier.encoder.name):
            raise MvsegError(
                f"{start.description} has a {earlier.encoder.name} encoder, not {settings.encoder}. "
                "Leave out --encoder, or pass --init imagenet."
            )
    encoder = describe_encoder(settings.encoder, NETWORKS[decoder or papers].STRIDE)
    decoder = decoder or ("guided" if encoder.blocks else papers)
    if decoder == "guided":
        settings = settings.with_defaults(channels=CHANNELS)
    if earlier:
        encoder = encoder.model_copy(update={"mean": earlier.encoder.mean, "std": earlier.encoder.std})
        if earlier.decoder == decoder != "pyramid":
            settings = settings.with_defaults(channels=earlier.channels)
    spec = ModelSpec(
        encoder=encoder, frozen_encoder=settings.freeze_encoder, decoder=decoder, channels=settings.channels
    )
    return settings, spec


def is_same_model(encoder: str, other: str) -> bool:
    """Whatever their tags, which name only the weights."""
    return encoder.split(".")[0] == other.split(".")[0]
