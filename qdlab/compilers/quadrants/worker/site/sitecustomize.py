"""Runs in any Python that the program starts. It notes the kernels launched there, which are not checked."""

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_HERE = os.path.dirname(__file__)
_FILE = os.environ.get("QDLAB_ELSEWHERE", "")
"""Read now, since a process that gets hooks of its own sets it anew."""


def _follow(kernel_class: Any) -> None:
    original, seen = kernel_class.launch_kernel, set()  # pyright: ignore[reportUnknownVariableType]

    def launch_kernel(kernel: Any, *arguments: Any, **named: Any) -> Any:
        function = kernel.func
        if function not in seen and str(function.__module__).partition(".")[0] != "quadrants":
            seen.add(function)  # pyright: ignore[reportUnknownMemberType]
            with contextlib.suppress(OSError), open(_FILE, "ab") as file:
                file.write(f"{function.__qualname__}\n".encode())
        return original(kernel, *arguments, **named)

    kernel_class.launch_kernel = launch_kernel


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Sequence[str] | None", _target: object = None) -> "ModuleSpec | None":
        spec: Any = PathFinder.find_spec(name, path) if name == "quadrants.lang.kernel" else None
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_follow(module: Any) -> None:
                load(module)
                _follow(module.Kernel)

            spec.loader.exec_module = load_and_follow
        return spec


sys.meta_path.insert(0, _Finder)  # pyright: ignore[reportArgumentType]
# The installation's own module of this name still runs.
sys.path[:] = [folder for folder in sys.path if folder != _HERE]
_ours = sys.modules.pop(__name__)
if PathFinder.find_spec(__name__):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _ours)
