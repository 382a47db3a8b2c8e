"""The viewer's modules and the templates, which lie beside this file."""

from functools import cache
from pathlib import Path
from typing import Final

import jinja2

from qdlab.text import printable

FOLDER: Final = Path(__file__).parent


@cache
def modules() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted((FOLDER / "viewer").glob("*.js"))}


@cache
def stylesheet() -> str:
    return (FOLDER / "viewer" / "viewer.css").read_text("utf-8")


def graphviz() -> bytes:
    """Its WebAssembly build, as a gzipped module. Empty in an install that was built with no Node.js."""
    path = FOLDER / "graphviz.js.gz"
    return path.read_bytes() if path.exists() else b""


def _finalise(value: object) -> object:
    return printable(value) if type(value) is str else value


_TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER / "templates"),
    autoescape=True,
    finalize=_finalise,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def template(name: str) -> jinja2.Template:
    """Every value that it writes is escaped, and has its control characters spelled out."""
    return _TEMPLATES.get_template(f"{name}.jinja")
