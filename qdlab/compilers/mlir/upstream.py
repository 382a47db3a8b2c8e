"""The passes of upstream MLIR, through its bindings. This runs in the engine's process."""

import contextlib
import importlib.metadata
import re
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.mlir import kernels, planning, source
from qdlab.compilers.mlir.arena import Lowered, Request
from qdlab.compilers.mlir.bindings import ir, llvm, passmanager
from qdlab.compilers.mlir.dataflow import rows
from qdlab.compilers.mlir.lower import functions
from qdlab.compilers.mlir.lower.module import find_function, lower
from qdlab.compilers.mlir.lower.reading import attribute, read_type
from qdlab.compilers.mlir.lower.translator import body_of
from qdlab.compilers.mlir.messages import Diagnostic, Printed, Refused
from qdlab.compilers.mlir.types import Type, Unsupported
from qdlab.plan import Plan

_OLD_BARRIER: Final = re.compile(r"^( *nvvm\.barrier)0\b", re.MULTILINE)
"""As a user's MLIR 22 or older prints it."""


def _diagnostic(given: Any) -> Diagnostic:
    place = re.search(r'":(\d+):(\d+)', str(given.location))
    return Diagnostic(given.message, *map(int, place.groups() if place else ()))


def _refusal(error: Any) -> Refused:
    found = [each for given in error.error_diagnostics for each in (given, *given.notes)]
    return Refused([_diagnostic(each) for each in found] or [Diagnostic("it gave no reason")])


class Upstream:
    def __init__(self) -> None:
        self._module: Any = None
        self._remarks: list[str] = []
        self._entered = contextlib.ExitStack()
        self._renew()

    def _renew(self) -> None:
        """A context remembers named types and resources, which one module must not inherit from another."""
        self._module = None
        read_type.cache_clear()
        self._entered.close()
        context = self._entered.enter_context(ir.Context())
        context.enable_multithreading(False)
        context.allow_unregistered_dialects = True
        self._entered.enter_context(ir.Location.unknown())
        self._entered.enter_context(context.attach_diagnostic_handler(self._remark))

    def _remark(self, given: Any) -> bool:
        self._remarks.append(given.message)
        return True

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

    def _parse(self, text: str) -> Any:
        try:
            return ir.Module.parse(_OLD_BARRIER.sub(r"\1", text))
        except ir.MLIRError as error:
            raise _refusal(error) from None

    def _printed(self) -> Printed:
        module, invalid = self._module.operation, None
        try:
            module.verify()
        except ir.MLIRError as error:
            invalid = _refusal(error).diagnostics[0]
        text = module.get_asm(
            binary=True,
            enable_debug_info=True,
            use_local_scope=True,
            print_generic_op_form=invalid is not None,
            assume_verified=True,
        )
        remarks, self._remarks = self._remarks, []
        return Printed(text.decode(errors="replace"), invalid, "\n".join(remarks))

    def open(self, text: str) -> Printed:
        self._renew()
        self._module = self._parse(text)
        return self._printed()

    def apply(self, pipeline: str) -> Printed:
        try:
            manager = passmanager.PassManager.parse(pipeline)
            manager.enable_verifier(False)
            manager.run(self._module.operation)
        except ValueError as error:
            raise Refused([Diagnostic(str(error))]) from None
        except ir.MLIRError as error:
            raise _refusal(error) from None
        return self._printed()

    def lower(self, text: str, request: Request) -> Lowered:
        module = self._parse(text)
        try:
            return lower(module.operation, text, request)
        except ir.MLIRError as error:
            raise _refusal(error) from None

    def flatten(self, text: str, function: str) -> tuple[list[rows.Row], list[str]]:
        module = self._parse(text)
        return rows.flatten(find_function(module.operation, function))

    def signature(self, text: str, function: str) -> tuple[list[Type], list[Type]]:
        module = self._parse(text)
        found = find_function(module.operation, function)
        return functions.parameter_types(found), functions.result_types(found)

    def plan(self, text: str, function: str, written: str) -> Plan:
        """`written` is the user's text, which has the parameters' names."""
        module = self._parse(text)
        found = find_function(module.operation, function)
        return planning.plan(
            module.operation, found, source.parameter_names(written, function, len(body_of(found).arguments))
        )

    def translate(self, text: str) -> tuple[str, str]:
        """LLVM IR for the module's kernels, or else for all of it; and the same again with source lines."""
        parsed, module = self._parse(text), ir.Module.create()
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
