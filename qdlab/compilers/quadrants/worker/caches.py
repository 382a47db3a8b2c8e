"""Keep the compiler's caches from swallowing a kernel's steps, since a hit prints nothing.

They are simply off, unless a program on the CPU names its own cache folder. Its caches then work as they do without
qdlab, and each kernel gets a twin that is built and compiled afresh. The twin is what is traced and launched.
"""

from collections.abc import Callable
from typing import Any

from qdlab.compilers.quadrants.worker.library import core, kernels, qd, wrap


class Caches:
    def __init__(self, folder: str, wants: Callable[[Any], bool]) -> None:
        self._folder, self._wants = folder, wants
        self._are_kept = False
        self._twins: dict[int, tuple[Any, Any]] = {}
        wrap(kernels.Kernel, "materialize", self._materialize)
        wrap(core.Program, "load_fast_cache", self._load)

    def configure(self, config: Any, *, names_folder: bool) -> None:
        """Before a runtime is made from `config`."""
        self._twins.clear()
        self._are_kept = names_folder and config.arch == qd.cpu
        if not self._are_kept:
            config.offline_cache, config.offline_cache_file_path = False, self._folder

    def traced(self, native_kernel: Any) -> Any:
        """Its twin, or else itself."""
        return self._twins.get(id(native_kernel), (None, native_kernel))[1]

    def _load(self, original: Callable[..., Any], *arguments: Any) -> Any:
        return original(*arguments) if self._are_kept else None

    def _materialize(self, original: Callable[..., Any], kernel: Any, key: Any, *rest: Any, **named: Any) -> None:
        if not self._are_kept or key is None or key in kernel.materialized_kernels or not self._wants(kernel.func):
            return original(kernel, key, *rest, **named)
        runtime = kernel.runtime
        before = runtime.src_ll_cache, runtime.print_non_pure
        runtime.src_ll_cache = runtime.print_non_pure = False
        try:
            original(kernel, key, *rest, **named)
        finally:
            runtime.src_ll_cache, runtime.print_non_pure = before
        twin = kernel.materialized_kernels.pop(key)
        original(kernel, key, *rest, **named)
        own = kernel.materialized_kernels[key]
        self._twins[id(own)] = own, twin  # holding `own` keeps its id from being used again
        return None
