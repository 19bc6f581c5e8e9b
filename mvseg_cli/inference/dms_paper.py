"""The DMS paper's figures, and whether a run's may stand beside them."""

from mvseg_cli.settings.training import Dms46Settings
from mvseg_cli.store.manifest import Split
from mvseg_cli.store.runs import Run
from mvseg_cli.store.scene import Scene

_FIGURES = {
    "validation": {"pixel_accuracy": 0.731, "mean_class_accuracy": 0.598, "miou": 0.435},
    "test": {"pixel_accuracy": 0.729, "mean_class_accuracy": 0.585, "miou": 0.420},
}
# Nine tenths of DMS's photos, as some have left the web.
LEAST_PHOTOS: dict[Split, int] = {"train": 21_800, "validation": 9_100, "test": 9_100}
# These settings leave the recipe as it is. The steps follow from the epochs.
_FREE = {"init", "seed", "precision", "propagate", "choose", "features", "steps"}


def paper_figures(run: Run, scored: list[Scene], split: Split) -> dict[str, float] | None:
    """None unless the run followed the paper's recipe to its end, on DMS alone, and is scored on that."""
    config, papers = run.config, Dms46Settings().stored()
    if config.recipe != "dms46" or len(scored) != 1 or config.scenes != [scored[0].name]:
        return None
    (dms,) = scored
    is_whole = dms.views_record.is_dms and all(len(dms.split(own)) >= LEAST_PHOTOS[own] for own in ("train", split))
    is_alike = all(value == papers[name] for name, value in config.settings.items() if name in papers.keys() - _FREE)
    epochs = config.steps * papers["batch_size"] / max(1, len(dms.split("train")))
    is_as_long = run.is_finished() and abs(epochs / papers["epochs"] - 1) < 0.05
    return _FIGURES[split] if is_whole and is_alike and is_as_long and config.settings["init"] == "imagenet" else None
