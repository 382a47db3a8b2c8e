"""Make this worker one that compiles for CUDA and runs nothing."""

import contextlib
import ctypes
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final

from qdlab.compilers.quadrants.messages import CompileOnly
from qdlab.compilers.quadrants.worker import confinement

UNCOMPILED: Final = SimpleNamespace(compiled_kernel_data=True, cache_hit=False, cache_key="")
"""Stands for a kernel that is neither shown nor run."""


class Driver:
    def __init__(self, settings: CompileOnly, folder: str) -> None:
        library = ctypes.CDLL(settings.driver)
        ctypes.c_int.in_dll(library, "qdlab_sm").value = settings.sm
        self._refuses = ctypes.c_int.in_dll(library, "qdlab_refuses_launches")
        os.environ.pop("QD_ENABLE_CUDA", None)
        confinement.confine(folder)

    def load(self, launch: Callable[[], None], context: Any) -> None:
        """Quadrants makes the PTX as a kernel's first launch begins. The rest of that launch is cut short."""
        with contextlib.suppress(AttributeError):  # in a release with no graphs
            context.use_graph = False
        self._refuses.value = 1
        try:
            launch()
        except RuntimeError as error:
            if "compile-only driver" not in str(error):
                raise
        finally:
            self._refuses.value = 0
