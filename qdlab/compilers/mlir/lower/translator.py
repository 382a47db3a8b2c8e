"""Walk a module, and let a table of small functions give each operation its meaning."""

import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate, islice
from typing import TYPE_CHECKING, Any, Final

from qdlab.compilers.mlir import arena
from qdlab.compilers.mlir.arena import Handover, Request, Site, SiteKind
from qdlab.compilers.mlir.bindings import Block, Operation, Region, Value
from qdlab.compilers.mlir.lower import runtime
from qdlab.compilers.mlir.lower.code import Code, Int, Lane, Lanes, Slots
from qdlab.compilers.mlir.lower.liveness import dies_at
from qdlab.compilers.mlir.lower.reading import DYNAMIC, attribute, integers, type_of
from qdlab.compilers.mlir.types import Type, Unsupported

if TYPE_CHECKING:
    from qdlab.compilers.mlir.lower.gpu import Threads

Results = Sequence[Lanes] | None
Meaning = Callable[["Translator", Operation], Results]
_MOST_INSTRUCTIONS: Final = 1_500_000
_EXITS: Final = frozenset({"return", "yield", "spatial_yield", "terminator", "atomic_yield"})
PLAIN, ATOMIC, LENIENT = range(3)
"""The manners of `runtime.read`."""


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
    def __init__(self, module: Operation, meanings: Mapping[str, Meaning], request: Request) -> None:
        self.jitter, self.as_written = request.jitter, request.as_written
        self.hands_over, self.loose_library = request.hands_over, request.loose_library
        self.handovers: dict[int, Handover] = {}
        self.module = module
        self.declarations: dict[str, str] = {}
        self.code = self.prologue = Code("prologue", (), self.declarations)
        self.op: Operation = module
        self.sites: list[Site] = [Site(0, "undefined", "")]
        self.functions: dict[Operation, str] = {}
        self.pending: list[Operation] = []
        self.globals: dict[Any, str] = {}
        self.widest_result = 1
        self.mask: Lanes | None = None
        """That of the enclosing `vector.mask`."""
        self.positions: Lanes = []
        """The loop indices of the enclosing linalg operation."""
        self.threads: Threads | None = None
        self._meanings = meanings
        self._values: dict[Value, Lanes] = {}
        self._site_numbers: dict[Site, int] = {}
        self._symbols: dict[Operation, dict[str, Operation]] = {}
        self._blocks: dict[Block, tuple[str, Slots]] = {}

    def __getitem__(self, value: Value) -> Lanes:
        return self._values[value]

    def bind(self, values: Iterable[Value], lanes: Iterable[Lanes]) -> None:
        self._values.update(zip(values, lanes, strict=True))

    def scalars(self, values: Iterable[Value]) -> Lanes:
        return [self[value][0] for value in values]

    def mixed(self, static: Any, dynamic: Iterable[Value]) -> Lanes:
        """A list that is part attribute and part operands."""
        rest = iter(dynamic)
        return [self[next(rest)][0] if number == DYNAMIC else self.code.constant(number) for number in integers(static)]

    def handed_over(self, user: Operation, values: Iterable[Value]) -> list[Lanes]:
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
        self.runtime("void", "move", self.site("access"), address, lanes[1], size)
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
        results = meaning(self, op)
        self.bind(op.results, results or [[] for _ in op.results])
        self.op = outer
        return results

    def inline(self, block: Block, arguments: Iterable[Lanes]) -> Operation:
        """Translate a block up to its terminator, and give that."""
        self.bind(block.arguments, arguments)
        *ops, terminator = block.operations
        for op in ops:
            self.translate(op)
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
                values = self.handed_over(terminator, terminator.operands)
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
        site = self.site("access")
        if parallel:
            self.runtime("void", "fork", site)
        with self.code.repeat(count) as turn:
            if not parallel:
                self.runtime("void", "tick", site)
            yield self.runtime("i64", "iteration", site, turn, count) if parallel else turn
        if parallel:
            self.runtime("void", "join")

    @contextmanager
    def nest(self, counts: Sequence[Lane], parallel: Sequence[bool] = ()) -> Generator[Lanes]:
        with ExitStack() as stack:
            kinds = parallel or [False] * len(counts)
            yield [stack.enter_context(self.loop(n, parallel=kind)) for n, kind in zip(counts, kinds, strict=True)]

    # The runtime

    def runtime(self, kind: str, name: str, *arguments: Int) -> Lane:
        return self.code.call(kind, runtime.PREFIX + name, *arguments)

    @property
    def line(self) -> int:
        return getattr(self.op.location, "start_line", 0)

    def site(self, kind: SiteKind, text: str = "") -> int:
        site = Site(self.line, kind, text)
        if site not in self._site_numbers:
            if len(self.sites) == arena.MOST_SITES:
                raise Unsupported("a module this large")
            self._site_numbers[site] = len(self.sites)
            self.sites.append(site)
        return self._site_numbers[site]

    def tick(self) -> None:
        self.runtime("void", "tick", self.site("access"))

    @property
    def true(self) -> Lane:
        return self.code.constant(1, "i1")

    def require(self, holds: Lane, message: str, first: Int = 0, second: Int = 0, kind: SiteKind = "undefined") -> None:
        if holds.known != -1:
            details = [each.resized("i64") if isinstance(each, Lane) else each for each in (first, second)]
            self.runtime("void", "require", self.site(kind, message), holds, *details)

    def poisoned(self, lanes: Lanes, condition: Lane, message: str) -> Lanes:
        """The lanes, or junk in their place when the condition holds and the run asks for it."""
        if condition.known == 0:
            return lanes
        junk = self.runtime("i64", "junk", self.site("poison", message), condition)
        keep, by_kind = junk.equals(0), {kind: junk.from_bits(kind) for kind in {lane.kind for lane in lanes}}
        return [keep.choose(lane, by_kind[lane.kind]) for lane in lanes]

    def load(self, stored: Type, address: Lane, enabled: Lane | None = None, manner: int = PLAIN) -> Lanes:
        site, code = self.site("access"), self.code
        return [
            code.load(kind, self.runtime("i64", "read", site, address + place, size, enabled or self.true, manner))
            for kind, place, size in stored.cells()
        ]

    def store(
        self, lanes: Lanes, stored: Type, address: Lane, enabled: Lane | None = None, manner: int = PLAIN
    ) -> None:
        site, code = self.site("access"), self.code
        for lane, (_, place, size) in zip(lanes, stored.cells(), strict=True):
            code.store(lane, self.runtime("i64", "write", site, address + place, size, enabled or self.true, manner))

    def allocate(self, size: Int, owner: arena.Owner = arena.Owner.OTHER, alignment: Int = 1) -> Lane:
        return self.runtime("i64", "allocate", self.site("access"), size, alignment, owner)

    def lasting(self, key: Any, make: Callable[[], Lane]) -> Lane:
        """An address that is worked out once, before the entry function starts."""
        if key not in self.globals:
            name = self.globals[key] = f"@g{len(self.globals)}"
            self.declarations[name] = f"{name} = internal global i64 0"
            outer, self.code = self.code, self.prologue
            self.code.do(f"store {make()}, ptr {name}")
            self.code = outer
        return self.code.emit("i64", f"load i64, ptr {self.globals[key]}")

    def of_the_block(self, variable: Operation) -> str:
        """Where the address of a variable in shared memory is kept. Each block sets it anew."""
        if (variable, "shared") not in self.globals:
            name = self.globals[variable, "shared"] = f"@g{len(self.globals)}"
            self.declarations[name] = f"{name} = internal global i64 0"
        return self.globals[variable, "shared"]

    def data(self, content: bytes, alignment: int = 1) -> Lane:
        """A new allocation that holds these bytes."""
        name = f"@d{len(self.declarations)}"
        escaped = "\\" + content.hex("\\") if content else ""
        self.declarations[name] = f'{name} = internal constant [{len(content)} x i8] c"{escaped}"'
        address = self.allocate(len(content), alignment=alignment)
        self.runtime("void", "fill", address, Lane(self.code, "i64", f"ptrtoint (ptr {name} to i64)"), len(content))
        return address
