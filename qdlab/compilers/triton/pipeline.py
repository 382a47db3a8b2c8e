"""Have Triton's own pipeline run its passes one at a time, and tell the IR after each.

Its stages fill a pass manager through `add_*` functions, and run it. While a compilation is followed, they fill a list
instead, and each entry gets a pass manager of its own. The PTX is the same.
"""

import contextlib
import functools
import re
import time
import types
from collections.abc import Callable, Collection, Generator
from contextvars import ContextVar
from typing import Any, Final

from qdlab.compilers.triton.library import native, nvidia
from qdlab.compilers.triton.messages import FRONT_END, LLVM_OPTIMISER, TRANSLATION, Snapshot

_FLAG: Final = re.compile(r"(?:[\w.]+\()*([\w-]+)")
"""In a pipeline such as `any(llvm.func(cse{...}))`."""
_pass_manager: Final = native.ir.pass_manager


class _Following:
    def __init__(self, tell: Callable[[Snapshot], None], skip: Collection[str], done: int) -> None:
        self.phase = ""
        self._tell, self._skip, self._done = tell, skip, done
        self._text: str | None = None

    def take(self, name: str, language: str, text: str, seconds: float | None = None, **more: bool) -> None:
        phase = FRONT_END if name == FRONT_END else self.phase
        self._tell(Snapshot(name, phase, language, None if text == self._text else text, seconds, **more))
        self._text = text

    def announce(self, name: str) -> None:
        self._tell(Snapshot(name))

    def begins(self, name: str) -> bool:
        """False for a pass that is to be left out."""
        if self._done:
            self._done -= name not in self._skip
            return False
        self.announce(name)
        return name not in self._skip

    def run_pass(self, manager: Any, module: Any, *arguments: Any) -> None:
        found = _FLAG.match(manager.get_pipeline_str())
        name = found[1] if found else "unnamed"
        if not self.begins(name):
            return
        start = time.perf_counter()
        try:
            manager.run(module, *arguments)
        except RuntimeError:
            # A conversion that gives up leaves its work half done, which is a refusal and no wrong result.
            if not name.startswith("convert-") and not module.verify():
                self.take(name, "mlir", module.str(), is_invalid=True)
            raise
        seconds = time.perf_counter() - start
        self.take(name, "mlir", module.str(), seconds)

    def run_stage(self, phase: str, stage: Callable[[Any, Any], Any], source: Any, metadata: Any) -> Any:
        self.phase = phase
        if self._text is None and not isinstance(source, str):
            self.take(FRONT_END, "mlir", source.str())
        if phase in ("ptx", "cubin"):
            self.announce("nvptx" if phase == "ptx" else "ptxas")
        start = time.perf_counter()
        made = stage(source, metadata)
        if phase == "ptx":
            self.take("nvptx", "ptx", made, time.perf_counter() - start)
        return made

    def optimise(self, optimise: Callable[[], None], module: Any) -> None:
        self.phase = "llvm"
        self.take(TRANSLATION, "llvm", str(module))
        if self.begins(LLVM_OPTIMISER):
            start = time.perf_counter()
            optimise()
            seconds = time.perf_counter() - start
            self.take(LLVM_OPTIMISER, "llvm", str(module), seconds)


_following: Final[ContextVar[_Following | None]] = ContextVar("following", default=None)


class _Passes:
    """Stands for a pass manager."""

    def __init__(self, following: _Following, context: Any) -> None:
        self.adders: list[Callable[[Any], None]] = []
        self._following, self._context = following, context
        self._debugs = False

    def enable_debug(self) -> bool:
        self._debugs = True
        return _pass_manager(self._context).enable_debug()

    def run(self, module: Any, *arguments: Any) -> None:
        for add in self.adders:
            manager = _pass_manager(self._context)
            if self._debugs:
                manager.enable_debug()
            add(manager)
            self._following.run_pass(manager, module, *arguments)


def _deferred(add: Callable[..., None]) -> Callable[..., None]:
    def add_or_list(manager: Any, *arguments: Any, **keywords: Any) -> None:
        if isinstance(manager, _Passes):
            manager.adders.append(lambda real: add(real, *arguments, **keywords))
        else:
            add(manager, *arguments, **keywords)

    return add_or_list


def _defer_all(module: types.ModuleType) -> None:
    for name, member in list(vars(module).items()):
        if isinstance(member, types.ModuleType):
            _defer_all(member)
        elif name.startswith("add_"):
            setattr(module, name, _deferred(member))


@functools.cache
def _install() -> None:
    add_stages = nvidia.CUDABackend.add_stages
    to_module, optimize_module = native.llvm.to_module, native.llvm.optimize_module

    def pass_manager(context: Any) -> Any:
        following = _following.get()
        return _Passes(following, context) if following and following.phase else _pass_manager(context)

    def add_followed_stages(backend: Any, stages: dict[str, Any], *arguments: Any) -> None:
        add_stages(backend, stages, *arguments)
        if following := _following.get():
            stages |= {phase: functools.partial(following.run_stage, phase, run) for phase, run in stages.items()}

    def translate(*arguments: Any) -> Any:
        if following := _following.get():
            following.announce(TRANSLATION)
        return to_module(*arguments)

    def optimize(module: Any, *arguments: Any, **keywords: Any) -> None:
        run = functools.partial(optimize_module, module, *arguments, **keywords)
        if following := _following.get():
            following.optimise(run, module)
        else:
            run()

    _defer_all(native.passes)
    _defer_all(native.nvidia.passes)
    native.ir.pass_manager = pass_manager
    native.llvm.to_module, native.llvm.optimize_module = translate, optimize
    nvidia.CUDABackend.add_stages = add_followed_stages


@contextlib.contextmanager
def followed(tell: Callable[[Snapshot], None], skip: Collection[str], done: int = 0) -> Generator[None]:
    """For one compilation, on this thread. So many passes are `done` already, and are not run."""
    _install()
    token = _following.set(_Following(tell, skip, done))
    try:
        yield
    finally:
        _following.reset(token)
