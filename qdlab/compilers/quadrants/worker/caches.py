"""Let a program use Quadrants' caches as it does without qdlab, and still trace every kernel.

A hit prints no IR. So a kernel that comes from a cache gets a twin, which is built and compiled afresh. The twin is
traced, and the cached kernel is launched. So it is too for a program that reads what `print_ir` prints.
"""

import contextlib
import copy
import io
import os
import shutil
import time
import warnings
from collections.abc import Callable
from typing import Any, Final

from qdlab.compilers.quadrants.worker.library import SOURCE_CACHE, core, impl, kernels, overridden, qd, renamed
from qdlab.compilers.quadrants.worker.wrapping import wrap

FAST: Final = "fastcache"
OFFLINE: Final = "offline_cache"
KEPT: Final = "compiled_kernel_data_by_key"
"""Destroying a tree of fields makes Quadrants build its kernels again, and still launch their old code."""


def _built(kernel: Any) -> dict[Any, Any]:
    return renamed(kernel, "_materialized_kernels", "materialized_kernels")


def _compiled(kernel: Any) -> dict[Any, Any]:
    return renamed(kernel, "_compiled_kernel_data_by_key", "compiled_kernel_data_by_key")


class Caches:
    def __init__(self, folder: str, *, owns_output: bool) -> None:
        self.are_on = self.has_loaded = False
        """The second is whether the latest kernel to be built came from the fast cache."""
        self.building_seconds: float | None = None
        """What the front end took over that one."""
        self._folder = folder
        self._copies: dict[str, str] = {}
        self._prints_ir = False
        self._output = os.fstat(1) if owns_output else None
        self._build: tuple[Any, Any, Callable[[], None]] | None = None
        """The latest kernel and key that were built, and the call that built them."""
        self._twins: list[Any] = []
        """Held, so that no other kernel gets the `id` of one."""
        self._bodiless: list[tuple[Any, Any]] = []
        """The kernels and keys that came from the fast cache."""
        wrap(kernels.Kernel, "materialize", self._materialize)
        wrap(core.Program, "load_fast_cache", self._load)

    def configure(self, config: Any, *, names_folder: bool, is_altered: bool) -> None:
        """Before a runtime is made from `config`. If the run `is_altered`, plain Python could not have made it."""
        self._twins.clear()
        self._bodiless.clear()
        is_followed = config.arch in (qd.cpu, qd.cuda)
        self._prints_ir = config.print_ir and is_followed
        self.are_on = config.offline_cache = config.offline_cache and is_followed and (names_folder or not is_altered)
        if names_folder and self.are_on:  # a compilation runs in another folder
            config.offline_cache_file_path = os.path.abspath(config.offline_cache_file_path)
        else:
            config.offline_cache_file_path = self._copy_of(config.offline_cache_file_path if self.are_on else "")

    def _copy_of(self, theirs: str) -> str:
        """Quadrants writes to its cache even as it reads it."""
        if theirs not in self._copies:
            ours = self._copies[theirs] = os.path.join(self._folder, f"cache{len(self._copies)}")
            with contextlib.suppress(OSError):  # what cannot be read is no use to Quadrants either
                shutil.copytree(theirs, ours, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("*.lock"))
        return self._copies[theirs]

    def reads_ir(self) -> bool:
        """Whether the program asks for `print_ir` and has redirected its output, which would else swamp the cell's."""
        return self._prints_ir and not (self._output and os.path.samestat(os.fstat(1), self._output))

    def _load(self, original: Callable[..., Any], *arguments: Any) -> Any:
        loaded = original(*arguments) if self.are_on else None
        self.has_loaded = bool(loaded)
        return loaded

    def _materialize(self, original: Callable[..., Any], kernel: Any, key: Any, *rest: Any, **named: Any) -> None:
        is_new = key not in _built(kernel)
        self.has_loaded = self.has_loaded and not is_new
        start = time.perf_counter()
        original(kernel, key, *rest, **named)
        if is_new:
            self.building_seconds = time.perf_counter() - start
            self._build = kernel, key, lambda: original(kernel, key, *rest, **named)
        if is_new and self.has_loaded:
            self._bodiless.append((kernel, key))

    def forget_code(self) -> None:
        """A replay frees every compiled kernel, and leaves its own in their place. Each is compiled again at need."""
        runtime = impl.get_runtime()
        runtime.prog.dump_cache_data_to_disk()
        for kernel in runtime.kernels:
            _compiled(kernel).clear()
        while self._bodiless:
            kernel, key = self._bodiless.pop()
            _built(kernel).pop(key, None)

    def forget_build(self) -> None:
        """It holds the launch's arguments, which the program may want freed."""
        self._build = None

    def twin(self, kernel: Any, key: Any) -> Any:
        """Of the kernel that is being launched for the first time, or None. It leaves that as it was."""
        if self._build is None or self._build[0] is not kernel or self._build[1] != key:
            return None
        state: dict[str, Any] = kernel.__dict__
        own = dict(state)
        state.update({name: copy.copy(each) for name, each in own.items() if _is_state(name, each)})
        del _built(kernel)[key]
        _compiled(kernel).pop(key, None)
        try:
            with (
                overridden(kernel.runtime, **{SOURCE_CACHE: False}, print_non_pure=False),
                contextlib.redirect_stdout(io.StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                self._build[2]()
            self._twins.append(_built(kernel)[key])
        finally:
            state.update(own)
        return self._twins[-1]


def _is_state(name: str, value: object) -> bool:
    return isinstance(value, dict | list | set) or name.endswith(("_launch", "_observations"))
