"""Labelling the user's photos."""

from collections.abc import Sequence
from pathlib import Path

import torch

from mvseg_cli.labels.pictures import overlay
from mvseg_cli.stages.scenes import for_each
from mvseg_cli.store.workspace import Workspace, WorkspaceLike, as_workspace
from mvseg_cli.support import images
from mvseg_cli.support.console import progress, say
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.support.files import by_stem, files_in
from mvseg_cli.support.outputs import OutputFolder
from mvseg_cli.support.text import format_table
from mvseg_cli.training.segmenter import Segmenter, finetuned_run


def predict(
    workspace: WorkspaceLike, photos: Sequence[str | Path], out: str | Path, run: str | None = None
) -> list[Path]:
    """For each photo, or each in a folder, write `out/<stem>.png` with its label ids, and an overlay."""
    found = list(by_stem([file for photo in photos for file in _photos_at(Path(photo))]).values())
    chosen = finetuned_run(as_workspace(workspace), run)
    folder = OutputFolder(
        Path(out), ["classes.csv", *(file.stem + end for file in found for end in (".png", "_overlay.jpg"))]
    )
    segmenter = Segmenter(chosen.checkpoint_path, "cuda" if torch.cuda.is_available() else "cpu")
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

        written = for_each(Workspace(), found, label, "photos")
    say(f"{chosen.name}: wrote label ids and overlays for {len(written):,} photos to {out}.")
    return written


def _photos_at(path: Path) -> list[Path]:
    if path.is_file():
        return [] if path.name.startswith("._") else [path]
    if files := files_in(path, images.PHOTO_SUFFIXES):
        return files
    raise MvsegError(
        f"{path} {'holds no photos' if path.exists() else 'does not exist'}. Name image files, or a folder of them."
    )
