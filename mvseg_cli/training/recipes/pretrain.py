"""Pre-training without labels."""

from functools import partial

from mvseg_cli.settings.training import FEW_SCENES, PretrainSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import scenes_where
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.console import say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.training.recipes.describing import describing_job
from mvseg_cli.training.recipes.paired import paired_job
from mvseg_cli.training.runs import checked_devices, job_for_machine, train_run
from mvseg_cli.training.samples.segments import SceneSegments
from mvseg_cli.training.start import PRETRAINED, begin_from


@takes(PretrainSettings)
def pretrain(workspace: Workspace, settings: PretrainSettings) -> Run:
    """Pre-train on the scenes' training views."""
    devices, name = checked_devices(settings), settings.init or PRETRAINED
    on_pairs = settings.paper or settings.asks_for_pairs()
    if on_pairs and settings.decoder == "guided":
        raise MvsegError("The guided decoder has none of the losses on pairs. Leave out their options, or --decoder.")
    with workspace.keeping_files():
        need = "a rendered or scanned scene with training views"
        scenes = scenes_where(workspace, settings.scenes, lambda s: s.posed and len(s.split("train")), need)
        if settings.paper or len(scenes) > FEW_SCENES:
            settings = settings.with_defaults(place_weight=0.0)
        if len(scenes) > FEW_SCENES and not (on_pairs or "decoder" in settings.given):
            say(f"These are over {FEW_SCENES} scenes, too many to learn each one's surface, so it learns from pairs.")
            on_pairs = True
        decoder = settings.decoder if on_pairs or "decoder" in settings.given else None
        beginning = begin_from(name, workspace, settings, decoder, "deeplab", on_foundation=decoder != "deeplab")
        if beginning.model.decoder == "guided":
            job = partial(describing_job, SceneSegments.of(workspace, scenes), beginning)
        else:
            job = partial(paired_job, workspace, scenes, beginning)
        return train_run(workspace, devices, job_for_machine(workspace, devices, job))
