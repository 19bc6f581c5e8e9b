"""Labelling the user's photos."""

from dataclasses import dataclass
from pathlib import Path

import torch

from mvseg_cli.inference.segmenter import Segmenter, finetuned_run
from mvseg_cli.labels.pictures import overlay
from mvseg_cli.settings.inference import PredictSettings
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import by_stem, files_in, remove_unfinished
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table


@dataclass(frozen=True)
class Predicted:
    run: Run
    label_images: list[Path]


@takes(PredictSettings)
def predict(workspace: Workspace, settings: PredictSettings) -> Predicted:
    """For each photo, or each in a folder, write `out/<stem>.png` with its label ids, and an overlay."""
    found = list(by_stem([file for photo in settings.photos for file in _photos_at(Path(photo))]).values())
    run, folder = finetuned_run(workspace, settings.run), OutputFolder(Path(settings.out))
    folder.require_free(["classes.csv", *(file.stem + end for file in found for end in (".png", "_overlay.jpg"))])
    segmenter = Segmenter(run, "cuda" if torch.cuda.is_available() else "cpu")
    palette = segmenter.classes.palette()
    folder.write("classes.csv", format_table(["id", "name"], segmenter.classes.classes.items()))
    with progress("predicting", len(found), "photo") as bar:

        def label(file: Path) -> Path:
            bar.update()
            photo = images.read_photo(file)
            ids = segmenter(photo)
            folder.write(
                f"{file.stem}_overlay.jpg", images.encode(overlay(photo, ids, segmenter.classes), "JPEG", quality=90)
            )
            return folder.write(f"{file.stem}.png", images.encode_png(ids, palette))

        written = for_each(workspace, found, label, "photos")
    remove_unfinished(folder.path, recursive=False)
    return Predicted(run, written)


def _photos_at(path: Path) -> list[Path]:
    if path.is_file():
        return [] if path.name.startswith("._") else [path]
    if files := files_in(path, images.PHOTO_SUFFIXES):
        return files
    raise MvsegError(
        f"{path} {'holds no photos' if path.exists() else 'does not exist'}. Name image files, or a folder of them."
    )
