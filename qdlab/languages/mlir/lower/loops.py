"""`scf` and `cf`."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Final

from qdlab.languages.mlir.bindings import Operation, Region, Value
from qdlab.languages.mlir.lower.reading import attribute, integers, type_of
from qdlab.languages.mlir.lower.translator import Results, Table, Translator, body_of, flat, segments, split
from qdlab.run.cpu.builder import Lane, Lanes, Slots

MEANINGS: Final = Table()


def trip_count(t: Translator, lower: Lane, upper: Lane, step: Lane, *, signed: bool = True) -> Lane:
    runs = lower.test("slt" if signed else "ult", upper)
    forwards = step > 0 if signed else ~step.equals(0)
    t.require(forwards if t.mode.as_written else forwards | ~runs, "has a loop {at} whose step is {0}", step)
    count = (upper - lower - 1).op("udiv", forwards.select(step, 1)).resized("i64", signed=False) + 1
    return runs.select((count <= 0).select((1 << 63) - 1, count), 0)


def counted(t: Translator, op: Operation, count: Lane, lower: Lane, step: Lane, initial: Sequence[Value]) -> Results:
    types = [type_of(value) for value in initial]
    carried = t.code.variables(flat(t.owned(op, initial)))
    with t.loop(count) as turn:
        index = lower + turn.resized(lower.kind) * step
        carried.set(flat(t.evaluate(op.regions[0], [[index], *split(carried.get(), types)])))
    return split(carried.get(), types)


def one_of(t: Translator, op: Operation, arms: Sequence[tuple[Lane, Region]]) -> Results:
    """Run the first region whose condition holds."""
    types = [type_of(value) for value in op.results]
    results, after = Slots(t.code, [kind for each in types for kind in each.lanes]), t.code.label()
    for condition, region in arms:
        if len(region.blocks):
            with t.code.when(condition):
                results.set(flat(t.evaluate(region)))
                t.code.jump(after)
    t.code.start(after)
    return split(results.get(), types)


def in_parallel(t: Translator, lowers: Lanes, uppers: Lanes, steps: Lanes, body: Callable[[list[Lanes]], None]) -> None:
    counts = [trip_count(t, *bounds) for bounds in zip(lowers, uppers, steps, strict=True)]
    with t.nest(counts, [True] * len(counts)) as turns:
        body([[lower + turn * step] for lower, turn, step in zip(lowers, turns, steps, strict=True)])


@MEANINGS("scf.for")
def for_loop(t: Translator, op: Operation) -> Results:
    operands, signed = list(op.operands), attribute(op, "unsignedCmp") is None
    lower, upper, step = t.scalars(operands[:3])
    count = trip_count(t, lower, upper, step, signed=signed)
    last = lower + (count - 1).resized(lower.kind) * step
    fits = count.equals(0) | last.test("slt" if signed else "ult", last + step)
    t.require(fits, "has a loop {at} whose counter overflows when {1} is added to {0}", last, step)
    return counted(t, op, count, lower, step, operands[3:])


@MEANINGS("scf.while")
def while_loop(t: Translator, op: Operation) -> Results:
    code, head, after = t.code, t.code.label(), t.code.label()
    carried = code.variables(flat(t.owned(op, op.operands)))
    code.start(head)
    t.tick()
    condition = t.inline(body_of(op), split(carried.get(), map(type_of, op.operands)))
    test, *forwarded = condition.operands
    values = t.owned(condition, forwarded)
    results = code.variables(flat(values))
    code.jump_if(~t[test][0], after)
    carried.set(flat(t.evaluate(op.regions[1], values)))
    code.jump(head)
    code.start(after)
    return split(results.get(), map(type_of, op.results))


@MEANINGS("scf.if")
def conditional(t: Translator, op: Operation) -> Results:
    return one_of(t, op, [(t[op.operands[0]][0], op.regions[0]), (t.true, op.regions[1])])


@MEANINGS("scf.index_switch")
def index_switch(t: Translator, op: Operation) -> Results:
    (default, *regions), (index,) = op.regions, t[op.operands[0]]
    tests = [index.equals(case) for case in integers(attribute(op, "cases"))]
    return one_of(t, op, [*zip(tests, regions, strict=True), (t.true, default)])


@MEANINGS("scf.execute_region")
def region(t: Translator, op: Operation) -> Results:
    return t.evaluate(op.regions[0])


@MEANINGS("memref.alloca_scope")
def stack_scope(t: Translator, op: Operation) -> Results:
    with t.frame():
        return t.evaluate(op.regions[0])


@MEANINGS("loom.spatial_region")
def spatial_region(t: Translator, op: Operation) -> Results:
    return t.evaluate(op.regions[0], t.owned(op, op.operands))


@MEANINGS("scf.parallel")
def parallel(t: Translator, op: Operation) -> Results:
    lowers, uppers, steps, initial = segments(op)
    totals = [t.code.variables(lanes) for lanes in t.owned(op, initial)]

    def body(indices: list[Lanes]) -> None:
        reduce = t.inline(body_of(op), indices)
        for total, lanes, reducer in zip(totals, t.owned(reduce, reduce.operands), reduce.regions, strict=True):
            total.set(t.evaluate(reducer, [total.get(), lanes])[0])

    in_parallel(t, t.scalars(lowers), t.scalars(uppers), t.scalars(steps), body)
    return [total.get() for total in totals]


@MEANINGS("scf.forall")
def forall(t: Translator, op: Operation) -> Results:
    *dynamic, outputs = segments(op)
    names = ("staticLowerBound", "staticUpperBound", "staticStep")
    lowers, uppers, steps = (t.mixed(attribute(op, name), values) for name, values in zip(names, dynamic, strict=True))
    shared = t.owned(op, outputs)

    def body(indices: list[Lanes]) -> None:
        for insertion in body_of(t.inline(body_of(op), [*indices, *shared])).operations:
            t.translate(insertion)

    in_parallel(t, lowers, uppers, steps, body)
    return shared


@MEANINGS("cf.br", "llvm.br")
def jump(t: Translator, op: Operation) -> Results:
    t.branch(op.successors[0], t.owned(op, op.operands))


@MEANINGS("cf.cond_br", "llvm.cond_br")
def branch(t: Translator, op: Operation) -> Results:
    (condition,), taken, otherwise = segments(op)
    with t.code.when(t[condition][0]):
        t.branch(op.successors[0], t.owned(op, taken))
    t.branch(op.successors[1], t.owned(op, otherwise))


@MEANINGS("cf.switch", "llvm.switch")
def switch(t: Translator, op: Operation) -> Results:
    (flag,), default, operands = segments(op)
    sizes, (fallback, *targets) = integers(attribute(op, "case_operand_segments")), op.successors
    cases = zip(integers(attribute(op, "case_values")), targets, sizes, accumulate(sizes), strict=True)
    for case, target, size, end in cases:
        with t.code.when(t[flag][0].equals(case)):
            t.branch(target, t.owned(op, operands[end - size : end]))
    t.branch(fallback, t.owned(op, default))


@MEANINGS("cf.assert")
def assertion(t: Translator, op: Operation) -> Results:
    said = attribute(op, "msg").value_bytes.decode(errors="replace")
    t.require(t[op.operands[0]][0], f"fails the assertion {{at}}: {' '.join(said.split())}", cause="assertion")


@MEANINGS("ub.unreachable", "llvm.unreachable")
def unreachable(t: Translator, _: Operation) -> Results:
    t.require(t.false, "reaches code that is marked unreachable {at}")
