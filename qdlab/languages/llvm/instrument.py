"""Rewrite a module's functions for the machine: every access checked, every loop counted, every global an object."""

from collections.abc import Callable
from typing import Final

from qdlab.errors import CannotRun
from qdlab.languages.llvm import arithmetic, externals, launching, library, memory, syntax
from qdlab.languages.llvm.module import LAUNCH, Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import Writer
from qdlab.run.cpu import control, objects, races
from qdlab.run.cpu.layout import Kind

_FRAME: Final = "%qd.frame"
_CALLER: Final = Operand("ptr", "%qd.caller")


def function(w: Writer, given: Function) -> None:
    parameters = [*map(str, given.parameters), *(["..."] if given.is_variadic else [])]
    head = f"define {given.result} {w.names[given.name]}({', '.join(parameters)}) {{"
    outer, body, site = w.out, list[str](), w.site(given.line)
    w.out = w.prologue = [f"{_CALLER.value} = call ptr @llvm.returnaddress(i32 0)"]
    w.out.append(f"{_FRAME} = freeze i64 {w.call(objects.enter, site, _CALLER)}")
    copies: dict[str, Operand] = {}
    for name, kind in given.by_value.items():
        size = w.module.layout.size(kind)
        copies[name] = memory.allocate(w, given.line, size, Kind.STACK)
        w.call(objects.copy, site, copies[name], Operand("ptr", name), size)
    w.out, seen = body, set[str]()
    for label, block in given.blocks.items():
        body.append(f"{label[1:]}:")
        seen.add(label)
        for each in block:
            if each.opcode != "phi" and not seen.isdisjoint(each.labels):
                w.call(control.tick, w.site(each.line))
            _instruction(w, _localised(w, each, copies))
    w.out = outer
    outer += [head, body[0], *w.prologue, *body[1:], "}"]


def _localised(w: Writer, each: Instruction, copies: dict[str, Operand]) -> Instruction:
    """With the machine's names for globals, and a value in place of what is undefined."""
    operands = [copies.get(value) or Operand(kind, w.renamed(value)) for kind, value in each.operands]
    if "undef" in each.text or "poison" in each.text:
        for at, one in enumerate(operands):
            is_mask = each.opcode == "shufflevector" and at == 2
            if arithmetic.UNDEFINED.search(one.value) and not (is_mask or library.HINT.fullmatch(each.callee)):
                operands[at] = Operand(one.type, arithmetic.undefined_constant(w, each.line, one))
    return each._replace(operands=tuple(operands))


def _instruction(w: Writer, each: Instruction) -> None:
    if each.opcode not in _MEANINGS:
        raise CannotRun(f"it does not execute `{each.opcode}`")
    if "fp128" in each.text and any("fp128" in kind for kind in (each.type, *(one.type for one in each.operands))):
        raise CannotRun("it does not compute with `fp128`")
    if w.image.mode.observes and each.opcode != "phi":
        arithmetic.observe(w, each)
    _MEANINGS[each.opcode](w, each)


def _plain(w: Writer, each: Instruction) -> None:
    parts = [each.type] if each.opcode == "getelementptr" else []
    parts += [str(one).strip() for one in each.operands] + [f"label {label}" for label in each.labels]
    w.define(each, f"{each.opcode} {', '.join(parts)}")


def _phi(w: Writer, each: Instruction) -> None:
    pairs = [f"[ {one.value}, {label} ]" for one, label in zip(each.operands, each.labels, strict=True)]
    w.define(each, f"phi {each.type} {', '.join(pairs)}")


def _switch(w: Writer, each: Instruction) -> None:
    cases = [f"{one}, label {label}" for one, label in zip(each.operands, each.labels, strict=True)]
    w.out.append(f"switch {cases[0]} [ {' '.join(cases[1:])} ]")


def _return(w: Writer, each: Instruction) -> None:
    w.call(objects.leave, _FRAME, _CALLER)
    w.out.append(f"ret {each.operands[0] if each.operands else 'void'}")


def _unreachable(w: Writer, each: Instruction) -> None:
    w.stop(each, "precondition", "reaches `unreachable`{at}")
    w.out.append("unreachable")


def _call(w: Writer, each: Instruction) -> None:
    callee, declared = each.callee, w.module.functions.get(each.callee)
    if declared and declared.is_kernel:
        w.stop(each, "limit", f"the program calls the kernel `{callee}`{{at}} without `{LAUNCH}`")
    elif callee.startswith("%") or callee in w.module.defined or callee in w.module.aliases:
        if callee.startswith("%"):
            _require_function(w, each)
        w.define(each, f"call {each.type} {w.renamed(callee)}({', '.join(map(str, each.operands))})")
    elif callee == LAUNCH:
        launching.call(w, each)
    else:
        externals.call(w, each)
    if each.labels:  # nothing that runs here throws, but the handler's phis need their edge
        w.out.append(f"br i1 true, label {each.labels[0]}, label {each.labels[1]}")


def _require_function(w: Writer, each: Instruction) -> None:
    is_wild = "true"
    for name in w.module.address_taken:
        if name in w.names:
            is_wild = w.emit(f"and i1 {is_wild}, {w.emit(f'icmp ne ptr {each.callee}, {w.names[name]}')}")
    w.stop_if(each.line, is_wild, "memory", "calls through a pointer{at} that is no function")


_MEANINGS: Final[dict[str, Callable[[Writer, Instruction], object]]] = {
    **dict.fromkeys(("br", "freeze", "getelementptr", "extractvalue", "insertvalue"), _plain),
    **dict.fromkeys((*syntax.BINARY, *syntax.CASTS, "icmp", "fcmp", "fneg", "select"), arithmetic.compute),
    **dict.fromkeys(("extractelement", "insertelement"), arithmetic.element),
    **dict.fromkeys(("unreachable", "resume"), _unreachable),
    "shufflevector": arithmetic.shuffle,
    "alloca": memory.alloca,
    "load": memory.load,
    "store": memory.store,
    "atomicrmw": memory.update,
    "cmpxchg": memory.compare_and_swap,
    "fence": lambda w, each: w.call(races.fence, w.site(each.line)),
    "landingpad": lambda w, each: w.stop(each, "limit", "the program catches an exception{at}"),
    "phi": _phi,
    "switch": _switch,
    "ret": _return,
    "call": _call,
}
