"""Choose what to run in a module, and build the image that runs it."""

from collections.abc import Sequence
from typing import Final

from qdlab.errors import QdlabError, TooLarge
from qdlab.languages.llvm import instrument, launching, syntax
from qdlab.languages.llvm.module import LAUNCH, Function, Global, Module
from qdlab.languages.llvm.pointers import Pointers
from qdlab.languages.llvm.syntax import Operand
from qdlab.languages.llvm.writer import ENTRY_ARGUMENTS, ENTRY_RESULTS, SHARED_BYTES, Image, Mode, Variable, Writer
from qdlab.languages.runner import entry_names
from qdlab.run.cpu import layout, objects, runtime
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.memory import TOO_LARGE

MAIN: Final = "@main"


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


def build(modules: Sequence[Module], entry: str, first: Sequence[str], mode: Mode) -> Image:
    """`modules` are the whole program, or the host's and the device's. `first` are the start-up functions."""
    image, row = Image(next(entry_names), mode), 0
    roots = [entry, *first, *(name for module in modules[1:] for name in module.kernels)]
    holder = next(module for module in modules if entry in module.defined)
    sides = ("host", "device")[: len(modules)]
    for module, side in zip(modules, sides, strict=True):
        w = Writer(module, image, side, row)
        w.entered = entry if entry in holder.kernels else None
        wanted = module.closure(roots)
        functions = [each for name, each in module.functions.items() if name in wanted]
        for each in functions:
            home = "device" if each.is_kernel and not each.blocks else side
            w.names[each.name] = image.symbol(f"{home}.{syntax.bare(each.name)}")
        _variables(w, [each for name, each in module.globals.items() if name in wanted])
        for each in functions:
            _function(w, each)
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


def _kind(variable: Global) -> Kind:
    if variable.is_shared:
        return Kind.SHARED
    if variable.initial is None:
        return Kind.EXTERNAL
    return Kind.CONSTANT if variable.is_constant and not variable.is_copied else Kind.STATIC


def _variables(w: Writer, variables: Sequence[Global]) -> None:
    """We make their objects before a run, and a function gives those their first values."""
    for number, each in enumerate(variables, len(w.image.variables) + 1):
        w.names[each.name] = f"inttoptr (i64 {layout.pointer_to(number)} to ptr)"
    w.names |= {alias: w.names.get(name, "null") for alias, name in w.module.aliases.items()}
    w.out.append(f"define void {w.image.symbol(f'initialise {w.side}')}() {{")
    for each in variables:
        size = 0 if each.initial is None else w.module.layout.size(each.type)
        if size >= layout.MEMORY_LIMIT:
            raise TooLarge(f"for `{each.name}`, {TOO_LARGE}")
        if each.is_shared:
            size = size or SHARED_BYTES
        elif each.initial is not None and not each.is_blank:
            first = f"@{w.fresh()}"
            w.extra[f"{first} = private constant {each.type} {w.renamed(each.initial)}"] = None
            w.call(objects.initialise, Operand("ptr", w.names[each.name]), Operand("ptr", first), size, 1)
        w.image.variables.append(Variable(each.name, w.side, size, _kind(each), each.is_copied))
    w.out += ["ret void", "}"]


def _function(w: Writer, function: Function) -> None:
    head = f"{function.result} {w.names[function.name]}"
    if function.blocks:
        instrument.function(w, function)
    elif function.is_kernel:
        w.out.append(f"declare {head}({', '.join(each.type for each in function.parameters)})")
    elif not function.name.startswith("@llvm."):
        w.out.append(f"define {head}() {{")
        w.stop_if(function.line, "true", "limit", f"the program calls `{function.name}` through a pointer")
        w.out += ["unreachable", "}"]


def _start(w: Writer, sides: Sequence[str], first: Sequence[str]) -> None:
    initialisers = [w.image.symbol(f"initialise {side}") for side in sides]
    w.extra |= dict.fromkeys(["declare void @srand(i32)", *(f"declare void {name}()" for name in initialisers[1:])])
    w.out += [f"define void @{w.image.entry}() {{", "call void @srand(i32 1)"]
    w.out += [f"call void {name}()" for name in initialisers]
    for function in (w.module.defined[name] for name in first if name in w.module.defined):
        given = [f"{kind} {1 if kind == 'i32' else 'zeroinitializer'}" for kind, _ in function.parameters]
        w.out.append(f"call {function.result} {w.names[function.name]}({', '.join(given)})")
    w.out += [f"call void {w.image.symbol('entry')}()", "ret void", "}"]


def _entry(w: Writer, function: Function) -> None:
    w.out.append(f"define void {w.image.symbol('entry')}() {{")
    if function.is_kernel:
        launching.launch(w, function.line, function, launching.arguments_from_words(w, function, ENTRY_ARGUMENTS))
    else:
        result = launching.call_with_words(w, function, ENTRY_ARGUMENTS)
        for at, leaf in enumerate(w.leaves(result), ENTRY_RESULTS):
            w.put_word(at, w.word(leaf))
    w.out += ["ret void", "}"]
