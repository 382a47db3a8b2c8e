"""Lower kernels, with all that they reach. A launch's grid, block and parameters are among the machine's words."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import CannotRun, SourceError, TooLarge
from qdlab.languages.ptx.lower import functions, specials, targets
from qdlab.languages.ptx.lower.control import size_of
from qdlab.languages.ptx.lower.frame import Unit, immediate_bits
from qdlab.languages.ptx.lower.targets import Checked, Mode, Native, Target
from qdlab.languages.ptx.model import Function, Immediate, Module, Symbol, Variable
from qdlab.run.cpu import control, layout, scheduler
from qdlab.run.cpu.builder import Builder
from qdlab.run.cpu.layout import Kind
from qdlab.run.cpu.memory import TOO_LARGE
from qdlab.run.cpu.sites import Site, Sites
from qdlab.run.launch import Launch

MOST_SHARED: Final = 228 << 10
"""What a block can have on any GPU."""
_FIRST_PARAMETER: Final = 8 * (specials.DYNAMIC_SHARED + 2)
_FIRST_SHARED: Final = 1 << 10


class Entry(NamedTuple):
    symbol: str
    places: list[int]
    """Of its parameters, in bytes from the first word."""
    sizes: list[int]


class Static(NamedTuple):
    """An object that must be there before a run. Its number is its place in the list, from 1."""

    name: str
    kind: Kind
    size: int | None
    """None for the launch's dynamic shared memory."""
    contents: bytes
    """What is not zero comes first."""
    holds_addresses: bool


class Image(NamedTuple):
    entry: Entry
    text: str
    sites: Sequence[Site]
    statics: list[Static]


class Binary(NamedTuple):
    """A module as native code. Its first entry sets it up, and must run once."""

    entries: dict[str, Entry]
    text: str
    sites: Sequence[Site]


def set_out(words: NDArray[np.int64], entry: Entry, launch: Launch, parameters: Sequence[bytes]) -> None:
    words[: specials.DYNAMIC_SHARED + 1] = *launch.grid, *launch.block, launch.shared
    for place, data in zip(entry.places, parameters, strict=True):
        words.view(np.uint8)[place : place + len(data)] = np.frombuffer(data, np.uint8)


def is_dynamic(variable: Variable) -> bool:
    return variable.space == "shared" and variable.is_extern and not variable.size


def _reached(module: Module, kernels: Sequence[Function]) -> tuple[list[Function], list[Variable]]:
    if module.address_bits != 64:
        raise CannotRun("its addresses are not of 64 bits (`.address_size`)")
    reached, variables = module.reached(kernels)
    variables = [each for each in variables if each.space in ("shared", "global", "const")]
    for each in variables:
        if each.space == "shared" and each.size > MOST_SHARED:
            raise SourceError(f"`{each.name}` is larger than any GPU's shared memory", each.row + 1)
        if each.size >= layout.DATA_LIMIT:
            raise TooLarge(f"for `{each.name}`, {TOO_LARGE}")
    return reached, sorted(variables, key=lambda each: each.space != "shared")


def _unit(module: Module, target: Target, reached: list[Function], variables: list[Variable], sites: Sites) -> Unit:
    unit = Unit(module, target, sites, {each: f"function{at}" for at, each in enumerate(reached)})
    named = [of for each in reached for of in functions.pointed_to(each)]
    named += [value.of for each in variables for value in each.initial.values() if isinstance(value, Symbol)]
    unit.pointed_to = [module.functions[name] for name in dict.fromkeys(named) if isinstance(name, str)]
    return unit


def _contents(variable: Variable, address: Callable[[Symbol], int]) -> bytes:
    size = variable.type.size
    data = bytearray(size * (max(variable.initial, default=-1) + 1))
    for at, value in variable.initial.items():
        if isinstance(value, Immediate):
            bits = immediate_bits(value, variable.type)
        else:
            bits = (address(value) + value.offset) >> 8 * (value.byte or 0)
        if bits is None:
            raise SourceError(
                f"`{variable.name}` is given a value that is no `.{variable.type.name}`", variable.row + 1
            )
        data[at * size : (at + 1) * size] = (bits % (1 << 8 * size)).to_bytes(size, "little")
    return bytes(data)


def _entry(unit: Unit, kernel: Function, symbol: str, texts: list[str], *, waits: bool) -> Entry:
    places, sizes, end = list[int](), [size_of(each) for each in kernel.parameters], _FIRST_PARAMETER
    for size in sizes:
        places.append(end)
        end += size + -size % 16
    if end > functions.MOST_PARAMETER_BYTES:
        raise SourceError(f"The parameters of `{kernel.name}` are larger than a launch can pass", kernel.row + 1)
    thread, target = Builder(f"{symbol}.thread", (), unit.declarations), unit.target
    words = target.at(thread, layout.WORDS) if isinstance(target, Native) else control.words(thread)
    thread.do(f"call void @{unit.symbols[kernel]}({', '.join(str(thread.pointer(words + at)) for at in places)})")
    c = Builder(symbol, (), unit.declarations)
    words = control.words(c)
    shape = [c.load("i64", words + 8 * at) for at in range(specials.DYNAMIC_SHARED)]
    launch = scheduler.launch if waits else scheduler.launch_in_a_loop
    launch(c, unit.site(kernel.row), c.address_of(f"@{thread.name}"), *shape)
    texts += [thread.text(), c.text(linkage="")]
    return Entry(symbol, places, sizes)


def checked(module: Module, kernel: Function, symbol: str, mode: Mode, sites: Sites) -> Image:
    """Raises SourceError or CannotRun."""
    reached, variables = _reached(module, [kernel])
    dynamic = [each for each in variables if is_dynamic(each)]
    own = [each for each in variables if each not in dynamic[1:]]
    if sum(each.space == "shared" for each in own) > targets.MOST_SHARED_VARIABLES:
        raise CannotRun(f"it has more than {targets.MOST_SHARED_VARIABLES:,} arrays in shared memory")
    numbered = {each: at for at, each in enumerate(own, 1)}
    numbered |= {each: numbered.get(each) or numbered[dynamic[0]] for each in dynamic}
    target = Checked(mode, numbered, reached)
    unit = _unit(module, target, reached, variables, sites)

    def address(symbol: Symbol) -> int:
        of = module.functions[symbol.of] if isinstance(symbol.of, str) else symbol.of
        return target.address_of(of, is_generic=symbol.is_generic)

    statics = [
        Static(
            each.name,
            {"shared": Kind.SHARED, "const": Kind.CONSTANT}.get(each.space, Kind.STATIC),
            None if each in dynamic else functions.padded(unit, each),
            _contents(each, address),
            any(isinstance(value, Symbol) for value in each.initial.values()),
        )
        for each in own
    ]
    texts = [functions.define(unit, each) for each in reached]
    entry = _entry(unit, kernel, symbol, texts, waits=True)
    return Image(entry, "\n".join([*texts, *unit.declarations.values()]), unit.sites.listed, statics)


def native(module: Module, prefix: str) -> Binary:
    """Raises SourceError or CannotRun."""
    reached, variables = _reached(module, module.entries)
    places: dict[Variable, int | str] = {}
    texts, end = [f"{Native.BLOCK} = internal global i64 0"], _FIRST_SHARED
    for at, each in enumerate(sorted(variables, key=is_dynamic)):
        if each.space == "shared":
            end += -end % (_FIRST_SHARED if is_dynamic(each) else max(each.alignment, 16))
            places[each], end = end, end + each.size
            continue
        places[each], data = f"@variable{at}", _contents(each, lambda symbol: -symbol.offset)
        parts = f"[{len(data)} x i8]", f"[{max(each.size - len(data), 0) + 16} x i8]"
        spelled = "".join(f"\\{byte:02x}" for byte in data)
        value = f'<{{{parts[0]} c"{spelled}", {parts[1]} zeroinitializer}}>'
        texts.append(
            f"{places[each]} = internal global <{{{', '.join(parts)}}}> {value}, align {max(each.alignment, 16)}"
        )
    if end + MOST_SHARED > targets.SHARED_WINDOW:
        raise CannotRun("its kernels have too much shared memory between them")
    unit = _unit(module, Native(places), reached, variables, Sites())
    texts += [functions.define(unit, each) for each in reached]
    entries = {"": _set_up(unit, variables, f"{prefix}.start", texts)}
    for at, kernel in enumerate(module.entries):
        waits = not unit.waiting.isdisjoint(module.reached([kernel])[0])
        entries[kernel.name] = _entry(unit, kernel, f"{prefix}.{at}", texts, waits=waits)
    return Binary(entries, "\n".join([*texts, *unit.declarations.values()]), unit.sites.listed)


def _set_up(unit: Unit, variables: list[Variable], symbol: str, texts: list[str]) -> Entry:
    c = Builder(symbol, (), unit.declarations)
    block = control.words(c) - layout.WORDS
    c.do(f"store {block}, ptr {Native.BLOCK}")
    for each in variables:
        for at, value in each.initial.items():
            if isinstance(value, Symbol):
                address = unit.address(c, value.of, is_generic=value.is_generic) + value.offset
                bits = (address >> 8 * (value.byte or 0)).resized(f"i{each.type.bits}", signed=False)
                c.store(bits, unit.target.variable(c, each) + at * each.type.size)
    texts.append(c.text(linkage=""))
    return Entry(symbol, [], [])
