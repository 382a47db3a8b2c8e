"""Parse and print LLVM IR. This runs in a child process."""

import contextlib
import functools
import importlib
import re
import struct
from collections.abc import Generator
from typing import Any

from qdlab.languages.llvm import spelling
from qdlab.languages.llvm.process import Refused
from qdlab.run.cuda import ptx


@functools.cache
def bindings() -> Any:
    llvm: Any = importlib.import_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def target(triple: str) -> Any:
    try:
        found = bindings().Target.from_triple(triple)
    except RuntimeError:
        found = bindings().Target.from_default_triple()
    return found.create_target_machine(cpu=f"sm_{ptx.DEFAULT_SM}" if triple.startswith("nvptx") else "")


def pass_builder(module: Any, level: int) -> Any:
    """Tuned as `opt` and clang tune theirs."""
    tuning = bindings().create_pipeline_tuning_options(speed_level=level)
    tuning.slp_vectorization = level > 1
    return bindings().create_pass_builder(target(module.triple), tuning)


@contextlib.contextmanager
def refusing() -> Generator[None]:
    """Turn llvmlite's errors into `Refused`."""
    try:
        yield
    except (RuntimeError, UnicodeError) as error:
        raise Refused(str(error)) from None


def opened(text: str, name: str) -> Any:
    with refusing():
        module = bindings().parse_assembly(text, bindings().create_context())
    module.name = name
    return module


def printed(module: Any) -> str:
    with refusing():
        return str(module).replace('source_filename = "<string>"\n', "")


def with_layout(text: str) -> str:
    """Without a data layout, passes would place an `i64` field where no 64-bit target does."""
    if re.search(r'^\s*target\s+datalayout\s*=\s*"[^"]', text, re.MULTILINE):
        return text
    triple = re.search(r'^\s*target\s+triple\s*=\s*"([^"]*)"', text, re.MULTILINE)
    layout = target(triple[1] if triple else "").target_data
    return f'target datalayout = "{layout}" ' + re.sub(r'target\s+datalayout\s*=\s*""', "", text)


def _of_any_release(text: str, name: str) -> Any:
    text = with_layout(text).replace(", inrange i32 ", ", i32 ")  # a hint in the vtables of clang 18 and older
    try:
        return opened(text, name)
    except Refused:
        with contextlib.suppress(Refused, ValueError, OverflowError, struct.error):
            return opened(spelling.for_llvm_22(text), name)
        raise


def parse(text: str, name: str) -> str:
    module = _of_any_release(text, name)
    with refusing():
        module.verify()
    return printed(module)


def respelled(text: str) -> str:
    """Another release's print, as ours has it. It stays as it is if ours cannot read it."""
    try:
        return printed(_of_any_release(text, ""))
    except Refused:
        return text


def objection(text: str) -> str:
    """What the verifier has against a module. Nothing, if the text is beyond the parser."""
    try:
        module = _of_any_release(text, "")
    except Refused:
        return ""
    try:
        module.verify()
    except RuntimeError as error:
        return str(error).splitlines()[0].rstrip("!")
    return ""


def disassemble(bitcode: bytes, name: str) -> str:
    with refusing():
        module = bindings().parse_bitcode(bitcode, bindings().create_context())
    module.name = name
    return printed(module)
