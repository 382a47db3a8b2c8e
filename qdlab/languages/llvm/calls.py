"""Calls and returns, with what their attributes promise."""

from dataclasses import replace
from typing import Final

from qdlab.languages.llvm import attributes, contracts, declared, externals, launching, poison, syntax, undefined
from qdlab.languages.llvm.layout import bits, is_vector
from qdlab.languages.llvm.module import LAUNCH, Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import layout, objects

FRAME: Final = "%qd.frame"
CALLER: Final = Operand("ptr", "%qd.caller")
_CONSTRAINING: Final = ("memory(", "noreturn", "speculatable", "allockind")


def call(w: Writer, each: Instruction) -> None:
    if each.callee in w.module.aliases:
        each = each._replace(callee=w.module.aliases[each.callee])
    callee = w.module.functions.get(each.callee)
    each = _with_checked_arguments(w, each, callee)
    if callee and callee.is_kernel:
        w.stop(each, "limit", f"the program calls the kernel `{each.callee}`{{at}} without `{LAUNCH}`")
    elif callee and w.is_exact and not _fits(each, callee):
        action = f"calls `{each.callee}`{{at}} with another type or convention than it has"
        if callee.is_defined:
            w.stop(each, "precondition", action)
        else:  # its definition may well have the call's
            w.stop(each, "limit", f"the program {action}")
    elif not each.callee and not syntax.ASSEMBLY.search(each.text):
        w.stop(each, "limit", "the program calls a constant{at} that is no function's name")
    elif each.callee.startswith("%"):
        _call_code(w, each, _code_at(w, each))
    elif each.callee in w.module.defined:
        _call_code(w, each, w.symbols[each.callee])
    elif each.callee == LAUNCH:
        launching.call(w, each)
    else:
        externals.call(w, each)
    if each.result and w.is_exact:
        _check_result(w, each, callee)
    if each.labels:  # nothing that runs here throws, but the handler's phis need their edge
        if each.result:
            poison.settle(w, each.result)
        w.out.append(f"br i1 true, label {each.labels[0]}, label {each.labels[1]}")


def _fits(each: Instruction, callee: Function) -> bool:
    given, taken = [one.type for one in each.operands], [one.type for one in callee.parameters]
    if attributes.of(each.printed).convention != attributes.of(callee.lines[0]).convention:
        return False
    return each.type == callee.result and (given[: len(taken)] if callee.is_variadic else given) == taken


def _promises(each: Instruction, callee: Function | None, at: int | None) -> list[str]:
    """Of an argument, or with None of the result. A function with a body checks its own."""
    heads = attributes.of(each.printed), attributes.of(callee.lines[0] if callee else "")
    at_call, own = (head.result if at is None else head.of_parameter(at) for head in heads)
    if callee and callee.is_defined:
        return [word for word in at_call if word not in own or word == "noundef"]
    return [*at_call, *own]


def _with_checked_arguments(w: Writer, each: Instruction, callee: Function | None) -> Instruction:
    if not w.is_exact or each.callee.startswith("@llvm.masked."):  # there, `align` binds only the lanes that are on
        return each
    given = (contracts.passed(w, each.line, one, _promises(each, callee, at)) for at, one in enumerate(each.operands))
    return each._replace(operands=tuple(given))


def _check_result(w: Writer, each: Instruction, callee: Function | None) -> None:
    assert w.function
    result = Operand(each.type, each.result)
    if not each.callee.startswith("@llvm.") and (bits(each.type) or is_vector(each.type)):
        for holds, action in undefined.not_finite(each, result, w.emit):
            poison.arise(w, each, result, holds, action)
    words = *_promises(each, callee, None), *attributes.of_metadata(each.printed, w.function.notes)
    contracts.bind(w, each.line, result, words)


def _call_code(w: Writer, each: Instruction, code: str) -> None:
    poison.send(w, each.operands)
    w.define(each, f"call {each.type} {code}({', '.join(map(str, each.operands))})")
    poison.receive(w, [Operand(each.type, each.result)] if each.result else [])


def _code_at(w: Writer, each: Instruction) -> str:
    """A function's address is that of an object, which is the same in every step."""
    pointer, code = Operand("ptr", each.callee), "null"
    poison.require(w, each.line, pointer, "calls through poison{at}")
    for name in w.module.address_taken:
        function = w.module.functions[name]
        if name in w.symbols and (function.is_variadic or len(function.parameters) == len(each.operands)):
            is_it = w.emit(f"icmp eq {pointer}, {w.names[name]}")
            code = w.emit(f"select i1 {is_it}, ptr {w.symbols[name]}, ptr {code}")
    if w.image.outside:
        code = _or_made_up(w, each, code)
    is_wild = w.emit(f"icmp eq ptr {code}, null")
    w.stop_if(each.line, is_wild, "memory", "calls through a pointer{at} that is no function")
    return code


def _or_made_up(w: Writer, each: Instruction, code: str) -> str:
    """A pointer that qdlab made up leads to a function that may do anything."""
    assert w.function
    distance = w.emit(f"sub i64 {w.word(Operand('ptr', each.callee))}, {layout.TAG}")
    is_made_up = w.emit(f"icmp ult i64 {distance}, {w.image.first_variable << layout.OFFSET_BITS}")
    if any(word.startswith(_CONSTRAINING) for word in attributes.of(each.printed).of_function(w.function.notes)):
        w.stop_if(each.line, is_made_up, "limit", "the program calls a made-up function{at}, and promises what it does")
        return code
    model = stub(f"@{w.fresh()}", declared.POINTED_TO, each.line, each.type, [one.type for one in each.operands])
    w.stubs.append(model)
    w.symbols[model.name] = w.image.symbol(syntax.bare(model.name))
    return w.emit(f"select i1 {is_made_up}, ptr {w.symbols[model.name]}, ptr {code}")


def stub(name: str, callee: str, line: int, result: str, kinds: list[str], convention: str = "") -> Function:
    """A function that only calls another."""
    parameters = [Operand(kind, f"%given{at}") for at, kind in enumerate(kinds)]
    text = f"call {convention} {result} {callee}({', '.join(map(str, parameters))})"
    body = [text, "ret void"] if result == "void" else [f"%result = {text}", f"ret {result} %result"]
    function = replace(Function.blank(name, result, parameters), line=line, end=line)
    function.blocks = {"%start": [syntax.instruction(line, each) for each in body]}
    return function


def leave(w: Writer, each: Instruction) -> None:
    """`ret`."""
    assert w.function
    promised = attributes.of(w.function.lines[0]).result
    given = [contracts.passed(w, each.line, one, promised) for one in each.operands]
    poison.send(w, given)
    w.call(objects.leave, FRAME, CALLER)
    w.out.append(f"ret {given[0] if given else 'void'}")
