"""Labelling the user's photos."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from mvseg_cli.inference.segmenter import Segmenter, finetuned_run
from mvseg_cli.labels.pictures import overlay
from mvseg_cli.settings.inference import PredictSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import by_stem, files_in, remove_unfinished
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table


@dataclass(frozen=True)
class Predicted:
    run: Run
    label_images: list[Path]
    # With `confidence`, the mean share of a photo that is unlike anything labelled.
    unfamiliar_share: float | None


@takes(PredictSettings)
def predict(workspace: Workspace, settings: PredictSettings) -> Predicted:
    """For each photo, or each in a folder, write `out/<stem>.png` with its label ids, and an overlay."""
    found = list(by_stem([file for photo in settings.photos for file in _photos_at(Path(photo))]).values())
    run, folder = finetuned_run(workspace, settings.run), OutputFolder(Path(settings.out))
    endings = [".png", "_overlay.jpg", *["_confidence.png"] * settings.confidence]
    names = ["classes.csv", *(file.stem + ending for file in found for ending in endings)]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise MvsegError(f"Two of the photos would both give {name}. Rename one.")
    folder.require_free(names)
    segmenter = Segmenter(run, "cuda" if torch.cuda.is_available() else "cpu")
    if settings.confidence and not segmenter.familiar:
        say(f"{run.name} keeps no examples of what was labelled, so nothing is marked as unlike them.")
    palette, unfamiliar = segmenter.classes.palette(), []
    folder.write("classes.csv", format_table(["id", "name"], segmenter.classes.classes.items()))
    with progress("predicting", len(found), "photo") as bar:

        def label(file: Path) -> Path:
            bar.update()
            photo = images.read_photo(file)
            result = segmenter.with_confidence(photo) if settings.confidence else None
            ids = result.ids if result else segmenter(photo)
            picture = overlay(photo, ids, segmenter.classes, result.unfamiliar if result else None)
            folder.write(f"{file.stem}_overlay.jpg", images.encode(picture, "JPEG", quality=90))
            if result:
                levels = np.where(result.unfamiliar, 0, np.rint(255 * result.confidence).clip(1)).astype(np.uint8)
                folder.write(f"{file.stem}_confidence.png", images.encode_png(levels))
                unfamiliar.append(result.unfamiliar.mean())
            return folder.write(f"{file.stem}.png", images.encode_png(ids, palette))

        written = for_each(workspace, found, label, "photos")
    remove_unfinished(folder.path, recursive=False)
    return Predicted(run, written, float(np.mean(unfamiliar)) if unfamiliar and segmenter.familiar else None)


def _photos_at(path: Path) -> list[Path]:
    if path.is_file():
        return [] if path.name.startswith("._") else [path]
    if files := files_in(path, images.PHOTO_SUFFIXES):
        return files
    raise MvsegError(
        f"{path} {'holds no photos' if path.exists() else 'does not exist'}. Name image files, or a folder of them."
    )
