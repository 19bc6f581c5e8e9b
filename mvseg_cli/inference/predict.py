"""Labelling the user's photos."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mvseg_cli.inference.segmenter import Prediction, Segmenter, Shown, finetuned_run
from mvseg_cli.labels.pictures import overlay
from mvseg_cli.labels.spaces import LabelSpace
from mvseg_cli.settings.inference import PredictSettings
from mvseg_cli.sources.masks.labelme import format_prediction
from mvseg_cli.stages.api import takes
from mvseg_cli.stages.scenes import Attempts
from mvseg_cli.store.runs import Run
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import by_stem, files_in, remove_unfinished
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table
from mvseg_cli.support.workers import mapped_ahead


@dataclass(frozen=True)
class Predicted:
    run: Run
    label_images: list[Path]
    # With `confidence`, the mean share of a photo that is unlike anything labelled.
    unfamiliar_share: float | None


@dataclass(frozen=True)
class _Labelled:
    file: Path
    photo: Image.Image
    ids: np.ndarray
    # With `confidence`.
    prediction: Prediction | None


@takes(PredictSettings)
def predict(workspace: Workspace, settings: PredictSettings) -> Predicted:
    """For each photo, or each in a folder, write `out/<stem>.png` with its label ids and an overlay, or `.json`."""
    found = list(by_stem([file for photo in settings.photos for file in _photos_at(Path(photo))]).values())
    run, folder = finetuned_run(workspace, settings.run), OutputFolder(Path(settings.out))
    names = ["classes.csv", *(name for file in found for name in _names(file, settings))]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise MvsegError(f"Two of the photos would both give {name}. Rename one.")
    folder.require_free(names)
    segmenter = Segmenter(run, "cuda" if torch.cuda.is_available() else "cpu")
    if settings.confidence and not segmenter.familiar:
        say(f"{run.name} keeps no examples of what was labelled, so nothing is marked as unlike them.")
    folder.write("classes.csv", format_table(["id", "name"], segmenter.classes.classes.items()))
    attempts, written, unfamiliar = Attempts(len(found), "photos"), [], []

    def encoded(own: _Labelled) -> tuple[_Labelled, list[bytes]]:
        return own, (_pictures if settings.format == "png" else _for_labelme)(own, segmenter.classes)

    with progress("predicting", len(found), "photo") as bar:
        for own, contents in mapped_ahead(encoded, _labelled(segmenter, found, settings.confidence, attempts)):
            with attempts.at(own.file):
                paths = list(map(folder.write, _names(own.file, settings), contents))
                written.append(paths[0])
            if own.prediction:
                unfamiliar.append(own.prediction.unfamiliar.mean())
            bar.update()
    attempts.finish(written)
    remove_unfinished(folder.path, recursive=False)
    return Predicted(run, written, float(np.mean(unfamiliar)) if unfamiliar and segmenter.familiar else None)


def _names(photo: Path, settings: PredictSettings) -> list[str]:
    """Of the files for a photo, with the labels first."""
    if settings.format == "png":
        return [photo.stem + ending for ending in (".png", "_overlay.jpg", *["_confidence.png"] * settings.confidence)]
    is_there = photo.parent.resolve() == Path(settings.out).resolve()
    return [f"{photo.stem}.json", *([] if is_there else [photo.name])]


def _labelled(segmenter: Segmenter, files: list[Path], confidence: bool, attempts: Attempts) -> Iterator[_Labelled]:
    def read(file: Path) -> tuple[tuple[Path, Image.Image], Shown] | None:
        with attempts.at(file):
            photo = images.read_photo(file)
            return (file, photo), segmenter.shown(photo)
        return None

    for (file, photo), shown in segmenter.in_batches(filter(None, mapped_ahead(read, files))):
        with attempts.at(file):
            prediction = segmenter.with_confidence(shown) if confidence else None
            yield _Labelled(file, photo, prediction.ids if prediction else segmenter(shown), prediction)


def _pictures(own: _Labelled, classes: LabelSpace) -> list[bytes]:
    result = own.prediction
    picture = overlay(own.photo, own.ids, classes, result.unfamiliar if result else None)
    pictures = [images.encode_png(own.ids, classes.palette()), images.encode(picture, "JPEG", quality=90)]
    if result:
        levels = np.where(result.unfamiliar, 0, np.rint(255 * result.confidence).clip(1)).astype(np.uint8)
        pictures.append(images.encode_png(levels))
    return pictures


def _for_labelme(own: _Labelled, classes: LabelSpace) -> list[bytes]:
    ids = own.ids * ~own.prediction.unfamiliar if own.prediction else own.ids
    return [format_prediction(ids, classes, own.file.name), own.file.read_bytes()]


def _photos_at(path: Path) -> list[Path]:
    if path.is_file():
        return [] if path.name.startswith("._") else [path]
    if files := files_in(path, images.PHOTO_SUFFIXES):
        return files
    raise MvsegError(
        f"{path} {'holds no photos' if path.exists() else 'does not exist'}. Name image files, or a folder of them."
    )
