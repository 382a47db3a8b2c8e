"""`qdlab doctor`: what this installation has, and whether a small kernel gets its verdict."""

import importlib.metadata
import platform
import shutil
import sys
from pathlib import Path
from typing import Any, Final

from qdlab import api
from qdlab.compilers.quadrants import releases
from qdlab.errors import QdlabError

_PROBE: Final = """
import quadrants as qd
qd.init(qd.cpu)
@qd.kernel
def probe(n: qd.i32) -> qd.i32:
    total = 0
    for i in range(n):
        total += i
    return total
probe(5)
"""
_PACKAGES: Final = ("qdlab", "quadrants", "llvmlite", "numpy", "jupyterlab", "torch-mlir")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def examine() -> dict[str, Any]:
    try:
        trace = api.explore(_PROBE)
        works, message = trace.verdict == "agrees", f"A small kernel's verdict is {trace.verdict}. {trace.message}"
    except QdlabError as error:
        works, message = False, str(error)
    cached = [folder.name.partition("-")[2] for folder in releases.cached()]
    return {
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        "extension": Path(sys.prefix, "share", "jupyter", "labextensions", "qdlab-jupyterlab").is_dir(),
        "nvidia-smi": shutil.which("nvidia-smi") is not None,
        "cached_releases": sorted(cached, key=releases.number),
        "ok": works,
        "message": message,
    }


def text(findings: dict[str, Any]) -> str:
    def said(value: Any) -> str:
        return "yes" if value is True else value if isinstance(value, str) else " ".join(value or ["none"])

    lines = [f"{name:<16} {said(value)}" for name, value in findings.items() if name not in ("ok", "message")]
    return "\n".join([*lines, findings["message"]])
