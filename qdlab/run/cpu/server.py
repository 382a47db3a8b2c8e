"""The machine's child process: it compiles LLVM IR for this CPU, and runs it."""

import ctypes
import functools
import importlib
import mmap
import re
from typing import Any, Final

from qdlab import cache
from qdlab.errors import CannotRun
from qdlab.run.cpu import control, runtime
from qdlab.run.cpu.journal import routines

_TOPICS: Final = (routines,)
"""Importing them adds to the runtime."""
_libc: Final = ctypes.CDLL(None)
_FAR_FROM_CODE: Final = ctypes.c_void_p(1 << 45)
_EXPORTED: Final = re.compile(r"^define (?!internal)[^@]*@([\w.]+)", re.MULTILINE)


class _Jit:
    def __init__(self, model: str = "small") -> None:
        """An object's sections are mapped one by one, and only the `large` code model lets them lie 2 GB apart."""
        self._model = model
        self._llvm: Any = importlib.import_module("llvmlite.binding")
        self._llvm.initialize_native_target()
        self._llvm.initialize_native_asmprinter()
        self._features = self._llvm.get_host_cpu_features().flatten()
        self._libraries: dict[str, Any] = {}
        self.memory = self._size = 0
        address = self.library(runtime.library()).get_function_address(control.run.name)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)
        self.engine: Any = None
        self.renew()

    def _target(self, level: int) -> Any:
        # LLVM's quick instruction selector gives up on every call in the large code model, which is the JIT's default.
        return self._llvm.Target.from_default_triple().create_target_machine(
            features=self._features, opt=level, reloc="pic", codemodel=self._model
        )

    def renew(self) -> None:
        """A context must outlive the engine that owns its modules."""
        if self.engine is not None:
            self.engine.close()
        self.context = self._llvm.create_context()
        self.engine = self._new_engine()
        self.detach()

    def attach(self, file: int, size: int) -> None:
        """Python's `mmap` would put the block among the code's sections, and so part them by more than 2 GB."""
        self.detach()
        _libc.mmap.restype = ctypes.c_ssize_t
        access, length = mmap.PROT_READ | mmap.PROT_WRITE, ctypes.c_size_t(size)
        address = _libc.mmap(_FAR_FROM_CODE, length, access, mmap.MAP_SHARED, file, ctypes.c_size_t(0))
        if address == -1:
            raise CannotRun(f"{size >> 30} GiB of address space could not be reserved")
        self.memory, self._size = address, size

    def detach(self) -> None:
        if self.memory:
            _libc.munmap(ctypes.c_void_p(self.memory), ctypes.c_size_t(self._size))
        self.memory = 0

    def _new_engine(self) -> Any:
        return self._llvm.create_mcjit_compiler(self._llvm.parse_assembly(""), self._target(0))

    def parse(self, text: str, layout: object, context: object = None) -> Any:
        module = self._llvm.parse_assembly(f'target datalayout = "{layout}"\n{text}', context)
        module.verify()
        return module

    @property
    def identity(self) -> object:
        """What an object file depends on, besides its source."""
        return self._llvm.llvm_version_info, self._llvm.get_process_triple(), self._features, self._model

    def compiled(self, text: str, level: int) -> bytes:
        """An object file."""
        llvm, target = self._llvm, self._target(level)
        with llvm.create_context() as context, self.parse(text, target.target_data, context) as module:
            if level:
                builder = llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=level))
                builder.getModulePassManager().run(module, builder)
            return target.emit_object(module)

    def linked(self, compiled: bytes) -> Any:
        """An engine of its own."""
        engine = self._new_engine()
        engine.add_object_file(self._llvm.ObjectFileRef.from_data(compiled))
        engine.finalize_object()
        return engine

    def library(self, text: str, level: int = 1) -> Any:
        """Compiling the runtime takes longer than checking a small kernel, so it is cached."""
        if text not in self._libraries:
            compiled = cache.kept("machine", (text, level, self.identity), lambda: self.compiled(text, level))
            engine = self._libraries[text] = self.linked(compiled)
            for name in _EXPORTED.findall(text):
                self._llvm.add_symbol(name, engine.get_function_address(name))
        return self._libraries[text]


jit = functools.cache(_Jit)
"""A process must use one code model only: LLVM has one table of symbols, and each runtime has its own state."""


def attach(file: int, size: int) -> int:
    jit().attach(file, size)
    return jit().memory


def library(text: str) -> None:
    jit().library(text)


def load(texts: list[str]) -> None:
    engine = jit().engine
    if any(map(runtime.NEEDS_HELPERS.search, texts)):
        jit().library(runtime.helpers(), 0)
    try:
        modules = [jit().parse(text, engine.target_data, jit().context) for text in texts]
    except RuntimeError as error:
        said = str(error).partition("error: ")[2] or str(error)
        raise CannotRun(f"LLVM cannot compile it for this CPU ({said.strip().splitlines()[0][:200]})") from None
    for module in modules:
        engine.add_module(module)
    engine.finalize_object()


def run(entry: str) -> None:
    """With no entry, go on from a pause."""
    jit().run(jit().memory, jit().engine.get_function_address(entry) if entry else None)


def forget() -> None:
    jit().renew()
