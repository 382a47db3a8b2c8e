"""The assembly of optimised LLVM IR for this CPU, as a JIT makes it. LLVM may abort, so call it in a child."""

import functools
import importlib
import re
import time
from typing import Any, Final

_FOR_THE_LINKER: Final = re.compile(
    r"\s*(?:\.(?:cfi_\w+|p2align|type|size|globl|file|text|section|ident|weak|hidden|set)\b"
    r"|\.?Lfunc_end\d+:|(?:#|//|;) (?:kill:|implicit-def:|-- ))"
)
_FUNCTION_OR_DATA: Final = re.compile(r"[^\s.#/;L]|\.?LCPI\d+_0:|\.?LJTI\d+_0:")


@functools.cache
def _machine() -> tuple[Any, Any]:
    llvm: Any = importlib.import_module("llvmlite.binding")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features, 2, "pic", "small")
    machine.set_asm_verbosity(True)  # its comments name the loops and the spills
    return llvm, machine


def timed(text: str) -> tuple[str | None, float]:
    """With the seconds that it took. None if llvmlite cannot read the module."""
    llvm, machine = _machine()
    try:
        module = llvm.parse_assembly(text)
    except RuntimeError:
        return None, 0.0
    start = time.perf_counter()
    assembly = machine.emit_assembly(module)
    seconds = time.perf_counter() - start
    return _tidied(assembly), seconds


def _tidied(assembly: str) -> str:
    """An empty line comes before each function, and before its constants."""
    lines: list[str] = []
    for line in assembly.expandtabs().split("\n"):
        if line and not _FOR_THE_LINKER.match(line):
            lines += ["", line] if lines and _FUNCTION_OR_DATA.match(line) else [line]
    return "\n".join(lines) + "\n"
