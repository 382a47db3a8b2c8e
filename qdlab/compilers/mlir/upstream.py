"""The passes of upstream MLIR, through its bindings. This runs in the process that holds them."""

import importlib.metadata
import time
from pathlib import Path
from typing import Any

from qdlab.compilers.mlir import launch_plan
from qdlab.compilers.mlir.dataflow import rows
from qdlab.languages.mlir import frameworks, kernels, server, source
from qdlab.languages.mlir.bindings import ir, llvm, passmanager
from qdlab.languages.mlir.lower.module import find_function
from qdlab.languages.mlir.lower.reading import attribute
from qdlab.languages.mlir.lower.translator import body_of
from qdlab.languages.mlir.messages import Diagnostic, Printed, Refused
from qdlab.languages.mlir.types import Unsupported
from qdlab.plan import Plan


class Upstream:
    def __init__(self) -> None:
        self._module: Any = None

    def version(self) -> str:
        return f"from torch-mlir {importlib.metadata.version('torch-mlir')}"

    def names(self) -> list[str]:
        """The bindings cannot list their passes. A test holds this file to the pinned release."""
        return Path(__file__).with_name("passes.txt").read_text().split()

    def expand(self, pipeline: str) -> str:
        """The pipeline as MLIR understands it, with any named pipeline replaced by its passes."""
        try:
            return str(passmanager.PassManager.parse(pipeline))
        except ValueError as error:
            raise Refused([Diagnostic(str(error))]) from None

    def open(self, text: str) -> Printed:
        self._module = None
        server.renew()
        self._module = server.parse(text)
        return server.printed(self._module)

    def disassemble(self, bytecode: bytes) -> str:
        server.renew()
        frameworks.load_dialects(frameworks.ALL)
        with server.refusing():
            return str(ir.Module.parse(bytecode))

    def apply(self, pipeline: str) -> Printed:
        try:
            with server.refusing():
                manager = passmanager.PassManager.parse(pipeline)
                manager.enable_verifier(False)
                started = time.perf_counter()
                manager.run(self._module.operation)
                seconds = time.perf_counter() - started
        except ValueError as error:
            raise Refused([Diagnostic(str(error))]) from None
        return server.printed(self._module)._replace(seconds=seconds)

    def flatten(self, text: str, function: str) -> tuple[list[rows.Row], list[str]]:
        module = server.parse(text)
        return rows.flatten(find_function(module.operation, function))

    def plan(self, text: str, function: str, written: str) -> Plan:
        """`written` is the user's text, which has the parameters' names."""
        module = server.parse(text)
        found = find_function(module.operation, function)
        names = source.parameter_names(written, function, len(body_of(found).arguments))
        return launch_plan.plan(module.operation, found, names)

    def translate(self, text: str) -> tuple[str, str]:
        """LLVM IR for the module's kernels, or else for all of it; and the same again with source lines."""
        parsed, module = server.parse(text), ir.Module.create()
        holders = kernels.holders(parsed.operation) or [parsed.operation]
        for op, unique in kernels.unique_names(holders).items():
            if (name := attribute(op, "sym_name").value) != unique:
                ir.SymbolTable.replace_all_symbol_uses(name, unique, op.parent)
                ir.SymbolTable.set_symbol_name(op, unique)
        taken: set[str] = set()
        for holder in holders:
            for op in list(body_of(holder).operations):
                name = attribute(op, "sym_name")
                is_schedule = op.name.startswith("transform.") or "transform.with_named_sequence" in op.attributes
                if not is_schedule and (name is None or name.value not in taken):
                    taken.add(name.value if name is not None else "")
                    module.body.append(op)
        for op in kernels.every(module.operation)[:-1]:
            if not op.name.startswith(("llvm.", "nvvm.")):  # the translation would crash on it
                raise Unsupported(f"`{op.name}` was not lowered")
        plain = llvm.translate_module_to_llvmir(module.operation)
        passmanager.PassManager.parse("builtin.module(ensure-debug-info-scope-on-llvm-func)").run(module.operation)
        return plain, llvm.translate_module_to_llvmir(module.operation)
