"""Choose what to run in a module, and build the image that runs it."""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from qdlab.compilers.adapter import CannotRun
from qdlab.compilers.llvm import syntax
from qdlab.compilers.llvm.instrument import Writer
from qdlab.compilers.llvm.layout import Layout, NoLayout, bits
from qdlab.compilers.llvm.module import LAUNCH, Function, Module
from qdlab.compilers.llvm.pointers import Pointers
from qdlab.compilers.llvm.syntax import Operand
from qdlab.errors import QdlabError
from qdlab.run import image
from qdlab.run.image import Image

MAIN: Final = "@main"
_MOST_LEAVES: Final = 256


class Leaf(NamedTuple):
    """A scalar in a struct, an array or a vector."""

    path: tuple[int, ...]
    type: str


def entries(module: Module, wanted: str | None) -> list[str]:
    """`main`, else the kernels, else the public functions that nothing calls."""
    if wanted is not None:
        named = [name for name in module.defined if syntax.bare(name) == wanted.removeprefix("@")]
        if not named:
            known = ", ".join(map(syntax.bare, list(module.defined)[:12])) or "none"
            raise QdlabError(f"The module defines no function called {wanted!r}; it has {known}.")
        return named
    if MAIN in module.defined and (not module.kernels or LAUNCH in module.closure([MAIN])):
        return [MAIN]
    public = [name for name, each in module.defined.items() if not each.is_internal and name not in module.constructors]
    called = {name for each in module.defined.values() for name in each.mentions - {each.name}}
    return module.kernels or [name for name in public if name not in called] or public


def start_up(module: Module, entry: str) -> list[str]:
    """What the host runs first. For a kernel that is `main`, or else the uncalled functions that set its globals."""
    first = [name for name in module.constructors if name in module.defined]
    if entry not in module.kernels:
        return first
    if MAIN in module.defined:
        return [*first, MAIN]
    pointers, called = Pointers(module), {name for each in module.defined.values() for name in each.mentions}
    writers = {each.function for name in module.device & module.globals.keys() for each in pointers.writes[name]}
    roots = [name for name, each in module.defined.items() if not each.parameters and name not in called]
    return first + [
        name
        for name in roots
        if name not in (*first, *module.device) and module.closure([name], module.kernels) & writers
    ]


def leaves(layout: Layout, kind: str) -> list[Leaf]:
    def walk(kind: str, path: tuple[int, ...]) -> Iterator[Leaf]:
        if kind == "ptr" or kind in syntax.FLOATS or (kind[0] == "i" and bits(kind) <= 64):
            yield Leaf(path, kind)
        elif bits(kind) or layout.size(kind) > _MOST_LEAVES * 8:
            raise CannotRun(f"it cannot pass or receive a `{kind}`")
        else:
            for at, (_, member) in enumerate(layout.members(kind)):
                yield from walk(member, (*path, at))

    return [] if kind == "void" else list(walk(kind, ()))


def build(modules: Sequence[Module], entry: str, first: Sequence[str], *, strict: bool) -> Image:
    """`modules` are the whole program, or the host's and the device's. `first` are the start-up functions."""
    made, line = Image(), 0
    roots = [entry, *first, *(name for module in modules[1:] for name in module.kernels)]
    try:
        for module, side in zip(modules, ("host", "device"), strict=False):
            writer = Writer(module, made, side, line, module.closure(roots), strict=strict)
            if side == "host":
                _start(writer, first)
            if entry in module.defined:
                _entry(writer, module.defined[entry])
            made.modules.append(writer.text())
            line += len(module.lines) + 1
    except NoLayout as error:
        raise CannotRun(f"`{error}` has no fixed size") from None
    return made


def _start(writer: Writer, first: Sequence[str]) -> None:
    writer.out.append("define void @qd.start() {")
    for function in (writer.module.defined[name] for name in first if name in writer.module.defined):
        given = [Operand(kind, "1" if kind == "i32" else "zeroinitializer") for kind, _ in function.parameters]
        writer.out.append(writer.call_of(function, given))
    writer.out += ["ret void", "}"]


def _is_vector(kind: str) -> bool:
    return kind[0] == "<" and kind[1] != "{"


def _entry(writer: Writer, function: Function) -> None:
    layout, count, values = writer.module.layout, 0, list[Operand]()
    writer.out.append(f"define void @{image.ENTRY}() {{")
    for kind, _ in function.parameters:
        value = "zeroinitializer"
        for path, scalar in leaves(layout, kind):
            leaf = writer.from_word(writer.serve(function.line, "input", Operand("i64", str(count))), scalar)
            verb, place = ("insertelement", "i32 ") if _is_vector(kind) else ("insertvalue", "")
            place += ", ".join(map(str, path))
            value, count = writer.emit(f"{verb} {kind} {value}, {scalar} {leaf}, {place}") if path else leaf, count + 1
        values.append(Operand(kind, value))
    if function.is_kernel:
        writer.serve(function.line, "entry", writer.thread(function, values))
    elif function.result == "void":
        writer.out.append(writer.call_of(function, values))
    else:
        kind, result = function.result, writer.emit(writer.call_of(function, values))
        for path, scalar in leaves(layout, kind):
            verb, place = ("extractelement", "i32 ") if _is_vector(kind) else ("extractvalue", "")
            leaf = writer.emit(f"{verb} {kind} {result}, {place}{', '.join(map(str, path))}") if path else result
            writer.serve(function.line, "result", Operand(scalar, leaf))
    writer.out += ["ret void", "}"]
