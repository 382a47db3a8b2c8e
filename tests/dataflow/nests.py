"""Seeded random nests of `scf`, the scaling families, and the edits that break a published graph.

Every program is defined on all inputs: indices are wrapped, loops are short, and parallel lanes do not race.
"""

import itertools
import random

SIGNATURE = "(%m: memref<8xi32>, %own: memref<32xi32>, %a: i32, %b: i32, %n: index, %p: i1) -> i32"


class _Writer:
    def __init__(self, seed):
        self.rng, self.lines, self._numbers = random.Random(seed), [], itertools.count()
        self.budget = 7

    def name(self):
        return f"%v{next(self._numbers)}"

    def let(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def block(self, depth, values, tests, lane):
        """`lane` is None outside parallel loops; inside, it is the one element of %own that may be written."""
        values, tests = list(values), list(tests)
        for _ in range(self.rng.randint(1, 3)):
            if depth and self.budget > 0 and self.rng.random() < 0.75:
                self.budget -= 1
                kinds = [self.conditional, self.conditional, self.counted, self.repeated, self.parallel]
                values += self.rng.choice(kinds)(depth - 1, values, tests, lane)
            else:
                self.simple(values, tests, lane)
        self.simple(values, tests, lane)
        return values

    def simple(self, values, tests, lane):
        rng = self.rng
        x, y, what = rng.choice(values), rng.choice(values[-3:]), rng.randrange(5)
        if what == 0:
            tests.append(self.let(f"arith.cmpi {rng.choice(['slt', 'ne', 'ugt'])}, {x}, {y} : i32"))
        elif what == 1:
            values.append(self.let(f"arith.{rng.choice(['addi', 'muli', 'xori', 'subi'])} {x}, {y} : i32"))
        else:
            place = self.let(f"arith.index_cast {self.let(f'arith.andi {x}, %seven : i32')} : i32 to index")
            shared = f"%m[{place}] : memref<8xi32>"
            own = f"%own[{lane}] : memref<32xi32>" if lane else shared
            if what == 2:
                values.append(self.let(f"memref.load {rng.choice([shared, own])}"))
            else:
                self.lines.append(f"memref.store {self.let(f'arith.addi {x}, {y} : i32')}, {own}")

    def pick(self, values, count):
        return [self.rng.choice(values[-4:]) for _ in range(count)]

    def give(self, values, count):
        self.lines += [f"scf.yield {', '.join(self.pick(values, count))} : {', '.join(['i32'] * count)}"] * (count > 0)

    def opening(self, count, text):
        results = [self.name() for _ in range(count)]
        self.lines.append(f"{', '.join(results)} = {text}" if count else text)
        return results

    def conditional(self, depth, values, tests, lane):
        count, test = self.rng.randrange(3), self.rng.choice([*tests, tests[0], tests[1]])
        results = self.opening(count, f"scf.if {test} -> ({', '.join(['i32'] * count)}) {{")
        self.give(self.block(depth, values, tests, lane), count)
        if count or self.rng.random() < 0.4:
            self.lines.append("} else {")
            self.give(self.block(depth, values, tests, lane), count)
        self.lines.append("}")
        return results

    def counted(self, depth, values, tests, lane):
        count, index, rng = self.rng.randrange(3), self.name(), self.rng
        carried = [self.name() for _ in range(count)]
        pairs = ", ".join(f"{name} = {first}" for name, first in zip(carried, self.pick(values, count), strict=True))
        bounds = f"{rng.choice(['%c0', '%c0', '%c1'])} to {rng.choice(['%c0', '%c2', '%c3', '%few', '%few'])}"
        arguments = f" iter_args({pairs}) -> ({', '.join(['i32'] * count)})" * (count > 0)
        results = self.opening(count, f"scf.for {index} = {bounds} step {rng.choice(['%c1', '%c2'])}{arguments} {{")
        inner = [*values, self.let(f"arith.index_cast {index} : index to i32"), *carried]
        self.give(self.block(depth, inner, tests, lane), count)
        self.lines.append("}")
        return results

    def repeated(self, depth, values, tests, lane):
        left, value, left_after, value_after = (self.name() for _ in range(4))
        turns = self.let(f"arith.andi {self.rng.choice(values)}, %three : i32")
        head = f"scf.while ({left} = {turns}, {value} = {self.rng.choice(values)}) : (i32, i32) -> (i32, i32) {{"
        results = self.opening(2, head)
        seen = self.block(depth * (self.rng.random() < 0.3), [*values, value], tests, lane)
        test = self.let(f"arith.cmpi sgt, {left}, %zero : i32")
        if self.rng.random() < 0.3:
            test = self.let(f"arith.andi {test}, {self.rng.choice(tests)} : i1")
        self.lines += [f"scf.condition({test}) {left}, {seen[-1]} : i32, i32", "} do {"]
        self.lines.append(f"^bb0({left_after}: i32, {value_after}: i32):")
        seen = self.block(depth, [*values, left_after, value_after], tests, lane)
        self.lines += [f"scf.yield {self.let(f'arith.subi {left_after}, %one : i32')}, {seen[-1]} : i32, i32", "}"]
        return results

    def parallel(self, depth, values, tests, lane):
        index, style = self.name(), self.rng.randrange(3)
        head = f"scf.parallel ({index}) = (%c0) to (%c2) step (%c1)"
        heads = [f"scf.forall ({index}) in (2) {{", f"{head} {{", f"{head} init ({values[-1]}) -> i32 {{"]
        results = self.opening(int(style == 2), heads[style])
        self.lanes = getattr(self, "lanes", {None: 1})
        stride = self.lanes[lane]
        offset = self.let(f"arith.muli {index}, {self.let(f'arith.constant {stride} : index')} : index")
        own = self.let(f"arith.addi {offset}, {lane or '%c0'} : index")
        self.lanes[own] = 2 * stride
        seen = self.block(depth, [*values, self.let(f"arith.index_cast {index} : index to i32")], tests, own)
        if results:
            x, y = self.name(), self.name()
            self.lines += [f"scf.reduce({seen[-1]} : i32) {{", f"^bb0({x}: i32, {y}: i32):"]
            self.lines += [f"scf.reduce.return {self.let(f'arith.addi {x}, {y} : i32')} : i32", "}"]
        self.lines.append("}")
        return results


def nest(seed):
    """Up to five deep. Most conditionals share the two predicates that are made at the top."""
    writer = _Writer(seed)
    writer.lines += [f"%c{n} = arith.constant {n} : index" for n in range(4)]
    writer.lines += [f"%{name} = arith.constant {n} : i32" for name, n in (("zero", 0), ("one", 1), ("three", 3))]
    writer.lines += ["%seven = arith.constant 7 : i32", "%few = arith.andi %n, %c3 : index"]
    writer.lines.append("%q = arith.cmpi slt, %a, %b : i32")
    values = writer.block(1 + seed % 5, ["%a", "%b"], ["%p", "%q"], None)
    return "\n".join([f"func.func @nest{SIGNATURE} {{", *writer.lines, f"return {values[-1]} : i32", "}", ""])


def _function(body):
    constants = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 4)]
    lines = ["func.func @f(%m: memref<16xi32>, %x: i32) {", "%one = arith.constant 1 : i32", *constants]
    return "\n".join([*lines, "%p = arith.cmpi ne, %x, %one : i32", *body, "return", "}", ""])


def ladder(k):
    """k conditionals on one predicate, with a loop after each."""
    conditional = ["scf.if %p {", "memref.store %x, %m[%c1] : memref<16xi32>", "}"]
    loop = ["scf.for %i = %c0 to %c4 step %c1 {", "memref.store %one, %m[%i] : memref<16xi32>", "}"]
    return _function((conditional + loop) * k)


def tower(depth):
    """Conditionals and loops of one turn, each inside the one before."""
    heads = [f"scf.for %i{n} = %c0 to %c1 step %c1 {{" if n % 2 else "scf.if %p {" for n in range(depth)]
    return _function([*heads, "memref.store %x, %m[%c1] : memref<16xi32>", *["}"] * depth])


def _of_kind(graph, kind):
    return [node for node in graph.nodes if node.kind == f"dataflow.{kind}"]


def drop_an_arm(graph, rng):
    if muxes := _of_kind(graph, "mux"):
        del rng.choice(muxes).operands[rng.choice((1, 2))]
    return bool(muxes)


def swap_a_selector(graph, rng):
    steered = [node for kind in ("mux", "demux", "gate", "carry", "invariant") for node in _of_kind(graph, kind)]
    if steered:
        node = rng.choice(steered)
        others = [value for each in graph.nodes for value in each.results if value.type == "i1"] + graph.parameters[-1:]
        node.operands[0] = rng.choice([value for value in others if value is not node.operands[0]])
    return bool(steered)


def remove_a_gate(graph, rng):
    if gates := _of_kind(graph, "gate"):
        graph.nodes.remove(gate := rng.choice(gates))
        for node in (*graph.nodes, graph.complete):
            node.operands = [gate.operands[1] if value is gate.results[0] else value for value in node.operands]
    return bool(gates)


def cross_two_carries(graph, rng):
    pairs = [
        (a, b) for a, b in itertools.combinations(_of_kind(graph, "carry"), 2) if a.results[0].type == b.results[0].type
    ]
    if pairs:
        (a, b), at = rng.choice(pairs), rng.choice((1, 2, 2))
        a.operands[at], b.operands[at] = b.operands[at], a.operands[at]
    return bool(pairs)


def rewire_an_operand(graph, rng):
    """Any stream of the same type, which is how cycles that no token enters come about."""
    node = rng.choice([node for node in (*graph.nodes, graph.complete) if node.operands])
    at = rng.choice(node.taken())
    streams = [value for each in graph.nodes for value in each.results if value.type == node.operands[at].type]
    node.operands[at] = rng.choice(streams or [node.operands[at]])
    return True


BREAKAGES = (drop_an_arm, swap_a_selector, remove_a_gate, cross_two_carries, rewire_an_operand)
