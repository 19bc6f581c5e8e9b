"""The labelling page in Chromium, and its server."""

import http.client
import json
import signal
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import mvseg_cli
from mvseg_cli.settings.labelling import AnnotateSettings
from mvseg_cli.web.annotate import Server
from tests.helpers import COMMAND, cli, write_photos
from tests.stages.test_clicks import largest, named
from tests.web.test_report import HOSTILE, painted


@pytest.fixture
def server(unlabelled):
    write_photos(unlabelled.workspace_root.parent / "snaps", 5)
    mvseg_cli.import_data(unlabelled.workspace_root, unlabelled.workspace_root.parent / "snaps")
    own = Server(mvseg_cli.Workspace(unlabelled.workspace_root), AnnotateSettings(features=False))
    thread = threading.Thread(target=own.run)
    thread.start()
    yield own
    own.stop()
    thread.join()


def request(address, path="", body=None, **headers):
    parts = urlsplit(address)
    connection = http.client.HTTPConnection(parts.hostname, parts.port)
    target = path if path.startswith("/") else parts.path + path
    connection.request("GET" if body is None else "POST", target, body and json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read(), response.headers


class Tab:
    def __init__(self, visit, server, scene, view=None):
        self.page, self.scene = visit(server.address), scene
        self.settle()
        if view is not None:
            self.page.evaluate("hash => location.hash = hash", f"view={scene.manifest.view_ids[view]}")
            self.page.reload()
            self.settle()

    def settle(self):
        expect(self.page.locator("#saved")).not_to_have_text("Saving…")
        expect(self.page.locator("body")).to_have_attribute("data-guess", "fresh")

    def press(self, *keys):
        self.page.evaluate("document.activeElement.blur()")
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def choose(self, name):
        self.press("/")
        self.page.keyboard.type(name)
        self.page.keyboard.press("Enter")
        expect(self.page.locator("#classes [aria-pressed=true] .name")).to_have_text(name)

    def on_screen(self, x, y):
        box = self.page.locator(".sheet").bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def click(self, *places):
        for place in places:
            self.page.mouse.click(*self.on_screen(*place))
        self.settle()

    def given(self):
        return painted(self.page.locator("#stage"))[..., 3] > 0


def test_clicks_in_the_page_become_a_scenes_labels(server, visit, unlabelled, built_room):
    view, place, bed = largest(built_room, "bed")
    tab = Tab(visit, server, unlabelled, view)
    tab.click(place)
    expect(tab.page.locator("#message")).to_contain_text("Name a class first")
    tab.choose(HOSTILE)
    tab.page.mouse.move(*tab.on_screen(*place))
    tab.page.mouse.wheel(0, -400)
    expect(tab.page.locator("#stage")).to_have_class("stage zoomed")
    tab.click(place)
    assert tab.given()[bed].mean() > 0.3
    assert not tab.given()[~bed].any()
    expect(tab.page.locator(".pointed")).to_have_text(HOSTILE)
    assert tab.page.locator("canvas.guessed").evaluate("own => getComputedStyle(own).maskImage") != "none"

    tab.press("r")
    tab.page.keyboard.type("bed")
    tab.page.keyboard.press("Enter")
    expect(tab.page.locator("#classes [aria-pressed=true]")).to_contain_text("bed")
    tab.press("z", "z")
    assert not tab.given().any()
    tab.press("y", "y", "n")
    expect(tab.page.locator("#where")).not_to_contain_text(f"View {view} ")
    (scene,) = mvseg_cli.propagate(unlabelled.workspace_root, "room", features=False)
    (click,) = scene.clicks()[view]
    assert (click.x, click.y) == pytest.approx(place, abs=0.002)
    assert (named(scene, "propagated", view)[bed] == "bed").mean() > 0.95


def test_held_out_views_are_drawn_on_their_own_and_two_tabs_lose_nothing(server, visit, unlabelled):
    first = Tab(visit, server, unlabelled)
    first.choose("wall")
    first.click((0.5, 0.3))
    view = unlabelled.held_out()[0]
    first, second = (Tab(visit, server, unlabelled, view) for _ in range(2))
    assert not first.given().any()
    assert not first.page.locator("canvas.guessed").evaluate(
        "own => own.getContext('2d').getImageData(0, 0, 64, 48).data.some(Boolean)"
    )
    first.press("1", "p")
    first.click((0.25, 0.25), (0.75, 0.25), (0.75, 0.5), (0.25, 0.5))
    first.press("Enter")
    second.press("1", "b")
    second.page.mouse.move(*second.on_screen(0.1, 0.8))
    second.page.mouse.down()
    second.page.mouse.move(*second.on_screen(0.9, 0.8), steps=4)
    second.page.mouse.up()
    second.settle()
    drawn = second.given()
    assert (drawn[:30].sum(), drawn[12:24, 16:48].all(), drawn[38, 7:57].all()) == (12 * 32, True, True)
    expect(first.page.locator("#undo")).to_have_attribute("title", "undo: brush wall")
    np.testing.assert_array_equal(first.given(), drawn)
    np.testing.assert_array_equal(named(server.sessions["room"].finish(), "semantic", view) == "wall", drawn)


def test_unposed_photos_are_labelled_one_by_one(server, visit, unlabelled):
    tab = Tab(visit, server, unlabelled)
    with tab.page.expect_navigation():
        tab.page.locator("#scene").select_option("snaps")
    expect(tab.page.locator("#classes .name")).to_have_text(["chair", "background"])
    tab.settle()
    tab.choose("box")
    tab.click((28 / 64, 23.5 / 48))
    scene = server.sessions["snaps"].finish()
    (view,) = scene.masks()
    assert ((named(scene, "given", view) == "box") == (named(scene, "semantic", view) == "chair")).mean() > 0.93


def test_only_its_own_page_is_served(server):
    address, edit = server.address, {"scene": "room", "action": {"tool": "add", "name": "a"}}
    assert request(address)[0] == request(address, Host="localhost:9")[0] == 200
    assert request(address, "scene", {"scene": "room"}, Host="localhost:9", Origin="http://localhost:9")[0] == 200
    refused = [
        request(address, path) for path in ("/", "/photo", "/" + "a" * 32 + "/", urlsplit(address).path[:-2] + "/")
    ]
    refused += [request(address, Host=host) for host in ("example.org", "localhost.example.org", "")]
    refused += [
        request(address, "view", edit, Origin=own) for own in ("null", "http://127.0.0.1:9", "http://a.example")
    ]
    assert [status for status, *_ in refused] == [403] * 10
    assert not any(urlsplit(address).path.encode() in body for _, body, _ in refused)
    assert not server.sessions["room"].now().space.classes
    assert request(address, "view", edit, **{"Content-Length": str(1 << 30)})[0] == 413
    assert request(address, "view", {"scene": "room", "action": {"tool": "click"}})[0] == 400
    assert request(address, "scene", {"scene": "../room"})[0] == 409


def test_a_browser_is_started_with_an_address_that_works_once(server, monkeypatch):
    opened, done = [], threading.Event()
    monkeypatch.setenv("BROWSER", "none")
    monkeypatch.setattr("webbrowser.open", lambda address: (opened.append(address), done.set()))
    server.open_browser()
    done.wait()
    assert urlsplit(server.address).path[1:-1] not in opened[0]
    assert request(opened[0])[2]["location"] == urlsplit(server.address).path
    assert request(opened[0])[0] == 403


def test_a_taken_port_is_named(unlabelled):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("annotate", "--port", taken.getsockname()[1], "-w", unlabelled.workspace_root, fails=True)
    assert "Choose another with --port" in result.output


def test_the_command_listens_on_loopback_and_a_kill_loses_nothing(unlabelled):
    words = [*COMMAND, "annotate", "--no-browser", "--no-features", "-w", unlabelled.workspace_root]
    asked = {"scene": "room", "view_id": unlabelled.manifest.view_ids[unlabelled.split("train")[0]]}
    for stop in (signal.SIGKILL, signal.SIGTERM):
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                address = process.stdout.readline().strip()
                assert [own.laddr.ip for own in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
                click = {"tool": "click", "name": stop.name, "points": [[0.5, 0.5]], "view_id": asked["view_id"]}
                for action in ({"tool": "add", "name": stop.name}, click):
                    assert request(address, "view", asked | {"action": action})[0] == 200
            finally:
                process.send_signal(stop)
            said = process.stderr.read()
    assert process.returncode == 0
    assert "room: 2 clicks." in said
    assert "Next: mvseg finetune semantic --no-features" in said
    cli("verify", "-w", unlabelled.workspace_root)
