"""The dataflow target, as a user meets it."""

import json

import numpy as np
import pytest
from dataflow import nests

import qdlab
from qdlab.dataflow.lowering import control
from qdlab.views import drawing

THREAD = """dataflow.thread private @fill domain(#dataflow.thread_domain<dense>)
    (%out: memref<4xi32>, %key: i32) ctrl (%go: none) {
  "loom.spatial_region"(%key, %out) ({
  ^bb0(%k: i32, %m: memref<4xi32>):
    %magic = arith.constant 123456 : i32
    %hit = arith.cmpi eq, %k, %magic : i32
    %last = arith.constant 3 : index
    scf.if %hit {
      memref.store %k, %m[%last] : memref<4xi32>
    }
    "loom.spatial_yield"() : () -> ()
  }) : (i32, memref<4xi32>) -> ()
  dataflow.thread.yield
}
"""


def lowered(text, **options):
    return qdlab.explore(text, target="dataflow", **options)


def function(*body, parameters="%m: memref<64xi32>, %x: i32, %n: index"):
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 4, 64))
    return "\n".join([f"func.func @f({parameters}) {{", constants, *body, "return", "}", ""])


def test_a_thread_takes_the_pipeline_and_its_rare_branch_is_found(capsys):
    trace = qdlab.explore(THREAD, json=True)
    answer = json.loads(capsys.readouterr().out)
    assert answer["verdict"] == "agrees"
    assert answer["seconds"]["one_shot"] == pytest.approx(trace.seconds["one_shot"], abs=1e-3)
    assert "both ways" not in trace.message
    keys = [int(launch.values[1].before.numpy()) for launch in trace.kernel().launches]
    assert 123456 in keys
    assert [value.name for value in trace.kernel().launches[0].values] == ["out", "key"]
    assert [op.where.line for op in trace.kernel().steps[-1].ops if op.form.kind == "dataflow.store"] == [9]


def test_a_branch_that_the_arguments_do_not_take_is_named():
    assert "branch at line 8 both ways" in qdlab.explore(THREAD, args=[[0] * 4, 5]).message


def test_a_wrong_thread_is_rejected_at_its_line():
    trace = qdlab.explore(THREAD.replace("%key: i32) ctrl", "%key i32) ctrl"))
    assert (trace.verdict, trace.failure.where.line) == ("rejected", 2)


def test_every_step_is_executed_and_the_last_can_be_given_back():
    seed = next(n for n in range(99) if all(f"scf.{k} " in nests.nest(n) for k in ("if", "for", "while", "forall")))
    arguments = [np.arange(8, dtype="i4"), np.zeros(32, "i4"), 3, 7, 3, True]
    trace = lowered(nests.nest(seed), args=[np.copy(each) if np.ndim(each) else each for each in arguments])
    steps = trace.kernel().steps
    names = ["parse", "fix-parallel-widths", "order-memory", "lower-parallel", "lower-if", "lower-loops", "one-shot"]
    assert [(step.name, step.check, step.executed) for step in steps] == [(name, "same", True) for name in names]
    assert (trace.verdict, trace.kernel().findings) == ("agrees", [])
    assert "scf." not in steps[-1].text
    again = qdlab.explore(steps[-1].text, args=arguments)
    assert (again.verdict, again.stdout.splitlines()[-1]) == ("agrees", trace.stdout.splitlines()[-1])


def test_the_graph_is_drawn_with_its_back_edges():
    trace = lowered(nests.ladder(2))
    _, kind, graph = drawing.illustration(trace, trace.kernel())
    assert (kind, sum(arrow.kind == "back" for arrow in drawing.lay_out(graph).arrows)) == ("tokens", 2)


def test_a_fault_in_the_lowering_is_blamed_on_its_pass(monkeypatch):
    right = control._conditional

    def inverted(node, renamed):
        node.regions.reverse()
        return right(node, renamed)

    monkeypatch.setattr(control, "_conditional", inverted)
    trace = lowered(nests.ladder(1).replace("%m[%c1]", "%m[%c4]"))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "lower-if")


def test_one_array_passed_twice_keeps_its_order():
    body = ["memref.store %x, %a[%c0] : memref<4xi32>", "%y = memref.load %b[%c0] : memref<4xi32>"]
    text = function(
        *body, "memref.store %y, %a[%c1] : memref<4xi32>", parameters="%a: memref<4xi32>, %b: memref<4xi32>, %x: i32"
    )
    array = np.zeros(4, "i4")
    assert lowered(text, args=[array, array, 7]).verdict == "agrees"
    assert array.tolist() == [7, 7, 0, 0]


def test_buffers_may_be_swapped_by_a_loop():
    shaped = "memref<?xf32>"
    text = function(
        f"%size = memref.dim %a, %c0 : {shaped}",
        f"scf.for %t = %c0 to %c4 step %c1 iter_args(%old = %a, %new = %b) -> ({shaped}, {shaped}) {{",
        "scf.for %i = %c0 to %size step %c1 {",
        f"%v = memref.load %old[%i] : {shaped} %w = math.sin %v : f32 memref.store %w, %new[%i] : {shaped} }}",
        f"scf.yield %new, %old : {shaped}, {shaped} }}",
        parameters=f"%a: {shaped}, %b: {shaped}",
    )
    assert lowered(text, args=[np.ones(3, "f4"), np.zeros(3, "f4")]).verdict == "agrees"


def test_a_wide_parallel_loop_becomes_a_stream():
    store = "memref.store %x, %g[%i, %j] : memref<40x30xi32> }"
    trace = lowered(
        function("scf.forall (%i, %j) in (40, 30) {", store, parameters="%g: memref<40x30xi32>, %x: i32"),
        args=[np.zeros((40, 30), "i4"), 5],
    )
    assert (trace.verdict, trace.kernel().steps[-1].text.count('"dataflow.stream"')) == ("agrees", 2)


def test_a_reduction_may_use_its_lane_and_hold_constants():
    body = [
        "%r = scf.parallel (%i) = (%c0) to (%c4) step (%c1) init (%x) -> i32 {",
        "%v = memref.load %m[%i] : memref<64xi32> scf.reduce(%v : i32) { ^bb0(%a: i32, %b: i32):",
        "%k = arith.constant 2 : i32 %s = arith.muli %v, %k : i32 %t = arith.addi %a, %s : i32",
        "scf.reduce.return %t : i32 } } memref.store %r, %m[%c4] : memref<64xi32>",
    ]
    trace = lowered(function(*body), args=[array := np.arange(64, dtype="i4"), 100, 0])
    assert (trace.verdict, trace.kernel().findings, array[4]) == ("agrees", [], 112)


@pytest.mark.parametrize(("whole", "real", "bits"), [("i32", "f32", 0x7F800001), ("i16", "f16", 0xFC55)])
def test_a_nan_keeps_its_bits(whole, real, bits):
    casts = f"%f = arith.bitcast %a : {whole} to {real} %b = arith.bitcast %f : {real} to {whole}"
    text = f"func.func @f(%a: {whole}) -> {whole} {{ {casts}\nreturn %b : {whole} }}"
    assert lowered(text, args=[bits]).verdict == "agrees"


def test_lanes_that_race_are_the_programs_fault():
    count = "%v = memref.load %m[%c0] : memref<64xi32> %w = arith.addi %v, %x : i32"
    trace = lowered(function("scf.forall (%i) in (4) {", count, "memref.store %w, %m[%c0] : memref<64xi32> }"))
    assert (trace.verdict, trace.guilty) == ("user-error", None)
    assert "data race" in trace.message


INTEGER = "addi subi muli andi ori xori maxsi minsi maxui minui divsi divui remsi remui ceildivsi ceildivui floordivsi"
FLOAT = "addf subf mulf divf remf maximumf minimumf maxnumf minnumf"


@pytest.mark.parametrize(("whole", "real"), [("i32", "f32"), ("i5", "bf16"), ("i64", "f16")])
def test_tokens_compute_what_compiled_code_does(whole, real):
    integers = [f"arith.{name} %a, %b : {whole}" for name in INTEGER.split()]
    integers += [f"arith.{name} %a, %few : {whole}" for name in ("shli", "shrsi", "shrui")]
    reals = [f"arith.{name} %x, %y : {real}" for name in FLOAT.split()]
    reals += [f"arith.{name} %a : {whole} to {real}" for name in ("sitofp", "uitofp")]
    tests = [
        f"arith.cmpi {n}, %a, %b : {whole}"
        for n in ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
    ]
    orders = [f"{kind}{test}" for kind in "ou" for test in ("eq", "gt", "ge", "lt", "le", "ne")]
    tests += [f"arith.cmpf {name}, %x, %y : {real}" for name in (*orders, "ord", "uno", "true", "false")]
    types = ", ".join([whole] * len(integers) + [real] * len(reals) + ["i1"] * len(tests))
    body = [f"%r{at} = {text}" for at, text in enumerate(integers + reals + tests)]
    head = f"func.func @f(%a: {whole}, %b: {whole}, %x: {real}, %y: {real}) -> ({types}) {{"
    returned = f"return {', '.join(f'%r{at}' for at in range(len(body)))} : {types} }}"
    text = "\n".join([head, f"%few = arith.constant 3 : {whole}", *body, returned])
    for args in (None, [-7, 2, float("nan"), 1.0], [7, -2, 3.0, 0.0]):
        assert (trace := lowered(text, args=args)).verdict == "agrees", trace.message


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("scf.parallel (%i) = (%c0) to (%n) step (%c1) { memref.store %x, %m[%i] : memref<64xi32> }", "dynamic"),
        ("scf.forall (%i) in (%n) { memref.store %x, %m[%i] : memref<64xi32> }", "dynamic"),
        ("func.call @f(%m, %x, %n) : (memref<64xi32>, i32, index) -> ()", "no calls"),
        ('"my.launch"(%x) : (i32) -> ()', "effects"),
        ("%v = arith.constant dense<1> : vector<4xi32>", "vector<4xi32>"),
    ],
)
def test_what_is_outside_the_contract_is_rejected_at_its_line(line, said):
    trace = lowered(function(line))
    assert (trace.verdict, trace.failure.where.line) == ("rejected", 3)
    assert said in trace.message


def test_nesting_200_deep_works():
    assert lowered(nests.tower(200), args=[[0] * 16, 5]).verdict == "agrees"


@pytest.mark.parametrize("depth", [257, 20_000])
def test_nesting_past_the_limit_is_refused(depth):
    trace = lowered(nests.tower(depth))
    assert trace.verdict == "rejected"
    assert "more than 256 deep" in trace.message
