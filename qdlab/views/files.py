"""The viewer's modules and the templates, which lie beside this file, and JupyterLab's copy of the viewer."""

import sys
from functools import cache
from pathlib import Path
from typing import Final

import jinja2

from qdlab.views import phrases

FOLDER: Final = Path(__file__).parent
_EXTENSION: Final = "qdlab-jupyterlab"


@cache
def modules() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted((FOLDER / "viewer").glob("*.js"))}


@cache
def stylesheet() -> str:
    return (FOLDER / "viewer" / "viewer.css").read_text("utf-8")


def has_extension() -> bool:
    """Whether JupyterLab would find qdlab's extension."""
    try:
        from jupyter_core.paths import jupyter_path
    except ImportError:
        return Path(sys.prefix, "share", "jupyter", "labextensions", _EXTENSION).is_dir()
    return any(Path(folder).is_dir() for folder in jupyter_path("labextensions", _EXTENSION))


def _finalise(value: object) -> object:
    return phrases.printable(value) if type(value) is str else value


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
