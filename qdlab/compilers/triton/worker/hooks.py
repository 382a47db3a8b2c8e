"""Follow every compilation and every launch of the process, whoever started it."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, partialmethod
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.following import Channel
from qdlab.compilers.triton import messages, pipeline
from qdlab.compilers.triton.library import compiler, jit, knobs, nvidia_driver, triton
from qdlab.compilers.triton.messages import Compiled, Compiling, Note, Recipe, Settings, Snapshot
from qdlab.compilers.triton.worker import arguments, driver, tuning
from qdlab.compilers.triton.worker.arguments import Bound
from qdlab.compilers.triton.worker.recorder import Recorder

_HIDDEN: Final = 6
"""How many arguments of a launcher stand between the grid and the kernel's own."""
_LONGEST_VALUE: Final = 60


@dataclass
class _Known:
    """A compiled kernel."""

    compilation: int | None
    """None if it is not followed."""
    kernel: Any
    code: driver.Code


class Hooks:
    def __init__(self, settings: Settings, channel: Channel, folder: Path) -> None:
        self.settings = settings
        self.compilations = 0
        self.passed_over: dict[str, None] = {}
        """The names of the kernels that `--kernel` leaves out."""
        self.refusal: Exception | None = None
        """What the latest compilation that failed raised."""
        self._channel, self._folder, self._pid = channel, folder, os.getpid()
        self._is_attached = True
        self._known: dict[str, _Known] = {}
        self._cached: set[Path] = set()
        self._notes: set[str] = set()
        self._lock = threading.RLock()
        self._recorder = Recorder(settings, self._send, folder)
        self._tuning = tuning.Tuning(settings, self._note)
        self._install()

    def _install(self) -> None:
        if knobs.runtime.interpret:
            self._note("TRITON_INTERPRET was ignored, because the interpreter skips the compiler.")
        knobs.runtime.interpret = False
        knobs.cache.dir = self._cache
        triton.compile = triton.compiler.compile = compiler.compile = partial(self._compile, compiler.compile)
        if self.settings.virtual_sm is None:
            nvidia_driver.CudaLauncher = self._launcher_class(nvidia_driver.CudaLauncher)
        else:
            jit.JITFunction.run = partialmethod(arguments.run_with_arrays, jit.JITFunction.run)
            driver.attach(self.settings.virtual_sm, self._launcher_class(None), self._note)

    @property
    def _cache(self) -> str:
        return str(self._folder / "triton-cache")

    @property
    def _is_heard(self) -> bool:
        return self._is_attached and os.getpid() == self._pid

    def _send(self, message: object) -> None:
        if self._is_heard:
            with self._lock:
                self._channel.send(message)

    def _note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._send(Note(text))

    def settle(self) -> bool:
        """End a stretch. True if anything was launched in it."""
        with self._lock:
            while self._cached:  # each kernel has read its files, and a long suite would fill the disk
                shutil.rmtree(self._cached.pop(), ignore_errors=True)
            return self._recorder.settle()

    def detach(self) -> None:
        self._is_attached = False

    def _compile(self, original: Callable[..., Any], src: Any, target: Any = None, options: Any = None, **more: Any):
        target = target or triton.runtime.driver.active.get_current_target()
        options = dict[str, Any](options or {}) | self.settings.options
        run = partial(original, src, target, options, **more)
        name = getattr(src, "name", None) or Path(src).stem
        is_wanted = self.settings.kernel in (None, name) and target.backend == "cuda"
        if not is_wanted:
            self.passed_over[name] = None
        # The program may have chosen a cache of its own, which must not get a kernel with a pass left out.
        with self._lock, knobs.cache.scope(), knobs.compilation.scope():
            knobs.cache.dir, knobs.cache.manager_class = self._cache, None
            knobs.compilation.always_compile, knobs.compilation.store_binary_only = True, False
            number = None
            if is_wanted and self._is_heard:
                number, self.compilations = self.compilations, self.compilations + 1
                self._send(Compiling(number, name, self._recipe(src, target, options), _specialisation(src)))
                kernel = self._follow(number, run)
            else:
                kernel = run()
            self._cached.update(Path(file).parent for file in kernel.metadata_group.values())
        self._known[kernel.hash] = _Known(number, kernel, driver.Code(kernel))
        return kernel

    def _recipe(self, source: Any, target: Any, options: dict[str, Any]) -> Recipe:
        is_gluon = getattr(getattr(source, "language", None), "name", "") == "GLUON"
        if isinstance(source, str):
            first = {".ttir": "ttgir", ".glir": "ttgir", ".ttgir": "llir"}.get(Path(source).suffix, "ptx")
        else:
            first = source.ext
        return Recipe(int(target.arch), options, is_gluon, first, self.settings.skip)

    def _follow(self, number: int, run: Callable[[], Any]) -> Any:
        start, kernel = time.perf_counter(), None
        with open(messages.snapshots_file(self._folder, number), "wb", buffering=0) as file:

            def tell(snapshot: Snapshot) -> None:
                file.write(messages.packed(snapshot))

            try:
                with pipeline.followed(tell, self.settings.skip):
                    kernel = run()
            except Exception as error:
                self.refusal = error
                raise
            finally:
                self._send(Compiled(number, time.perf_counter() - start, has_failed=kernel is None))
        return kernel

    def _launcher_class(self, real: Any) -> type:
        """`real` is that of the GPU, if there is one."""
        launch = self._launch

        class Launcher:
            def __init__(self, source: Any, metadata: Any) -> None:
                self._signature, self._metadata = source.signature, metadata
                self._real = real and real(source, metadata)

            def __getattr__(self, name: str) -> Any:
                return getattr(self._real, name)

            def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
                bind = partial(arguments.bind, self._signature, rest[_HIDDEN:], (x, y, z), self._metadata)
                if self._real:
                    launch(self._metadata, bind, partial(self._real, x, y, z, *rest))
                    return
                described, enter, leave = rest[_HIDDEN - 3 : _HIDDEN]
                if enter is not None:
                    enter(described)
                launch(self._metadata, bind, None)
                if leave is not None:
                    leave(described)

        return Launcher

    def _launch(self, metadata: Any, bind: Callable[[], Bound], on_gpu: Callable[[], None] | None) -> None:
        known = self._known.get(metadata.hash)
        if known is None and on_gpu:
            return on_gpu()
        if known is None:
            raise RuntimeError(f"`{metadata.name}` was compiled before qdlab was there, so it cannot be launched")
        if os.getpid() != self._pid and self.settings.kernel in (None, metadata.name):
            with contextlib.suppress(OSError), open(self._folder / messages.ELSEWHERE, "a", encoding="utf-8") as file:
                print(metadata.name, file=file)
        is_recorded = self._is_heard and not self._tuning.is_timing
        if on_gpu and not (is_recorded and known.compilation is not None):
            return on_gpu()
        bound = bind()
        bound.record.restored = self._tuning.restored
        if on_gpu and driver.is_capturing():
            bound.obstacle = "it was captured in a CUDA graph"
        elif known.code.uses_addresses and self.settings.budget:
            bound.add_pointees()
        run = partial(driver.on_gpu, on_gpu) if on_gpu else partial(known.code.launch, bound)
        with self._lock:
            if is_recorded and known.compilation is not None:
                self._recorder.record(known.compilation, known.kernel, bound, run)
            else:
                run()
        return None


def _specialisation(source: Any) -> dict[str, str]:
    constants: dict[tuple[int, ...], Any] = getattr(source, "constants", {})
    return {
        source.fn.arg_names[first] + "".join(f"[{each}]" for each in rest): str(value)[:_LONGEST_VALUE]
        for (first, *rest), value in constants.items()
    }
