"""`--html`: one page with the full stepper, which asks the network for nothing."""

import base64
import hashlib
from typing import Final

from jinja2.utils import htmlsafe_json_dumps

from qdlab.trace import Trace
from qdlab.views import files, parcel, phrases, sharing, summary

_ARRAY_BYTES: Final = 4 << 20
_MOST_LINES: Final = 12_000_000
"""Of IR, over all steps. Many more would be past what the viewer unpacks."""


def render(trace: Trace) -> str:
    shared = sharing.with_previews(trace, _ARRAY_BYTES)
    kept, absent = sharing.abridged(shared, _MOST_LINES)
    imports = {f"qdlab/{name}": _data_url(text) for name, text in files.modules().items()}
    scripts = {"imports": htmlsafe_json_dumps({"imports": imports}), "start": _data_url(_start())}
    return files.template("page.html").render(
        title=f"{trace.main}: {phrases.headline(trace)}",
        parcel=parcel.pack(kept, absent),
        summary=summary.render(shared),
        graphviz=base64.b64encode(files.graphviz()).decode(),
        css=files.stylesheet(),
        imports_hash=base64.b64encode(hashlib.sha256(scripts["imports"].encode()).digest()).decode(),
        **scripts,
    )


def _start() -> str:
    return (files.FOLDER / "page.js").read_text("utf-8").replace('"./viewer/', '"./')


def _data_url(module: str) -> str:
    """A module in a data URL has no folder to be relative to, so it imports by the names of the import map."""
    return (
        "data:text/javascript;base64," + base64.b64encode(module.replace('from "./', 'from "qdlab/').encode()).decode()
    )
