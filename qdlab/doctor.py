"""`qdlab doctor`: what this installation has, how to add the rest, and whether a small kernel gets its verdict."""

import importlib.metadata
import os
import platform
import shlex
import shutil
import sys
from typing import Any, Final

from qdlab import api, cache
from qdlab.compilers.llvm import programs
from qdlab.compilers.quadrants import releases
from qdlab.compilers.triton import releases as triton
from qdlab.errors import QdlabError
from qdlab.run.cuda import assembler, device, ptx, runner

_PROBE: Final = """
import quadrants as qd
qd.init(qd.cpu)
@qd.kernel
def probe(n: qd.i32) -> qd.i32:
    total = 0
    for i in range(n):
        qd.atomic_add(total, i)
    return total
probe(5)
"""
_PACKAGES: Final = ("qdlab", "quadrants", "llvmlite", "numpy", "jupyterlab", "torch-mlir")
_LABELS: Final = {
    "torch-mlir": "mlir",
    "ptxas": "assembler",
    "nvdisasm": "disassembler",
    "cached_releases": "cached releases",
    "cached_triton": "cached tritons",
    "triton_cache": "their size",
    "c_compiler": "c compiler",
}
_EXTENSION: Final = "qdlab-jupyterlab"
_NOT_LISTED: Final = ("nvidia-smi", "missing", "ok", "message")


def _version(*packages: str) -> str | None:
    """Of the first that is installed."""
    for package in packages:
        try:
            return importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None


def _has_extension() -> bool:
    """Whether a JupyterLab that runs in this environment would find qdlab's extension."""
    try:
        from jupyter_core.paths import jupyter_path
    except ImportError:
        return os.path.isdir(os.path.join(sys.prefix, "share", "jupyter", "labextensions", _EXTENSION))
    return any(map(os.path.isdir, jupyter_path("labextensions", _EXTENSION)))


def _c_compiler() -> str | None:
    named = shlex.split(os.environ.get("CC", ""))[:1]
    return next(filter(None, map(shutil.which, named or ("cc", "gcc", "clang"))), None)


def _remedies(gpu: device.Gpu | None) -> dict[str, str]:
    return {
        "jupyterlab": "pip install 'qdlab[lab]'",
        "torch-mlir": "pip install 'qdlab[mlir]'",
        "extension": "in a checkout, with Node.js 20.19 or later: pip install --force-reinstall --no-deps .",
        "gpu": "kernels run on the CPU; if there is a card, check that nvidia-smi lists it",
        "driver": "with an NVIDIA card, on Ubuntu: sudo ubuntu-drivers install",
        "libcuda.so": device.LINK_DRIVER,
        "cupy": runner.install_command(gpu and gpu.driver),
        **dict.fromkeys(("ptxas", "nvdisasm", "libdevice"), assembler.INSTALL),
        "c_compiler": "for the virtual GPU, on Debian or Ubuntu: sudo apt install gcc",
        "opt": f"for the passes that llvmlite lacks, {programs.HOW_TO_GET}",
        "triton": triton.INSTALL,
        "cached_triton": "each is fetched on first use: qdlab FILE --triton VERSION",
        "cached_releases": "each is fetched on first use: qdlab FILE --quadrants VERSION",
    }


def examine() -> dict[str, Any]:
    try:
        trace = api.explore(_PROBE)
        works, message = trace.verdict == "agrees", f"A small kernel's verdict is {trace.verdict}. {trace.message}"
    except QdlabError as error:
        works, message = False, str(error)
    gpu, opt = device.here(), programs.on_path()
    found: dict[str, Any] = {
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        "extension": _has_extension(),
        "nvidia-smi": shutil.which("nvidia-smi") is not None,
        "gpu": gpu and f"{gpu.name} (sm_{gpu.sm})",
        "driver": gpu and f"for CUDA {gpu.driver[0]}.{gpu.driver[1]}",
        **({"libcuda.so": gpu.has_plain_name} if gpu else {}),
        "cupy": _version("cupy-cuda13x", "cupy-cuda12x", "cupy"),
        "ptxas": assembler.find("ptxas"),
        "nvdisasm": assembler.find("nvdisasm"),
        "libdevice": ptx.libdevice() is not None,
        "c_compiler": _c_compiler(),
        "opt": opt and f"{opt.path} ({opt.version})",
        "triton": triton.installed(),
        "cached_releases": releases.cached(),
        "cached_triton": triton.cached(),
        "triton_cache": f"{triton.cached_bytes() / 1e9:.1f} GB in {cache.folder()}",
    }
    missing = {name: remedy for name, remedy in _remedies(gpu).items() if not found.get(name, True)}
    if _version("cupy-cuda12x") and (headers := _version("nvidia-cuda-runtime")):
        works = False
        message += f" CuPy for CUDA 12 will compile with the headers of CUDA {headers}, and fail;"
        message += " run: pip uninstall nvidia-cuda-runtime"
    return found | {"missing": missing, "ok": works, "message": message}


def text(findings: dict[str, Any]) -> str:
    def said(name: str, value: Any) -> str:
        if name in findings["missing"]:
            return f"none     {findings['missing'][name]}"
        return "yes" if value is True else value if isinstance(value, str) else " ".join(value or ["none"])

    listed = {name: value for name, value in findings.items() if name not in _NOT_LISTED}
    lines = [f"{_LABELS.get(name, name):<16} {said(name, value)}" for name, value in listed.items()]
    return "\n".join([*lines, findings["message"]])
