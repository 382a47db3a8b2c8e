"""Parse, print and lower MLIR. This runs in the process that holds the bindings."""

import contextlib
import gc
import re
import sys
from collections.abc import Generator
from typing import Any, Final

from qdlab.languages.mlir import frameworks
from qdlab.languages.mlir.bindings import ir
from qdlab.languages.mlir.lower import functions, module
from qdlab.languages.mlir.lower.reading import read_type
from qdlab.languages.mlir.messages import Diagnostic, Lowered, Mode, Printed, Refused
from qdlab.languages.mlir.types import Type

_OLD_BARRIER: Final = re.compile(r"^( *nvvm\.barrier)0\b", re.MULTILINE)
"""As a user's MLIR 22 or older prints it."""
_entered: Final = contextlib.ExitStack()
_remarks: Final[list[str]] = []


def prepare() -> None:
    gc.set_threshold(100_000)  # lowering makes a great many small objects
    sys.setrecursionlimit(10_000)  # and takes several frames for each region around an operation
    renew()


def renew() -> None:
    """A context remembers named types and resources, which one module must not inherit from another."""
    read_type.cache_clear()
    _entered.close()
    context = _entered.enter_context(ir.Context())
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    _entered.enter_context(ir.Location.unknown())
    _entered.enter_context(context.attach_diagnostic_handler(_remark))


def _remark(given: Any) -> bool:
    _remarks.append(given.message)
    return True


def _diagnostic(given: Any) -> Diagnostic:
    place = re.search(r'":(\d+):(\d+)', str(given.location))
    return Diagnostic(given.message, *map(int, place.groups() if place else ()))


@contextlib.contextmanager
def refusing() -> Generator[None]:
    """Turn MLIR's errors into `Refused`."""
    try:
        yield
    except ir.MLIRError as error:
        found = [_diagnostic(each) for given in error.error_diagnostics for each in (given, *given.notes)]
        raise Refused(found or [Diagnostic("it gave no reason")]) from None


def parse(text: str) -> Any:
    frameworks.load_dialects(text)
    with refusing():
        return ir.Module.parse(_OLD_BARRIER.sub(r"\1", text))


def printed(parsed: Any) -> Printed:
    invalid = None
    try:
        with refusing():
            parsed.operation.verify()
    except Refused as refusal:
        invalid = refusal.diagnostics[0]
    text = parsed.operation.get_asm(
        binary=True,
        enable_debug_info=True,
        use_local_scope=True,
        print_generic_op_form=invalid is not None,
        assume_verified=True,
    )
    remarks = "\n".join(_remarks)
    _remarks.clear()
    return Printed(text.decode(errors="replace"), invalid, remarks)


def reprint(text: str) -> Printed:
    renew()
    return printed(parse(text))


def lower(text: str, function: str, entry: str, mode: Mode) -> Lowered:
    parsed = parse(text)
    with refusing():
        return module.lower(parsed.operation, text, function, entry, mode)


def signature(text: str, function: str) -> tuple[list[Type], list[Type]]:
    parsed = parse(text)
    found = module.find_function(parsed.operation, function)
    return functions.parameter_types(found), functions.result_types(found)
