"""Putting a page together from the templates, styles and scripts in static/."""

import base64
import secrets
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

# Both pages' scripts import these by name.
_SHARED_SCRIPTS = ("dom", "labels", "stage", "map")


def render_page(name: str, scripts: tuple[str, ...] = (), **values: Any) -> bytes:
    """One file, from NAME.html, NAME.css and NAME.js. It loads nothing, and runs no script but its own."""
    templates = Environment(
        loader=PackageLoader(__package__, "static"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    imports = {script: _as_address(f"{script}.js") for script in (*_SHARED_SCRIPTS, *scripts, name)}
    page = templates.get_template(f"{name}.html").render(
        page=name, imports=imports, nonce=secrets.token_hex(), **values
    )
    return page.encode(errors="replace")


def _as_address(file: str) -> str:
    content = (resources.files(__package__) / "static" / file).read_bytes()
    return "data:text/javascript;charset=utf-8;base64," + base64.b64encode(content).decode()
