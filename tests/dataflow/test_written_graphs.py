"""The check judges a graph that nobody lowered."""

import pytest
from dataflow import trials

import qdlab
from qdlab.dataflow.one_shot import Proof
from qdlab.views import drawing

HEAD = """func.func @f(%m: memref<4xi32>, %x: i32, %p: i1, %q: i1, %n: index) -> i32 {
%r = "dataflow.graph"() ({
%go = "dataflow.start"() : () -> none
%c0 = "dataflow.constant"(%go) {value = 0 : index} : (none) -> index
%c1 = "dataflow.constant"(%go) {value = 1 : index} : (none) -> index
"""
STREAM = '%i, %more = "dataflow.stream"(%c0, %n, %c1) : (index, index, index) -> (index, i1)'


def program(*lines, result="%y", done="%go"):
    end = f'"dataflow.complete"({result}, {done}) : (i32, none) -> ()\n}}) : () -> i32\nreturn %r : i32\n}}\n'
    return HEAD + "".join(f"{line}\n" for line in lines) + end


def op(results, kind, *operands):
    made = "(i32, i32)" if kind == "demux" else "i32"
    return f'{results} = "dataflow.{kind}"({", ".join(operands)}) : (i1{", i32" * (len(operands) - 1)}) -> {made}'


def loop(name, first, following=None):
    return [
        op(f"%{name}.now", "carry", "%more", first, following or f"%{name}.in"),
        op(f"%{name}, %{name}.in", "demux", "%more", f"%{name}.now"),
    ]


def line_of(trace):
    return (trace.failure.where if trace.failure else trace.kernel().locations[0]).line


def rejections(text):
    return {n: (fault.node.kind, fault.node.line) for n, fault in Proof(trials.graph(text, "f")).rejections().items()}


def test_a_graph_in_any_order_of_lines_is_published():
    lines = [STREAM, *loop("y", "%x", "%twice"), "%twice = arith.addi %y.in, %y.in : i32"]
    for text in (program(*lines), program(*reversed(lines))):
        trace = qdlab.explore(text, args=[[0] * 4, 3, True, False, 4])
        assert (trace.verdict, trace.stdout, trace.kernel().findings) == ("agrees", "48\n", [])


def test_a_swapped_selector_is_rejected_with_its_operation_and_an_input():
    trace = qdlab.explore(program(op("%no, %yes", "demux", "%p", "%x"), op("%y", "mux", "%q", "%no", "%yes")))
    assert (trace.verdict, line_of(trace)) == ("rejected", 7)
    assert "witness #1" in trace.message
    assert "`dataflow.mux` at line 7 needs its false arm whenever `%q` is false" in trace.message
    assert "p = True, q = False" in trace.message or "p = False, q = True" in trace.message
    assert "never fires" in trace.message
    graph = drawing.illustration(trace, trace.kernel()).graph
    assert ["dataflow.mux" in node.lines[0] for node in graph.nodes if node.mark] == [True]


def test_a_rejected_graph_is_not_published_with_validation_off():
    trace = qdlab.explore(program(op("%y", "gate", "%p", "%x")), no_check=True)
    assert (trace.verdict, trace.failure.kind) == ("rejected", "compile-error")


def test_a_witness_inside_a_loop_is_shown_to_fire_many_times():
    trace = qdlab.explore(program(STREAM, op("%y", "invariant", "%more", "%x")), args=[[0] * 4, 3, True, False, 4])
    assert trace.verdict == "rejected"
    assert "n = 4, it fires 5 times" in trace.message


def test_only_the_witness_that_depends_on_a_fault_is_rejected():
    gate = '%t = "dataflow.gate"(%p, %go) : (i1, none) -> none'
    assert rejections(program(gate, result="%x", done="%t")) == {2: ("dataflow.gate", 6)}


def test_a_missing_arm_is_rejected():
    text = program(op("%no, %yes", "demux", "%p", "%x"), op("%y", "mux", "%p", "%no"))
    assert "only one arm" in (message := qdlab.explore(text).message)
    assert "p = True" in message


def test_a_fault_on_a_back_edge_reaches_what_was_counted_before_it():
    skipping = [op("%held", "invariant", "%more", "%x"), *loop("y", "%x", "%held")]
    assert rejections(program(STREAM, *skipping)) == {1: ("dataflow.carry", 8)}


def test_a_cycle_with_no_carry_is_rejected():
    assert rejections(program("%y = arith.addi %z, %x : i32", "%z = arith.addi %y, %x : i32")) == {1: ("arith.addi", 6)}


def test_a_loop_that_waits_for_its_own_result_is_rejected_though_every_count_fits():
    feeding = [op("%held", "invariant", "%more", "%y"), op("%next", "gate", "%more", "%held")]
    trace = qdlab.explore(program(STREAM, *loop("y", "%x", "%next"), *feeding))
    assert trace.verdict == "rejected"
    assert "cycle" in trace.message
    assert "never fires" in trace.message


def test_two_loops_in_turn_may_share_one_stream():
    assert rejections(program(STREAM, *loop("z", "%x"), *loop("y", "%z"))) == {}


def test_equal_predicates_need_not_be_one_operation():
    tests = [f"%{name} = arith.andi %p, %q : i1" for name in "ab"]
    assert rejections(program(*tests, op("%no, %yes", "demux", "%a", "%x"), op("%y", "mux", "%b", "%no", "%yes"))) == {}


def test_the_derivation_holds_what_the_witness_depends_on_and_no_more():
    proof = Proof(trials.graph(program(STREAM, *loop("y", "%x")), "f"))
    assert [node.kind for node, _ in proof.derivation(2)] == ["dataflow.start"]
    said = {node.kind: conclusion for node, conclusion in proof.derivation(1)}
    assert said["dataflow.carry"] == "once for each test of %4#1; next value confirmed whenever %4#1 is true"
    assert said["dataflow.demux"] == "#0 once; #1 whenever %4#1 is true"


def test_a_missing_gate_is_shown_by_the_token_that_it_leaves():
    adding = [op("%held", "invariant", "%more", "%x"), "%sum = arith.addi %y.in, %held : i32"]
    trace = qdlab.explore(program(STREAM, *loop("y", "%x", "%sum"), *adding))
    assert (trace.verdict, line_of(trace)) == ("rejected", 10)
    assert "leaves a token over in the `arith.addi` at line 10" in trace.message


STORE = '%{} = "dataflow.store"({}, %m, %c0, %go) : (i32, memref<4xi32>, index, none) -> none'


@pytest.mark.parametrize(
    ("lines", "done", "said"),
    [
        ([op("%g", "gate", "%p", "%x"), "%lost = arith.addi %g, %x : i32"], "%go", "leaves a token over"),
        ([STORE.format("s", "%x")], "%go", "after it has signalled its completion"),
        (
            [
                "%y = arith.addi %x, %x : i32",
                STORE.format("s", "%x"),
                STORE.format("t", "%y"),
                '%both = "dataflow.sync"(%s, %t) : (none, none) -> none',
            ],
            "%both",
            "depend on the firing order",
        ),
    ],
)
def test_the_simulator_finds_what_no_witness_shows(lines, done, said):
    trace = qdlab.explore(program(*lines, result="%x", done=done))
    assert trace.verdict == "user-error"
    assert said in trace.message


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('%y = "dataflow.carry"(%p, %x) : (i1, i32) -> i32', "(i1, T, T) -> T"),
        ('%y = "dataflow.constant"(%go) {value = "a"} : (none) -> i32', "does not have the form"),
        ('%y = "dataflow.merge"(%x) : (i32) -> i32', "the token operations are"),
        ("%y = memref.load %m[%c0] : memref<4xi32>", "only tokens order effects"),
        ("%y = arith.addi %r, %x : i32", ""),
    ],
)
def test_a_malformed_operation_is_rejected_at_its_line(line, said):
    trace = qdlab.explore(program(line))
    assert (trace.verdict, line_of(trace)) == ("rejected", 6)
    assert said in trace.message
