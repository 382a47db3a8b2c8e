"""Let a program watch the compiler itself, and still trace every kernel.

Capture needs the caches off, since a hit prints nothing, and takes the printed IR for itself. But a program with no
card may name its own cache folder, or read what `print_ir` prints. Its kernels then compile as they do without qdlab,
and each gets a twin that is built and compiled afresh. The twin is what is traced and launched.
"""

import os
from collections.abc import Callable
from typing import Any

from qdlab.compilers.quadrants.worker.library import SOURCE_CACHE, core, kernels, overridden, qd, renamed
from qdlab.compilers.quadrants.worker.wrapping import wrap


def _built(kernel: Any) -> dict[Any, Any]:
    return renamed(kernel, "_materialized_kernels", "materialized_kernels")


class CacheBypass:
    def __init__(self, folder: str, wants: Callable[[Any], bool]) -> None:
        self._folder, self._wants = folder, wants
        self._keeps_caches = self._prints_ir = False
        self._output = os.fstat(1)
        self._twins: dict[int, tuple[Any, Any]] = {}
        wrap(kernels.Kernel, "materialize", self._materialize)
        wrap(core.Program, "load_fast_cache", self._load)

    def configure(self, config: Any, *, names_folder: bool, is_virtual: bool) -> None:
        """Before a runtime is made from `config`."""
        self._twins.clear()
        has_twins = config.arch == qd.cpu or (config.arch == qd.cuda and is_virtual)
        self._keeps_caches, self._prints_ir = names_folder and has_twins, config.print_ir and has_twins
        if not self._keeps_caches:
            config.offline_cache, config.offline_cache_file_path = False, self._folder

    def reads_ir(self) -> bool:
        """Whether the program asks for `print_ir` and has redirected its output, which would else swamp the cell's."""
        return self._prints_ir and not os.path.samestat(os.fstat(1), self._output)

    def traced(self, native_kernel: Any) -> Any:
        """Its twin, or else itself."""
        return self._twins.get(id(native_kernel), (None, native_kernel))[1]

    def _load(self, original: Callable[..., Any], *arguments: Any) -> Any:
        return original(*arguments) if self._keeps_caches else None

    def _materialize(self, original: Callable[..., Any], kernel: Any, key: Any, *rest: Any, **named: Any) -> None:
        is_watched = self._keeps_caches or self.reads_ir()
        if not is_watched or key is None or key in _built(kernel) or not self._wants(kernel.func):
            return original(kernel, key, *rest, **named)
        with overridden(kernel.runtime, **{SOURCE_CACHE: False}, print_non_pure=False):
            original(kernel, key, *rest, **named)
        twin = _built(kernel).pop(key)
        original(kernel, key, *rest, **named)
        own = _built(kernel)[key]
        self._twins[id(own)] = own, twin  # holding `own` keeps its id from being used again
        return None
