import os
import shutil

import numpy as np
import pytest

import mvseg_cli
from mvseg_cli.web.report import report
from tests.helpers import TINY, cli

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_context(offline=True).new_page()


def test_the_report_works_offline_and_keeps_names_as_text(workspace, tmp_path, page):
    cli("export", tmp_path / "out", "-w", workspace.root)
    for name, word in (("classes.csv", "wardrobe"), ("views.csv", "000009.png")):
        path = tmp_path / "out/room" / name
        path.write_text(path.read_text().replace(word, HOSTILE))
    mvseg_cli.import_data(workspace, tmp_path / "out", name="scan & 'more'")
    mvseg_cli.pretrain(workspace, steps=3, **TINY)
    mvseg_cli.remap(workspace)
    mvseg_cli.finetune(workspace, "semantic", steps=3, label_fraction=0.2, **TINY)
    mvseg_cli.evaluate(workspace, cpus=1)
    path = report(workspace)
    assert str(tmp_path) not in path.read_text()

    events = []
    page.on("pageerror", events.append)
    page.on("dialog", events.append)
    page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or events.append(request))
    page.goto(path.as_uri())
    for section in ("#scene-1", "#scene-2"):
        before = page.locator(f"{section} .panels img").first.get_attribute("src")
        page.locator(f"{section} [data-view='8']").click()
        page.locator(f"{section} [data-step='1']").click()
        assert page.locator(f"{section} output").inner_text().startswith("View 9 ")
        assert page.locator(f"{section} .panels img").first.get_attribute("src") != before
    assert HOSTILE in page.locator("#scene-2 output").inner_text()
    text = page.locator("body").inner_text()
    for part in (
        "Pairs by overlap",
        "warped into",
        "after remapping",
        "propagated coverage",
        "Loss terms",
        "IoU by class",
        "worst view",
    ):
        assert part in text
    assert page.locator(".bar span", has_text=HOSTILE).count() == 2
    assert page.evaluate(
        "Promise.all([...document.images].map(image => image.decode().then(() => image.naturalWidth)))"
    )
    assert not events


def test_pictures_shrink_and_thin_to_fit_their_budget(kitchen):
    from mvseg_cli.web.scenes import scene_section

    for budget, complete in ((3_000_000, True), (200_000, False)):
        views = scene_section(mvseg_cli.Workspace(), kitchen, budget)["views"]
        assert np.sum([len(picture) for view in views for picture in view["pictures"]]) < 1.15 * budget
        assert (len(views) == 100) == complete
