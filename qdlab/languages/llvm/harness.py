"""Choose what to run in a module, and build the image that runs it."""

from collections.abc import Sequence
from typing import Final

from qdlab.errors import QdlabError, TooLarge
from qdlab.languages.llvm import attributes, calls, constants, instrument, launching, names, poison, streams, syntax
from qdlab.languages.llvm.module import LAUNCH, Function, Global, Module
from qdlab.languages.llvm.outside import Outside
from qdlab.languages.llvm.pointers import Pointers
from qdlab.languages.llvm.syntax import Operand
from qdlab.languages.llvm.writer import (
    ENTRY_ARGUMENTS,
    ENTRY_RESULTS,
    RESULT_SHADOWS,
    SHARED_BYTES,
    Image,
    Mode,
    Variable,
    Writer,
)
from qdlab.languages.runner import entry_names
from qdlab.run.cpu import layout, objects, runtime, shadows
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.memory import TOO_LARGE

MAIN: Final = "@main"
_MOST_NAMED: Final = 12
_UNKNOWN_BYTES: Final = 1 << 13
"""For a global of another module whose type does not tell its size."""
_SHARED_LINKAGE: Final = ("linkonce", "linkonce_odr", "weak_odr", "available_externally")


def entries(module: Module, wanted: str | None) -> list[str]:
    """`main`, else the kernels, else the module's own public functions that nothing calls."""
    if wanted is not None:
        return [_named(module, wanted)]
    if MAIN in module.defined and (not module.kernels or LAUNCH in module.closure([MAIN])):
        return [_rusts_main(module) or MAIN]
    own = {name: each for name, each in module.defined.items() if not names.is_wrapper(name)} or module.defined
    public = [name for name, each in own.items() if not each.is_internal and name not in module.constructors]
    public = [name for name in public if own[name].lines[0].split()[1] not in _SHARED_LINKAGE] or public
    called = {name for each in own.values() for name in each.mentions - {each.name}}
    return module.kernels or [name for name in public if name not in called] or public


def _named(module: Module, wanted: str) -> str:
    found = names.called(wanted, module.defined)
    if len(found) > 1:
        spelled = [names.demangled(name) for name in found]
        choices = spelled if len(set(spelled)) == len(found) else list(map(syntax.bare, found))
        raise QdlabError(f"Several functions are called {wanted!r}; choose one of {'; '.join(choices[:_MOST_NAMED])}.")
    if not found:
        ordered = dict.fromkeys([*entries(module, None), *module.defined])
        known = ", ".join(list(dict.fromkeys(map(names.readable, ordered)))[:_MOST_NAMED]) or "none"
        raise QdlabError(f"The module defines no function called {wanted!r}; it has {known}.")
    return found[0]


def _rusts_main(module: Module) -> str | None:
    """The `main` that rustc makes hands the program's own to the standard library."""
    mentioned = sorted(module.defined[MAIN].mentions)
    if not any("rt::lang_start" in names.demangled(name) for name in mentioned):
        return None
    return next(
        (name for name in mentioned if name in module.defined and names.readable(name).endswith("::main")), None
    )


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


def build(
    modules: Sequence[Module],
    entry: str,
    first: Sequence[str],
    mode: Mode,
    outside: Outside | None = None,
    first_variable: int = 1,
) -> Image:
    """`modules` are the whole program, or the host's and the device's. `first` are the start-up functions."""
    image, row = Image(next(entry_names), mode, outside, first_variable), 0
    roots = [entry, *first, *(name for module in modules[1:] for name in module.kernels)]
    if outside:
        modules, roots = [modules[0].with_bodies_of(outside.written)], [*roots, *outside.public]
    holder = next(module for module in modules if entry in module.defined)
    sides = ("host", "device")[: len(modules)]
    for module, side in zip(modules, sides, strict=True):
        w = Writer(module, image, side, row)
        w.entered = entry if entry in holder.kernels else None
        _contents(w, module.closure(roots))
        if module is holder:
            _entry(w, module.defined[entry])
        else:
            w.out.append(f"declare void {image.symbol('entry')}()")
        if side == "host":
            _start(w, sides, first)
        types = [f"{name} = type {kind}" for name, kind in module.types.items()]
        image.modules.append("\n".join([*types, runtime.declarations(), *w.extra, *w.out]))
        row += len(module.lines) + 1
    return image


def _contents(w: Writer, wanted: set[str]) -> None:
    module = w.module
    pointed_to = [name for name in module.address_taken if name in wanted and not module.functions[name].is_kernel]
    functions = [each for name, each in module.functions.items() if name in wanted]
    functions = [each for each in functions if each.is_defined or each.is_kernel or each.name in pointed_to]
    for each in functions:
        home = "device" if each.is_kernel and not each.is_defined else w.side
        w.names[each.name] = w.symbols[each.name] = w.image.symbol(f"{home}.{syntax.bare(each.name)}")
    _variables(w, [*(name for name in module.globals if name in wanted), *pointed_to])
    for each in functions:
        _function(w, each)
    while w.stubs:
        instrument.function(w, w.stubs.pop())


def _variable(w: Writer, each: Global) -> Variable:
    if each.is_shared:
        size = 0 if each.initial is None else w.module.layout.size(each.type)
        return Variable(each.name, w.side, size or SHARED_BYTES, Kind.SHARED, is_dynamic=not size)
    kind = Kind.CONSTANT if each.is_constant and not each.is_copied else Kind.STATIC
    if each.initial is not None:
        return Variable(each.name, w.side, w.module.layout.size(each.type), kind, each.is_copied)
    if not w.is_exact:
        return Variable(each.name, w.side, 0, Kind.EXTERNAL, each.is_copied)
    if each.name in streams.STANDARD:
        return Variable(each.name, w.side, streams.SIZE, kind)
    w.image.makes_up_values = True
    is_sized = "opaque" not in w.module.layout.resolved(each.type) and "[0 x " not in each.type
    size = w.module.layout.size(each.type) if is_sized else 0
    return Variable(each.name, w.side, size or _UNKNOWN_BYTES, kind, made_up=each.type)


def _variables(w: Writer, wanted: Sequence[str]) -> None:
    """We make their objects before a run, and a function gives those their first values."""
    image, present = w.image, set(wanted)
    ordered = dict.fromkeys([*(image.outside.numbers if image.outside else ()), *wanted])
    for number, name in enumerate(ordered, image.first_variable + len(image.variables)):
        w.names[name] = f"inttoptr (i64 {layout.pointer_to(number)} to ptr)"
    w.names |= {alias: w.names.get(name, "null") for alias, name in w.module.aliases.items()}
    w.out.append(f"define void {image.symbol(f'initialise {w.side}')}() {{")
    for name in ordered:
        each = w.module.globals.get(name) if name in present else None
        image.variables.append(_variable(w, each) if each else Variable(name, w.side, 0, Kind.CONSTANT))
        if image.variables[-1].size >= layout.MEMORY_LIMIT:
            raise TooLarge(f"for `{name}`, {TOO_LARGE}")
        if each and each.initial is not None and not each.is_shared:
            _initialise(w, each, Operand(each.type, each.initial))
    w.out += ["ret void", "}"]


def _initialise(w: Writer, each: Global, initial: Operand) -> None:
    pointer = Operand("ptr", w.names[each.name])
    is_relative = "trunc (i64 sub (" in initial.value  # its distances do not fit, and `llvm.load.relative` needs none
    if not (each.is_blank or is_relative):
        first = f"@{w.fresh()}"
        w.extra[f"{first} = private constant {each.type} {w.renamed(initial.value)}"] = None
        w.call(objects.initialise, pointer, Operand("ptr", first), w.module.layout.size(each.type), 1)
    for offset, size in constants.holes(w.module.layout, initial) if w.is_exact else ():
        w.call(shadows.unwrite, w.at_offset(pointer, offset), size)


def _function(w: Writer, function: Function) -> None:
    head, kinds = f"{function.result} {w.symbols[function.name]}", [each.type for each in function.parameters]
    if function.is_defined:
        instrument.function(w, function)
    elif function.is_kernel:
        w.out.append(f"declare {head}({', '.join(kinds)})")
    elif function.is_variadic:
        w.out.append(f"define {head}() {{")
        w.stop_if(function.line, "true", "limit", f"the program calls `{function.name}` through a pointer")
        w.out += ["unreachable", "}"]
    else:
        name, convention = function.name, attributes.of(function.lines[0]).convention
        instrument.function(w, calls.stub(name, name, function.line, function.result, kinds, convention))


def _start(w: Writer, sides: Sequence[str], first: Sequence[str]) -> None:
    initialisers = [w.image.symbol(f"initialise {side}") for side in sides]
    w.extra |= dict.fromkeys(["declare void @srand(i32)", *(f"declare void {name}()" for name in initialisers[1:])])
    w.out += [f"define void @{w.image.entry}() {{", "call void @srand(i32 1)"]
    w.out += [f"call void {name}()" for name in initialisers]
    for function in (w.module.defined[name] for name in first if name in w.module.defined):
        given = [Operand(kind, "1" if kind == "i32" else "zeroinitializer") for kind, _ in function.parameters]
        launching.call_with(w, function, given)
    w.out += [f"call void {w.image.symbol('entry')}()", "ret void", "}"]


def _entry(w: Writer, function: Function) -> None:
    w.out.append(f"define void {w.image.symbol('entry')}() {{")
    if function.is_kernel:
        launching.launch(w, function.line, function, launching.arguments_from_words(w, function, ENTRY_ARGUMENTS))
    else:
        result = launching.call_with_words(w, function, ENTRY_ARGUMENTS)
        for at, leaf in enumerate(w.leaves(result), ENTRY_RESULTS):
            w.put_word(at, w.word(leaf))
        if w.tracks and result.value:
            poison.receive(w, [result])
            for at, is_poison in enumerate(poison.of_leaves(w, result), RESULT_SHADOWS):
                w.put_word(at, w.word(Operand("i1", is_poison)))
    w.out += ["ret void", "}"]
