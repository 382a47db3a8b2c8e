"""The functions that lowered code calls: checked memory, loop counting, parallel order, junk, jitter and output."""

import functools
from collections.abc import Callable
from typing import Final

from qdlab.compilers.mlir import arena
from qdlab.compilers.mlir.arena import Owner, State, Stop, Word
from qdlab.compilers.mlir.lower.code import Code, Int, Lane

PREFIX: Final = "mlir_"
_MOST_CALLS: Final = 2000
_SHUFFLER: Final = 2_147_483_647  # a prime above any trip count, so that multiplying by it permutes


class _Body(Code):
    def enter(self) -> None:
        self.base = self.emit("i64", "load i64, ptr @base")

    def get(self, word: Word) -> Lane:
        return self.load("i64", self.base + 8 * word)

    def set(self, word: Word, value: Int) -> None:
        self.store(self.base.like(value), self.base + 8 * word)

    def count(self, word: Word, by: int = 1) -> Lane:
        self.set(word, value := self.get(word) + by)
        return value

    def own(self, kind: str, name: str, *arguments: Int) -> Lane:
        return self.call(kind, PREFIX + name, *arguments)

    def stop_if(self, condition: Lane, reason: Int, site: Lane) -> None:
        with self.when(condition):
            self.own("void", "stop", reason, site)

    def state(self, address: Lane) -> Lane:
        inside = (address - self.base - arena.HEAP).below(arena.HEAP_SIZE)
        return self.load("i8", inside.choose(address + arena.HEAP_SIZE, self.base + arena.SHADOW))

    def mark(self, address: Lane, size: Lane, state: State) -> None:
        self.call("i64", "memset", address + arena.HEAP_SIZE, self.constant(state, "i32"), size)

    def live(self, address: Lane, size: Lane) -> Lane:
        return (self.state(address) - 1).below(2) & (self.state(address + size - 1) - 1).below(2)

    def is_set(self, address: Lane, size: Lane) -> Lane:
        return self.state(address).equals(State.SET) & self.state(address + size - 1).equals(State.SET)

    def demand_live(self, site: Lane, address: Lane, size: Lane, outside: Stop) -> None:
        with self.when(~self.live(address, size)):
            self.own("void", "stop", self.state(address).equals(State.FREED).choose(Stop.USE_AFTER_FREE, outside), site)


_FUNCTIONS: list[tuple[Callable[..., Lane | None], str, tuple[str, ...]]] = []


def _function(result: str, parameters: str = "") -> Callable[[Callable[..., Lane | None]], None]:
    return lambda body: _FUNCTIONS.append((body, result, tuple(parameters.split())))


@functools.cache
def library() -> str:
    declarations: dict[str, str] = {}
    texts = ["@base = internal global i64 0"]
    for body, result, parameters in _FUNCTIONS:
        code = _Body(PREFIX + body.__name__, parameters, declarations, result)
        code.enter()
        code.give(body(code, *code.parameters))
        texts.append(code.text(linkage=""))
        declarations[code.name] = ""
    return "\n".join([*texts, *declarations.values()])


@_function("void", "i64 ptr")
def run(c: _Body, base: Lane, entry: Lane) -> None:
    c.do(f"store {base}, ptr @base")
    with c.when(c.call("i32", "_setjmp", base + arena.JUMP_BUFFER).equals(0)):
        c.do(f"call void {entry.text}()")


@_function("void", "i64")
def locate(c: _Body, base: Lane) -> None:
    c.store(base, base + 8 * Word.BASE)


@_function("void", "i64 i64")
def stop(c: _Body, reason: Lane, site: Lane) -> None:
    c.set(Word.STOP, reason)
    c.set(Word.SITE, site)
    c.call("void", "_longjmp", c.base + arena.JUMP_BUFFER, c.constant(1, "i32"))


@_function("i64")
def base(c: _Body) -> Lane:
    return c.base


@_function("void", "i64 i1 i64 i64")
def require(c: _Body, site: Lane, holds: Lane, first: Lane, second: Lane) -> None:
    with c.when(~holds):
        c.set(Word.FIRST_DETAIL, first)
        c.set(Word.SECOND_DETAIL, second)
        c.own("void", "stop", Stop.AT_SITE, site)


@_function("void", "i64")
def hand_over(c: _Body, site: Lane) -> None:
    c.set(Word.WAITING, site)
    c.start(again := c.label())
    c.call("i32", "usleep", c.constant(100, "i32"))
    c.jump_if(~c.get(Word.WAITING).equals(0), again)


@_function("i64", "i64 i1")
def junk(c: _Body, site: Lane, undefined: Lane) -> Lane:
    """The bits for an undefined value, or 0 to keep what the hardware gives."""
    with c.when(undefined):
        c.store(c.constant(1, "i8"), c.base + arena.TOUCHED_SITES + site)
        focus = c.get(Word.FOCUS)
        c.give((focus.equals(0) | focus.equals(site)).choose(c.get(Word.JUNK), 0))
    return c.constant(0)


@_function("void", "i64")
def tick(c: _Body, site: Lane) -> None:
    c.stop_if(c.count(Word.WORK) > c.get(Word.MOST_WORK), Stop.ENDLESS, site)


@_function("void", "i64 i64")
def nest_calls(c: _Body, site: Lane, by: Lane) -> None:
    c.set(Word.CALLS, depth := c.get(Word.CALLS) + by)
    c.stop_if(depth > _MOST_CALLS, Stop.TOO_DEEP, site)
    c.own("void", "tick", site)


@_function("i64", "i64 i64 i64 i64")
def allocate(c: _Body, site: Lane, size: Lane, alignment: Lane, owner: Lane) -> Lane:
    unit = alignment.most(arena.GAP)
    address = (c.base + arena.HEAP + c.get(Word.TOP) + arena.GAP + unit - 1).op("udiv", unit) * unit
    top = address + size - c.base - arena.HEAP
    c.stop_if(~(size.below(arena.HEAP_SIZE) & top.below(arena.HEAP_SIZE - arena.GAP)), Stop.OUT_OF_MEMORY, site)
    c.set(Word.TOP, top)
    c.store(size, address - 8)
    c.store(owner, address - 16)
    c.mark(address, size, State.UNSET)
    return address


@_function("void", "i64 i64 i64")
def fill(c: _Body, address: Lane, source: Lane, size: Lane) -> None:
    c.call("i64", "memcpy", address, source, size)
    c.mark(address, size, State.SET)


@_function("void", "i64 i64")
def release(c: _Body, site: Lane, address: Lane) -> None:
    with c.when((address - c.base - arena.HEAP - arena.GAP).below(arena.HEAP_SIZE - arena.GAP)):
        owner = c.state(address - 1).equals(State.NOTHING).choose(c.load("i64", address - 16), Owner.OTHER)
        c.stop_if(owner.equals(Owner.STACK) | c.state(address).equals(State.FREED), Stop.BAD_FREE, site)
        with c.when(owner.equals(Owner.HEAP)):
            c.mark(address, c.load("i64", address - 8), State.FREED)


@_function("void", "i64")
def fork(c: _Body, site: Lane) -> None:
    """Each open parallel loop keeps the time at which it began, and that at which its current iteration did."""
    depth = c.count(Word.FORKS)
    c.stop_if(depth >= arena.MOST_FORKS, Stop.TOO_DEEP, site)
    now = c.count(Word.CLOCK)
    c.store(now, c.base + arena.FORK_STACK + depth * 16)
    c.store(now, c.base + arena.FORK_STACK + depth * 16 + 8)


@_function("void")
def join(c: _Body) -> None:
    c.count(Word.FORKS, -1)


@_function("i64", "i64 i64 i64")
def iteration(c: _Body, site: Lane, turn: Lane, count: Lane) -> Lane:
    """Which iteration of a parallel loop has this turn."""
    c.own("void", "tick", site)
    c.store(c.count(Word.CLOCK), c.base + arena.FORK_STACK + c.get(Word.FORKS) * 16 + 8)
    order = c.get(Word.ORDER)
    with c.when(order.equals(0)):
        c.give(turn)
    return order.equals(1).choose(count - turn - 1, (turn * _SHUFFLER + order * 7919 + 1).op("urem", count))


@_function("i1", "i64")
def concurrent(c: _Body, time: Lane) -> Lane:
    """Whether that time was in another iteration of a parallel loop that is still open."""
    with c.when(time < c.load("i64", c.base + arena.FORK_STACK + 16)):
        c.give(c.constant(0, "i1"))
    with c.repeat(c.get(Word.FORKS)) as level:
        entry = c.base + arena.FORK_STACK + level * 16 + 16
        with c.when((time >= c.load("i64", entry)) & (time < c.load("i64", entry + 8))):
            c.give(c.constant(1, "i1"))
    return c.constant(0, "i1")


@_function("i64", "i64 i64 i1")
def stamp(c: _Body, site: Lane, address: Lane, writes: Lane) -> Lane:
    """Note an access, and give the place to read. Out of the plain order, another iteration's write comes too late."""
    reordered = ~c.get(Word.ORDER).equals(0)
    with c.when(c.get(Word.FORKS).equals(0) | ~(c.get(Word.RACE).equals(0) | reordered)):
        c.give(address)
    bucket = (address.op("lshr", 2) + (address & 3) * 16411 + address.op("lshr", 18) * 40503) & (arena.STAMP_COUNT - 1)
    entry = c.base + arena.STAMPS + bucket * 32
    with c.when(~c.load("i64", entry).equals(address)):
        for place, value in enumerate((address, c.constant(0), c.constant(0))):
            c.store(value, entry + 8 * place)
    written, read = (c.own("i1", "concurrent", c.load("i64", entry + place)) for place in (8, 16))
    with c.when(written | (writes & read)):
        c.set(Word.RACE, site)
    with c.when(writes | ~read):
        c.store(c.get(Word.CLOCK), entry + writes.choose(8, 16))
    with c.when(writes):
        c.store(c.load("i64", address), entry + 24)
    return (written & reordered).choose(entry + 24, address)


@_function("i64", "i64 i64 i64 i1 i64")
def read(c: _Body, site: Lane, address: Lane, size: Lane, enabled: Lane, manner: Lane) -> Lane:
    """Where to read from. Manner 1 is atomic; in manner 2, what lies outside is merely undefined."""
    scratch, true = c.base + 8 * Word.SCRATCH, c.constant(1, "i1")
    with c.when(~enabled):
        c.give(scratch)
    with c.when(~c.is_set(address, size)):
        with c.when(manner.equals(2) & ~c.live(address, size) & ~c.state(address).equals(State.FREED)):
            c.store(c.own("i64", "junk", site, true), scratch)
            c.give(scratch)
        c.demand_live(site, address, size, Stop.READ_OUTSIDE)
        with c.when(c.state(address).equals(State.UNSET)):
            c.give(c.own("i64", "junk", site, true).equals(0).choose(address, c.base + 8 * Word.JUNK))
    with c.when(~manner.equals(1) & (size <= 8) & (c.get(Word.FORKS) > 0)):
        c.give(c.own("i64", "stamp", site, address, ~true))
    return address


@_function("i64", "i64 i64 i64 i1 i64")
def write(c: _Body, site: Lane, address: Lane, size: Lane, enabled: Lane, manner: Lane) -> Lane:
    with c.when(~enabled):
        c.give(c.base + 8 * Word.SCRATCH)
    with c.when(~c.is_set(address, size)):
        c.demand_live(site, address, size, Stop.WRITE_OUTSIDE)
        c.mark(address, size, State.SET)
    with c.when(~manner.equals(1) & (c.get(Word.FORKS) > 0)):
        c.own("i64", "stamp", site, address, c.constant(1, "i1"))
    return address


@_function("void", "i64 i64 i64 i64")
def move(c: _Body, site: Lane, target: Lane, source: Lane, size: Lane) -> None:
    """Copying what is unset leaves it unset, and is no use of it."""
    with c.when(size > 0):
        c.demand_live(site, source, size, Stop.READ_OUTSIDE)
        c.demand_live(site, target, size, Stop.WRITE_OUTSIDE)
        c.own("i64", "stamp", site, source, c.constant(0, "i1"))
        c.own("i64", "stamp", site, target, c.constant(1, "i1"))
        c.call("i64", "memmove", target, source, size)
        c.call("i64", "memmove", target + arena.HEAP_SIZE, source + arena.HEAP_SIZE, size)


@_function("i64", "i64 i64")
def elements(c: _Body, rank: Lane, descriptor: Lane) -> Lane:
    product = c.variables([c.constant(1)])
    with c.repeat(rank) as axis:
        product.set([product.get()[0] * c.load("i64", descriptor + 24 + axis * 8)])
    return product.get()[0]


@_function("i64", "i64 i64 i64 i64")
def element(c: _Body, rank: Lane, descriptor: Lane, number: Lane, size: Lane) -> Lane:
    """The address of an unranked memref's element, counted in row-major order."""
    state = c.variables([number, c.load("i64", descriptor + 16)])
    with c.repeat(rank) as turn:
        rest, offset = state.get()
        place = descriptor + 24 + (rank - turn - 1) * 8
        extent, stride = c.load("i64", place), c.load("i64", place + rank * 8)
        state.set([rest.op("udiv", extent), offset + rest.op("urem", extent) * stride])
    return c.load("i64", descriptor + 8) + state.get()[1] * size


@_function("void", "i64 i64")
def output(c: _Body, site: Lane, bits: Lane) -> None:
    count = c.count(Word.PRINTED)
    c.stop_if(count >= arena.MOST_PRINTED, Stop.TOO_MUCH_OUTPUT, site)
    c.store(site, c.base + (arena.OUTPUT - 16) + count * 16)
    c.store(bits, c.base + (arena.OUTPUT - 8) + count * 16)


@_function("double", "double i1 double")
def jitter(c: _Body, value: Lane, inexact: Lane, epsilon: Lane) -> Lane:
    c.set(Word.RANDOM, state := c.get(Word.RANDOM) * 6364136223846793005 + 1442695040888963407)
    most = c.get(Word.JITTER)
    units = (state.op("lshr", 33).op("urem", most * 2 + 1) - most).cast("sitofp", "double")
    moved = value.op("fadd", value.op("fmul", units.op("fmul", epsilon)))
    with c.when(value.test("uno", value)):  # the sign of a NaN is open too, and folding picks another than the CPU
        c.give(value.as_bits().op("xor", state & -(1 << 63)).from_bits("double"))
    return (inexact & moved.op("fsub", moved).test("oeq", 0)).choose(moved, value)


def _scaled(c: _Body, value: Lane, exponent: Lane) -> Lane:
    return c.call("double", "ldexp", value, exponent.resized("i32"))


@_function("float", "i64 i64")
def widen(c: _Body, bits: Lane, precision: Lane) -> Lane:
    """Decode a 16-bit float that has `precision` bits of fraction."""
    one = c.constant(1).op("shl", precision)
    top = c.constant(0x7FFF).op("lshr", precision)
    exponent, fraction = (bits & 0x7FFF).op("lshr", precision), bits & (one - 1)
    whole = exponent.equals(0).choose(fraction, fraction | one).cast("sitofp", "double")
    finite = _scaled(c, whole, exponent.most(1) - top.op("lshr", 1) - precision).cast("fptrunc", "float").as_bits()
    special = (fraction.op("shl", c.constant(23) - precision) | 0x7F800000).resized("i32")
    return (exponent.equals(top).choose(special, finite) | (bits & 0x8000).op("shl", 16).resized("i32")).from_bits(
        "float"
    )


@_function("i64", "double i64")
def narrow(c: _Body, value: Lane, precision: Lane) -> Lane:
    """Round to the nearest such float, ties to even."""
    top = c.constant(0x7FFF).op("lshr", precision)
    infinity, lowest = top.op("shl", precision), c.constant(1) - top.op("lshr", 1)
    bits = value.as_bits()
    exponent = ((bits.op("lshr", 52) & 0x7FF) - 1023).most(lowest)
    whole = c.call("double", "rint", _scaled(c, c.call("double", "fabs", value), precision - exponent))
    rounded = (exponent - lowest).op("shl", precision) + c.call("i64", "llvm.fptosi.sat.i64.f64", whole)
    finite = (exponent > top.op("lshr", 1)).choose(infinity, rounded.least(infinity))
    not_a_number = infinity | c.constant(1).op("shl", precision - 1)
    return value.test("uno", value).choose(not_a_number, finite) | (bits.op("lshr", 48) & 0x8000)
