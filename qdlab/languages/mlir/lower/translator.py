"""Walk a module, and let a table of small functions give each operation its meaning."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate, islice
from typing import Any, Final

from qdlab.languages.mlir.bindings import Block, Operation, Region, Value
from qdlab.languages.mlir.lower.journaling import Journaling
from qdlab.languages.mlir.lower.liveness import dies_at
from qdlab.languages.mlir.lower.reading import DYNAMIC, attribute, flags_of, integers, type_of
from qdlab.languages.mlir.messages import Handover, Mode
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.run.cpu import control, fast_paths, numbers, objects, races
from qdlab.run.cpu.builder import Builder, Int, Lane, Lanes, Slots, stored
from qdlab.run.cpu.layout import PORTS, Kind, Manner, port
from qdlab.run.cpu.sites import Cause, Site, Sites

Results = Sequence[Lanes] | None
Meaning = Callable[["Translator", Operation], Results]
_MOST_INSTRUCTIONS: Final = 1_500_000
_EXITS: Final = frozenset({"return", "yield", "spatial_yield", "terminator", "atomic_yield"})
_WORD: Final = 8


class Table(dict[str, Meaning]):
    """The meanings of one topic's operations, by name."""

    def __call__(self, *names: str) -> Callable[[Meaning], Meaning]:
        def enter(meaning: Meaning) -> Meaning:
            self.update(dict.fromkeys(names, meaning))
            return meaning

        return enter


def flat(values: Iterable[Lanes]) -> Lanes:
    return [lane for lanes in values for lane in lanes]


def split(lanes: Lanes, types: Iterable[Type]) -> list[Lanes]:
    rest = iter(lanes)
    return [list(islice(rest, len(each.lanes))) for each in types]


def segments(op: Operation) -> list[list[Value]]:
    """The operands, in the groups that the operation declares."""
    operands, sizes = list(op.operands), integers(attribute(op, "operandSegmentSizes"))
    return [operands[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


def body_of(op: Operation, region: int = 0) -> Block:
    return op.regions[region].blocks[0]


class Translator:
    def __init__(self, module: Operation, meanings: Mapping[str, Meaning], mode: Mode) -> None:
        self.mode = mode
        self.handovers: dict[int, Handover] = {}
        self.device_names: dict[Operation, str] = {}
        self.module = module
        self.declarations: dict[str, str] = {}
        self.code = self.prologue = Builder("prologue", (), self.declarations)
        self.op: Operation = module
        self.sites = Sites()
        self.definitions: list[str] = []
        self.functions: dict[Operation, str] = {}
        self.pending: list[Operation] = []
        self.globals: dict[Any, str] = {}
        self.widest_result = 1
        self.mask: Lanes | None = None
        """That of the enclosing `vector.mask`."""
        self.positions: Lanes = []
        """The loop indices of the enclosing linalg operation."""
        self.journal = Journaling(self) if mode.journals else None
        self._meanings = meanings
        self._flagged = module, frozenset[str]()
        self._values: dict[Value, Lanes] = {}
        self._symbols: dict[Operation, dict[str, Operation]] = {}
        self._blocks: dict[Block, tuple[str, Slots]] = {}

    def __getitem__(self, value: Value) -> Lanes:
        lanes = self._values[value]
        return self.captured(lanes) if lanes and lanes[0].code is not self.code else lanes

    def captured(self, lanes: Lanes) -> Lanes:
        """Lanes of the host function, inside the function that its launch runs on each thread."""
        inner: Lanes = []
        for lane in lanes:
            if lane.text.startswith("%"):
                name = self.variable(lane, stored(lane.kind))
                lane.code.do(f"store {lane}, ptr {name}")
                inner.append(self.code.emit(lane.kind, f"load {stored(lane.kind)}, ptr {name}"))
            else:
                inner.append(Lane(self.code, lane.kind, lane.text, lane.known))
        return inner

    def bind(self, values: Iterable[Value], lanes: Iterable[Lanes]) -> None:
        self._values.update(zip(values, lanes, strict=True))

    def scalars(self, values: Iterable[Value]) -> Lanes:
        return [self[value][0] for value in values]

    def mixed(self, static: Any, dynamic: Iterable[Value]) -> Lanes:
        """A list that is part attribute and part operands."""
        rest = iter(dynamic)
        return [self[next(rest)][0] if number == DYNAMIC else self.code.constant(number) for number in integers(static)]

    def owned(self, user: Operation, values: Iterable[Value]) -> list[Lanes]:
        """Operands that `user` keeps or overwrites. Each tensor owns its buffer, so one still needed is copied."""
        return [
            self._copied(value) if type_of(value).family == "tensor" and not dies_at(value, user) else self[value]
            for value in values
        ]

    def _copied(self, tensor: Value) -> Lanes:
        """A tensor's elements are contiguous. An unranked one is never written, so it can be shared."""
        given, lanes = type_of(tensor), self[tensor]
        if not given.ranked:
            return lanes
        size = math.prod(lanes[3 : 3 + len(given.shape)], start=self.code.constant(given.element.size))
        address = self.allocate(size)
        self.copy(address, lanes[1], size)
        return [address, address, *lanes[2:]]

    def lookup(self, path: Sequence[str]) -> Operation:
        """What a symbol means where the current operation stands."""
        scope = self.op.operation
        while scope.name not in ("builtin.module", "gpu.module"):
            scope = scope.parent.operation
        for name in path:
            if scope not in self._symbols:
                named = [(attribute(op, "sym_name"), op.operation) for op in body_of(scope).operations]
                self._symbols[scope] = {given.value: op for given, op in named if given is not None}
            scope = self._symbols[scope][name]
        return scope

    # Regions

    def translate(self, op: Operation) -> Results:
        outer, self.op = self.op, op
        meaning = self._meanings.get(op.name) or self._meanings.get(op.name.partition(".")[0] + ".*")
        if meaning is None:
            raise Unsupported(f"`{op.name}`")
        if len(self.code.lines) > _MOST_INSTRUCTIONS:
            raise Unsupported("a function this large, once its vectors are taken apart")
        if self.journal:
            self.journal.before(op)
        results = meaning(self, op)
        self.bind(op.results, results or [[] for _ in op.results])
        if self.journal:
            self.journal.after(op)
        if self.mode.observes and len(op.operands) and not len(op.successors):
            self._observe(enumerate[Value](op.operands))
            self._observe((PORTS, result) for result in op.results)
        self.op = outer
        return results

    def _observe(self, values: Iterable[tuple[int, Value]]) -> None:
        """Addresses are left out, since they differ from step to step."""
        for place, value in values:
            shaped = type_of(value)
            if shaped.family in ("scalar", "vector") and not shaped.is_address:
                for lane in self[value]:
                    numbers.observe(self.code, port(max(self.line - 1, 0), place), lane.word())

    def inline(self, block: Block, arguments: Iterable[Lanes]) -> Operation:
        """Translate a block up to its terminator, and give that."""
        self.bind(block.arguments, arguments)
        *ops, terminator = block.operations
        if self.journal:
            self.journal.enter(block)
        for op in ops:
            self.translate(op)
        if self.journal:
            self.journal.before(terminator)
        return terminator

    def evaluate(self, region: Region, arguments: Iterable[Lanes] = ()) -> list[Lanes]:
        """Translate a region, and give what it yields."""
        code, first = self.code, region.blocks[0]
        after, results, types = code.label(), None, list[Type]()
        waiting, seen = [first], {first}
        while waiting:  # any order of discovery reaches a block after those that dominate it
            block = waiting.pop()
            if block != first:
                label, slots = self._blocks[block]
                code.start(label)
                arguments = split(slots.get(), map(type_of, block.arguments))
            terminator = self.inline(block, arguments)
            if terminator.name.rpartition(".")[2] in _EXITS:
                values = self.owned(terminator, terminator.operands)
                if len(region.blocks) == 1:
                    return values
                types = [type_of(value) for value in terminator.operands]
                results = results or Slots(code, [lane.kind for lane in flat(values)])
                results.set(flat(values))
                code.jump(after)
                continue
            for successor in terminator.successors:
                if successor not in seen:
                    seen.add(successor)
                    waiting.append(successor)
                    kinds = [kind for value in successor.arguments for kind in type_of(value).lanes]
                    self._blocks[successor] = code.label(), Slots(code, kinds)
            self.translate(terminator)
        code.start(after)
        if results is None:  # it never ends
            return [[code.constant(0, kind) for kind in type_of(value).lanes] for value in region.owner.results]
        return split(results.get(), types)

    def branch(self, block: Block, arguments: Iterable[Lanes]) -> None:
        label, slots = self._blocks[block]
        slots.set(flat(arguments))
        self.tick()
        self.code.jump(label)

    @contextmanager
    def loop(self, count: Lane, *, parallel: bool = False) -> Generator[Lane]:
        site = self.site()
        if parallel:
            races.fork(self.code, site)
        with self.code.repeat(count) as turn:
            if parallel:
                turn = races.iteration(self.code, site, turn, count)
            else:
                control.tick(self.code, site)
            yield turn
        if parallel:
            races.join(self.code, site)

    @contextmanager
    def frame(self) -> Generator[None]:
        """What is put on the stack within is gone afterwards."""
        caller = self.code.call("ptr", "llvm.returnaddress", self.code.constant(0, "i32")).cast("ptrtoint", "i64")
        top = objects.enter(self.code, self.site(), caller)
        yield
        objects.leave(self.code, top, caller)

    @contextmanager
    def nest(self, counts: Sequence[Lane], parallel: Sequence[bool] = ()) -> Generator[Lanes]:
        with ExitStack() as stack:
            kinds = parallel or [False] * len(counts)
            yield [stack.enter_context(self.loop(n, parallel=kind)) for n, kind in zip(counts, kinds, strict=True)]

    # The machine

    @property
    def line(self) -> int:
        return getattr(self.op.location, "start_line", 0)

    @property
    def flags(self) -> frozenset[str]:
        """The promises that the current operation makes."""
        if self._flagged[0] is not self.op:
            self._flagged = self.op, flags_of(self.op)
        return self._flagged[1]

    def site(self, cause: Cause = "undef", text: str = "") -> int:
        return self.sites.number(Site(self.line - 1, cause, text.replace(" {at}", "{at}")))

    def tick(self) -> None:
        control.tick(self.code, self.site())

    @property
    def true(self) -> Lane:
        return self.code.constant(1, "i1")

    @property
    def false(self) -> Lane:
        return self.code.constant(0, "i1")

    def require(self, holds: Lane, message: str, first: Int = 0, second: Int = 0, cause: Cause = "undefined") -> None:
        if holds.known != -1:
            details = [each.resized("i64") if isinstance(each, Lane) else each for each in (first, second)]
            control.require(self.code, self.site(cause, message), holds, *details)

    def poisoned(self, lanes: Lanes, condition: Lane, message: str, cause: Cause = "poison") -> Lanes:
        """The lanes, which are undefined when the condition holds."""
        if condition.known == 0:
            return lanes
        flips = numbers.poison(self.code, self.site(cause, message), condition)
        by_width = {bits: flips.resized(f"i{bits}") for bits in {lane.bits for lane in lanes}}
        return [(lane.as_bits() ^ by_width[lane.bits]).from_bits(lane.kind) for lane in lanes]

    def _manner(self, manner: int, enabled: Lane | None) -> Int:
        return manner if enabled is None else enabled.select(manner, Manner.DISABLED)

    def load(self, shaped: Type, address: Lane, enabled: Lane | None = None, manner: int = Manner.PLAIN) -> Lanes:
        site, how, lanes = self.site(), self._manner(manner, enabled), Lanes()
        for kind, place, size in shaped.cells():
            bits = fast_paths.load(size, how)(self.code, site, address + place, min(size, _WORD), how)
            if size > _WORD:
                high = objects.load(self.code, site, address + (place + _WORD), _WORD, how)
                bits = high.resized("i128") << 64 | bits.resized("i128", signed=False)
            lanes.append(bits.from_bits(kind))
        return lanes

    def store(
        self, lanes: Lanes, shaped: Type, address: Lane, enabled: Lane | None = None, manner: int = Manner.PLAIN
    ) -> None:
        site, how = self.site(), self._manner(manner, enabled)
        for lane, (_, place, size) in zip(lanes, shaped.cells(), strict=True):
            fast_paths.store(size, how)(self.code, site, address + place, min(size, _WORD), how, lane.word())
            if size > _WORD:
                objects.store(self.code, site, address + (place + _WORD), _WORD, how, (lane >> 64).word())

    def load_word(self, address: Lane) -> Lane:
        return objects.load(self.code, self.site(), address, _WORD, Manner.PLAIN)

    def store_word(self, lane: Lane, address: Lane) -> None:
        objects.store(self.code, self.site(), address, _WORD, Manner.PLAIN, lane.word())

    def copy(self, target: Lane, source: Lane, size: Int) -> None:
        objects.copy(self.code, self.site(), target, source, size)

    def allocate(self, size: Int, kind: Kind = Kind.STATIC) -> Lane:
        return objects.allocate(self.code, self.site(), size, kind)

    def free(self, pointer: Lane) -> None:
        """A function may own an argument, or the buffer of a tensor, and those stay."""
        with self.code.when(~objects.kind_of(self.code, pointer).equals(Kind.STATIC)):
            objects.free(self.code, self.site(), pointer)

    def variable(self, key: Any, kind: str = "i64") -> str:
        """The name of an LLVM global."""
        if key not in self.globals:
            name = self.globals[key] = f"@g{len(self.globals)}"
            self.declarations[name] = f"{name} = internal global {kind} zeroinitializer"
        return self.globals[key]

    def lasting(self, key: Any, make: Callable[[], Lane]) -> Lane:
        """An address that is worked out once, before the entry function starts."""
        if key not in self.globals:
            name = self.variable(key)
            outer, self.code = self.code, self.prologue
            self.code.do(f"store {make()}, ptr {name}")
            self.code = outer
        return self.code.emit("i64", f"load i64, ptr {self.globals[key]}")

    def data(self, content: bytes, kind: Kind, count: int = 1) -> Lane:
        """A new object that holds these bytes, so many times."""
        name = f"@d{len(self.declarations)}"
        escaped = "\\" + content.hex("\\") if content else ""
        self.declarations[name] = f'{name} = internal constant [{len(content)} x i8] c"{escaped}"'
        pointer = self.allocate(len(content) * count, kind)
        objects.initialise(self.code, pointer, self.code.address_of(name), len(content), count)
        return pointer

    def string(self, text: bytes) -> Lane:
        return self.lasting(text, lambda: self.data(text + b"\0", Kind.CONSTANT))
