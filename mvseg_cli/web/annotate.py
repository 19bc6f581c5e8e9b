"""The labelling page's server."""

import json
import os
import secrets
import socket
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from typing import Any

import uvicorn
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from mvseg_cli.settings.labelling import AnnotateSettings
from mvseg_cli.stages.annotating.actions import Action
from mvseg_cli.stages.annotating.session import Session
from mvseg_cli.store.workspace import Workspace
from mvseg_cli.support.errors import MvsegError
from mvseg_cli.web.annotate_data import photo_file, scene_data, view_data
from mvseg_cli.web.guard import Guard
from mvseg_cli.web.pages import render_page

_LOOPBACK = "127.0.0.1"


class _Asked(BaseModel):
    scene: str
    view_id: str = ""
    wait: bool = False
    action: Action | None = None
    held_out: bool = False
    seen: list[int] = []


class Server:
    """It takes its port and prepares the first scene on construction. Others are prepared when they are opened."""

    def __init__(self, workspace: Workspace, settings: AnnotateSettings) -> None:
        self._workspace, self._settings = workspace, settings
        self._names = [scene.name for scene in workspace.scenes(settings.scenes)]
        self.sessions: dict[str, Session] = {}
        self._opening = threading.Lock()
        try:
            self._socket = socket.create_server((_LOOPBACK, settings.port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise MvsegError(f"Cannot listen on port {settings.port}: {reason}. Choose another with --port.") from None
        self.port = self._socket.getsockname()[1]
        self._session(self._names[0]).warm_up()

        token = secrets.token_urlsafe(24)
        self.address = f"http://{_LOOPBACK}:{self.port}/{token}/"
        routes = [Route("/", self._page), Route("/photo", _endpoint(self._photo))]
        calls = {"/scene": self._scene, "/version": self._version, "/view": self._view, "/next": self._next}
        routes += [Route(path, _endpoint(answer), methods=["POST"]) for path, answer in calls.items()]
        self._guard = Guard(Starlette(routes=[Mount(f"/{token}", routes=routes)]), token)
        config = uvicorn.Config(self._guard, log_level="error", lifespan="off", ws="none", proxy_headers=False)
        self._server = uvicorn.Server(config)

    def open_browser(self) -> None:
        """Without a display, Python would start a browser in the terminal."""
        if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys():
            address = f"http://{_LOOPBACK}:{self.port}/{self._guard.ticket}"
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def run(self) -> None:
        """Until Ctrl-C, or `stop` from another thread."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True

    def _session(self, name: str) -> Session:
        if name not in self._names:
            raise MvsegError(f"The scene {name!r} is not open for labelling.")
        if name not in self.sessions:
            with self._opening:
                if name not in self.sessions:
                    settings = self._settings
                    self.sessions[name] = Session(self._workspace, name, settings.materials, settings.features)
        return self.sessions[name]

    def _page(self, request: Request) -> Response:
        return HTMLResponse(render_page("annotate", ("classes", "server", "tools"), scenes=self._names))

    def _photo(self, asked: _Asked) -> Response:
        content, kind = photo_file(self._session(asked.scene), asked.view_id)
        return Response(content, media_type=kind)

    def _scene(self, asked: _Asked) -> Response:
        return _json(scene_data(self._workspace, self._session(asked.scene)))

    def _version(self, asked: _Asked) -> Response:
        return _json(self._session(asked.scene).now().version)

    def _view(self, asked: _Asked) -> Response:
        session = self._session(asked.scene)
        if asked.action:
            session.act(asked.action)
        return _json(view_data(self._workspace, session, asked.view_id, asked.wait))

    def _next(self, asked: _Asked) -> Response:
        return _json(self._session(asked.scene).next_view(asked.held_out, asked.seen))


def _endpoint(answer: Callable[[_Asked], Response]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            if request.method == "POST":
                return await run_in_threadpool(answer, _Asked.model_validate_json(await request.body()))
            return await run_in_threadpool(answer, _Asked.model_validate(dict(request.query_params)))
        except ValidationError as error:
            first = error.errors()[0]
            return _json(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.", 400)
        except MvsegError as error:
            return _json(str(error), 409)

    return endpoint


def _json(content: Any, status: int = 200) -> Response:
    """A file's name may hold what UTF-8 cannot, so it is escaped."""
    return Response(json.dumps(content), status, media_type="application/json")
