"""Lower a launch. The run pauses before and after it, so that `launches` can look on, or give it to a device."""

from qdlab.languages.llvm import poison, syntax
from qdlab.languages.llvm.module import LAUNCH, Function
from qdlab.languages.llvm.syntax import Instruction, Operand
from qdlab.languages.llvm.writer import LAUNCH_ARGUMENTS, Writer
from qdlab.run.cpu import control, scheduler
from qdlab.run.cpu.layout import MOST_THREADS, Stop


def call(w: Writer, each: Instruction) -> None:
    kernels = {w.names.get(name): function for name, function in w.module.functions.items() if function.is_kernel}
    kernel = kernels.get(each.operands[0].value) if each.operands else None
    sizes, given = each.operands[1:3], each.operands[3:]
    if (
        kernel is None
        or len(each.operands) != len(kernel.parameters) + 3
        or not all(map(_fits, given, kernel.parameters))
        or any(one.type[0] != "i" for one in sizes)
    ):
        w.stop(each, "limit", f"the program does not give `{LAUNCH}`{{at}} a kernel, a grid, a block and its arguments")
        return
    if kernel.name == w.entered:
        w.out.append(f"call void {w.image.symbol('entry')}()")
        w.call(control.stop, Stop.FINISHED, 0, 0, 0)
        return
    grid, block = (one.value if one.type == "i64" else w.emit(f"sext {one} to i64") for one in sizes)
    for size, most in ((grid, (1 << 31) - 1), (block, MOST_THREADS)):
        is_wrong = w.emit(f"icmp uge i64 {w.emit(f'sub i64 {size}, 1')}, {most}")
        text = "launches{at} a grid of {0} and blocks of {1}; CUDA needs 1 or more, and blocks of at most 1024"
        w.stop_if(each.line, is_wrong, "precondition", text, grid, block)
    for at, size in enumerate((grid, "1", "1", block, "1", "1")):
        w.put_word(at, size)
    pairs = zip(given, kernel.parameters, strict=True)
    launch(w, each.line, kernel, [Operand(to.type, w.convert(one, to.type)) for one, to in pairs])


def _fits(given: Operand, parameter: Operand) -> bool:
    """C promotes the arguments of a variadic call, so any width will do."""
    kinds = {given.type, parameter.type}
    return len(kinds) == 1 or kinds <= syntax.FLOATS.keys() or all(kind[0] == "i" for kind in kinds)


def launch(w: Writer, line: int, kernel: Function, values: list[Operand]) -> None:
    """The grid and the block are among the machine's words by the end of the first pause."""
    for at, leaf in enumerate([leaf for value in values for leaf in w.leaves(value)], LAUNCH_ARGUMENTS):
        w.put_word(at, w.word(leaf))
    thread, outer, w.out = f"@{w.fresh()}", w.out, []
    call_with_words(w, kernel, LAUNCH_ARGUMENTS)
    w.extra["\n".join([f"define internal void {thread}() {{", *w.out, "ret void", "}"])] = None
    w.out, site = outer, w.site(line, "limit", kernel.name)
    w.image.launches[site] = kernel.name
    w.call(control.pause, site)
    w.call(scheduler.launch, site, Operand("ptr", thread), *map(w.get_word, range(LAUNCH_ARGUMENTS)))
    w.call(control.pause, 0)


def arguments_from_words(w: Writer, function: Function, first: int) -> list[Operand]:
    values: list[Operand] = []
    for kind, _ in function.parameters:
        values.append(Operand(kind, w.get_value(first, kind)))
        first += len(w.module.layout.leaves(kind))
    return values


def call_with_words(w: Writer, function: Function, first: int) -> Operand:
    return call_with(w, function, arguments_from_words(w, function, first))


def call_with(w: Writer, function: Function, arguments: list[Operand]) -> Operand:
    poison.send(w, arguments)
    text = f"call {function.result} {w.symbols[function.name]}({', '.join(map(str, arguments))})"
    if function.result == "void":
        w.out.append(text)
        return Operand("void", "")
    return Operand(function.result, w.emit(text))
