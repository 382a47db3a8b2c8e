"""The child process behind `cpu.Machine`. It is run as a script, and imports llvmlite alone."""

import ctypes
import importlib
import json
import mmap
import os
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any


class _Jit:
    def __init__(self, memory_file: int) -> None:
        self._llvm: Any = importlib.import_module("llvmlite.binding")
        self._llvm.initialize_native_target()
        self._llvm.initialize_native_asmprinter()
        self._file = memory_file
        self._memory: Any = None
        self._libraries: list[Any] = []
        self.forget(None)

    def _new_engine(self, level: int) -> Any:
        llvm = self._llvm
        # LLVM's quick instruction selector gives up on every call in the large code model, which is the JIT's default.
        target = llvm.Target.from_default_triple().create_target_machine(
            features=llvm.get_host_cpu_features().flatten(), opt=level, reloc="pic", codemodel="small"
        )
        return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)

    def _compile(self, text: str, engine: Any) -> Any:
        module = self._llvm.parse_assembly(text)
        module.verify()
        engine.add_module(module)
        engine.finalize_object()
        return module

    def map(self, size: int) -> None:
        self._memory = ctypes.c_char.from_buffer(mmap.mmap(self._file, size))

    def library(self, text: str) -> None:
        self._libraries.append(engine := self._new_engine(1))
        for function in self._compile(text, engine).functions:
            if not function.is_declaration and function.linkage.name == "external":
                self._llvm.add_symbol(function.name, engine.get_function_address(function.name))

    def load(self, text: str) -> None:
        self._compile(text, self._engine)

    def call(self, function: str) -> None:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address(function))(ctypes.byref(self._memory))

    def forget(self, _: None) -> None:
        self._engine, self._memory = self._new_engine(0), None


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _serve(channel: Connection, memory_file: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    jit = _Jit(memory_file)
    while True:
        verb, subject = channel.recv()
        try:
            getattr(jit, verb)(subject)
            channel.send(None)
        except RuntimeError as error:
            channel.send(" ".join(str(error).split()))


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.argv[1])
    _serve(Connection(int(sys.argv[2])), int(sys.argv[3]))
