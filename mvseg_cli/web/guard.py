"""Who may speak to the labelling page's server: a page at its own address, on this machine, that has the token."""

import re
import secrets

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mvseg_cli.support import limits

# Any port, as `ssh -L` may give it another. A name that somebody has pointed at this machine is none of these.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    b"cache-control": b"no-store",
    b"content-security-policy": b"frame-ancestors 'none'",
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
}


class Guard:
    """The token is the first part of every path. A cookie would also go to every other port of this machine."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        # For starting a browser, whose command line other users can read. It leads to the token once.
        self.ticket: str | None = secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS.items()]
            await send(message)

        await (self._answer(scope) or self._app)(scope, receive, send_with_headers)

    def _answer(self, scope: Scope) -> Response | None:
        """None lets the request through."""
        headers, key = Headers(scope=scope), scope["path"].lstrip("/").partition("/")[0].encode(errors="replace")
        host = headers.get("host", "")
        if not _OWN_HOST.fullmatch(host):
            return PlainTextResponse("Open this page as 127.0.0.1 or localhost; from elsewhere, through ssh -L.", 403)
        if headers.get("origin", f"http://{host}").lower() != f"http://{host}".lower():
            return PlainTextResponse("Only the page itself may ask for this.", 403)
        if self.ticket and secrets.compare_digest(key, self.ticket.encode()):
            self.ticket = None
            return RedirectResponse(f"/{self._token}/", 303)
        if not secrets.compare_digest(key, self._token.encode()):
            return PlainTextResponse("Open the whole address that `mvseg annotate` printed. It is new each time.", 403)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            return PlainTextResponse(f"A request must state its size, of at most {limits.REQUEST_BYTES:,} bytes.", 413)
        return None
