"""The guard of users' files, through each command that writes where they work."""

import pytest

import mvseg_cli
from mvseg_cli import MvsegError
from mvseg_cli.support.outputs import OutputFolder
from tests.helpers import TINY, cli, save_image, writable_copy


def test_only_a_file_that_is_still_as_it_was_written_is_replaced_or_removed(tmp_path):
    for name in ("kept", "edited"):
        OutputFolder(tmp_path).write(name, b"first")
    for name in ("edited", "mine"):
        (tmp_path / name).write_bytes(b"mine")
    folder = OutputFolder(tmp_path)
    folder.write("kept", b"second")
    for name in ("edited", "mine"):
        with pytest.raises(MvsegError, match="did not write"):
            folder.write(name, b"second")
    for name in ("kept", "edited", "mine"):
        OutputFolder(tmp_path).remove(name)
    assert {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")} == {"edited": b"mine", "mine": b"mine"}


def test_a_ledger_cannot_name_files_outside_its_folder(tmp_path):
    (tmp_path / "outside").write_bytes(b"mine")
    for name in ("../outside", str(tmp_path / "outside")):
        OutputFolder(tmp_path / "out").write(name, b"mine")
    assert OutputFolder(tmp_path / "out").names() == []


def test_an_edited_export_is_never_replaced(workspace, tmp_path):
    words = "export", tmp_path / "out", "--overwrite", "-w", workspace.root
    cli("propagate", "--label-fraction", 0.1, "-w", workspace.root)
    cli(*words)
    edited = [tmp_path / "out/room" / name for name in ("semantic/000003.png", "views.csv", "propagated/000003.png")]
    for path in edited:
        path.write_text("mine")
    cli(*words)
    cli("propagate", "--label-fraction", 0.2, "-w", workspace.root)
    assert "propagated/000003.png exists" in cli(*words, fails=True).output
    assert [path.read_text() for path in edited] == ["mine"] * 3


def test_a_smaller_export_leaves_nothing_of_the_one_before(workspace, room_file, tmp_path):
    cli("export", tmp_path / "out", "-w", workspace.root)
    mvseg_cli.render(workspace, room_file, size=(32, 24), grid=1.9, overwrite=True)
    assert "other views" in cli("export", tmp_path / "out", "-w", workspace.root, fails=True).output
    for name in ("out", "fresh"):
        cli("export", tmp_path / name, "--overwrite", "-w", workspace.root)
    out, fresh = (
        {p.relative_to(f) for p in f.rglob("*.*") if p.is_file()} for f in (tmp_path / "out", tmp_path / "fresh")
    )
    assert out == fresh


def test_an_export_by_the_first_release_can_be_repeated(shared, tmp_path):
    writable_copy(shared / "format-1/exported-scan", tmp_path / "out/scan")
    root = writable_copy(shared / "format-1/workspace", tmp_path / "w")
    assert "exported 16" in cli("export", tmp_path / "out", "--scene", "scan", "-w", root).output


def test_edited_predictions_reports_and_pictures_stay(workspace, room_file, tmp_path):
    mvseg_cli.finetune(workspace, "semantic", steps=1, **TINY)
    photo = save_image(tmp_path / "photo.png", workspace.scene("room").views.color(0))
    predict = "predict", photo, "--out", tmp_path / "out", "-w", workspace.root
    cli(*predict)
    cli(*predict)
    cli("report", "-w", workspace.root)
    for path in (tmp_path / "out/photo.png", workspace.root / "report.html"):
        path.write_text("mine")
    cli(*predict, fails=True)
    cli("report", "-w", workspace.root)
    (workspace.root / "scenes/room/storey-1.png").write_text("mine")
    mvseg_cli.render(workspace, room_file, size=(32, 24), grid=1.9, overwrite=True)
    kept = tmp_path / "out/photo.png", *workspace.root.rglob("*-kept-1.*")
    assert [path.read_text() for path in kept] == ["mine"] * 3
