"""Step a kernel through a real compiler, and name the pass that broke it.

    %load_ext qdlab                      the magics: `%%qdkernel`, `%%qdmlir`, `%%qdllvm` and `%%qdptx`
    trace = qdlab.explore("kernel.py")   the same from Python
    qdlab.last(), qdlab.results(trace), qdlab.widget(trace)
    qdlab.values(trace, step), qdlab.edit(trace, step, text)
    qdlab.kernel(trace, name)            an MLIR or LLVM kernel, as a callable on CuPy arrays
    qdlab.load(path), qdlab.save(trace, path), qdlab.html(trace, path)
    qdlab.compare(), qdlab.bisect(), qdlab.reduce(), qdlab.report()

Names are imported on first use, so that loading the extension is quick and `qdlab.run` stands alone.
PYTEST_DONT_REWRITE: the package is also a plugin of pytest, which would warn if it is imported first.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qdlab.api import explore, html, kernel, last, load, results, save
    from qdlab.debugger import edit, values
    from qdlab.errors import EditError, QdlabError
    from qdlab.stepper import widget
    from qdlab.tools import bisect, compare, reduce, report
    from qdlab.trace import Trace

__all__ = [
    "EditError",
    "QdlabError",
    "Trace",
    "bisect",
    "compare",
    "edit",
    "explore",
    "html",
    "kernel",
    "last",
    "load",
    "reduce",
    "report",
    "results",
    "save",
    "values",
    "widget",
]
_HOMES = {
    **dict.fromkeys(("EditError", "QdlabError"), "qdlab.errors"),
    **dict.fromkeys(("bisect", "compare", "reduce", "report"), "qdlab.tools"),
    **dict.fromkeys(("edit", "values"), "qdlab.debugger"),
    "Trace": "qdlab.trace",
    "widget": "qdlab.stepper",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'qdlab' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES.get(name, "qdlab.api")), name)


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("qdlab.magics").register(shell)
