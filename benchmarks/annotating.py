"""How long the labelling page makes its user wait, in Chromium, on 500 views of the built-in scene at 640x480."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import mvseg_cli
from benchmarks.common import hardware, print_header, print_row
from mvseg_cli.labels.layers import SOURCE_LAYERS
from mvseg_cli.stages.export import export

VIEWS, CLICKS, CLICKS_A_VIEW = 500, 400, 8
# From the pointer's release to the frame that shows its labels, and to the one that shows the new guess.
_TIMER = """
window.waits = [];
let start, click;
addEventListener("pointerup", () => ([start, click] = [performance.now(), null]), true);
new MutationObserver(() => {
  const isFresh = document.body.dataset.guess === "fresh";
  requestAnimationFrame(() => setTimeout(() => {
    if (!start) return;
    click ??= performance.now() - start;
    if (isFresh) [start] = [null, waits.push([click, performance.now() - start])];
  }));
}).observe(document.body, { attributeFilter: ["data-guess"] });
"""


def unlabelled_scene(folder: Path) -> mvseg_cli.Scene:
    """Leaves the scene as a scan with no labels in `folder/scan`, and returns the one that has them."""
    (scene,) = mvseg_cli.render(folder / "rendered", "demo", grid=0.68)
    exported = export(scene.workspace_root, folder / "export")[0].folder
    for layer in SOURCE_LAYERS:
        shutil.rmtree(exported / layer, ignore_errors=True)
    mvseg_cli.import_data(folder / "scan", exported)
    return scene


@contextmanager
def opened(page: Page, workspace: Path) -> Iterator[tuple[float, float]]:
    """Gives the seconds from the command to its address, and from that to a view with its labels."""
    start, words = time.perf_counter(), ["-m", "mvseg_cli", "annotate", "--no-browser", "-w", workspace]
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, text=True) as process:
        try:
            address, ready = process.stdout.readline().strip(), time.perf_counter()
            page.goto(address)
            page.wait_for_selector("body[data-guess=fresh]")
            yield ready - start, time.perf_counter() - ready
        finally:
            process.terminate()


def label(page: Page, truth: mvseg_cli.Scene, clicks: int) -> None:
    """A random pixel of each of a view's classes, in the views that the page leads to."""
    generator, names, done = np.random.default_rng(0), truth.space("semantic").classes, 0
    while True:
        ids = truth.layer("semantic").require(int(page.inner_text("#where").split()[1]))
        for class_id in generator.permutation(np.unique(ids[ids > 0]))[:CLICKS_A_VIEW]:
            page.fill("#find", names[class_id])
            page.press("#find", "Shift+Enter")
            page.wait_for_selector(f"body[data-guess=fresh] [aria-pressed=true] [title='{names[class_id]}']")
            (row, column), box = generator.choice(np.argwhere(ids == class_id)), page.locator(".sheet").bounding_box()
            scale = box["width"] / ids.shape[1]
            page.mouse.click(box["x"] + (column + 0.5) * scale, box["y"] + (row + 0.5) * scale)
            done += 1
            while page.evaluate("waits.length") < done:
                time.sleep(0.05)
            if done == clicks:
                return
        before = page.inner_text("#where")
        page.keyboard.press("n")
        while page.inner_text("#where") == before:
            time.sleep(0.05)
        page.wait_for_selector("body[data-guess=fresh]")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        truth, workspace = unlabelled_scene(Path(folder)), Path(folder, "scan")
        assert len(truth) >= VIEWS
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        with opened(page, workspace) as (preparing, _):
            page.evaluate(f"() => {{{_TIMER}}}")
            label(page, truth, CLICKS)
            click, guess = np.transpose(page.evaluate("waits")) / 1000
        with opened(page, workspace) as (starting, opening):
            pass
        print_header("Wait", "Seconds")
        print_row("Preparing, once", f"{preparing:.0f}")
        print_row(f"Starting again, with {CLICKS} clicks: to the address", f"{starting:.1f}")
        print_row("From that to a view with its labels", f"{opening:.1f}")
        for name, waits in (("A click's labels", click), ("The scene's new guess", guess)):
            print_row(f"{name}: median; 95th percentile", "{:.2f}; {:.2f}".format(*np.percentile(waits, [50, 95])))
        print(f"On {len(truth)} views.", hardware())


if __name__ == "__main__":
    main()
