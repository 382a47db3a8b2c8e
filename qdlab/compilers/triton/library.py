"""Triton's modules. Only a process that holds Triton imports this. They ship without complete types."""

import importlib
import os
from typing import Any, Final

triton: Any = importlib.import_module("triton")
knobs: Any = triton.knobs
language: Any = importlib.import_module("triton.language")
native: Any = importlib.import_module("triton._C.libtriton")
compiler: Any = importlib.import_module("triton.compiler.compiler")
backends: Any = importlib.import_module("triton.backends.compiler")
nvidia: Any = importlib.import_module("triton.backends.nvidia.compiler")
nvidia_driver: Any = importlib.import_module("triton.backends.nvidia.driver")
jit: Any = importlib.import_module("triton.runtime.jit")
autotuner: Any = importlib.import_module("triton.runtime.autotuner")
allocation: Any = importlib.import_module("triton.runtime._allocation")
testing: Any = importlib.import_module("triton.testing")

VERSION: Final[str] = triton.__version__
FOLDER: Final[str] = os.path.dirname(triton.__file__)


def position_of(function: Any, line: int) -> tuple[str, int]:
    """For a `@triton.jit` function, whose lines Triton counts from its `def`."""
    header = next(at for at, text in enumerate(function.raw_src) if text.lstrip().startswith("def "))
    return function.fn.__code__.co_filename, function.starting_line_number + header + line - 1
