"""Whose fault it is: the program's, a pass's, or nobody's."""

import numpy as np
import pytest

import qdlab
from qdlab.checks.verdict import judge_texts
from qdlab.options import Options

SHIFTED = """module {
  func.func @f(%x: memref<?xi32>, %y: memref<?xi32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %three = arith.constant 3 : i32
    %n = memref.dim %x, %c0 : memref<?xi32>
    %spare = memref.alloc(%n) : memref<?xi32>
    scf.for %i = %c1 to %n step %c1 {
      %j = arith.subi %i, %c1 : index
      %v = memref.load %x[%j] : memref<?xi32>
      %w = arith.shrui %v, %three : i32
      %u = memref.load %y[%j] : memref<?xi32>
      %s = arith.addi %w, %u : i32
      memref.store %s, %y[%i] : memref<?xi32>
      scf.yield
    }
    memref.dealloc %spare : memref<?xi32>
    return
  }
}
"""
PARALLEL = ("scf.for %i = %c1 to %n step %c1 {", "scf.parallel (%i) = (%c1) to (%n) step (%c1) {")
FAULTS = {
    "bounds": ([("%j = arith.subi", "%j = arith.addi")], "out of bounds", 10),
    "poison": ([("constant 3 :", "constant 35 :")], "shifts an i32 by 32 or more", 11),
    "unset": ([("load %x[%j]", "load %spare[%j]")], "never written", 10),
    "zero": ([("constant 3 :", "constant 0 :"), ("shrui", "divui")], "divides by zero", 11),
    "freed": ([("    return", "    memref.store %three, %spare[%c0] : memref<?xi32>\n    return")], "freed", 18),
    "race": ([PARALLEL, ("scf.yield", "scf.reduce")], "data race", 12),
}


def broken(kind):
    text = SHIFTED
    for old, new in FAULTS[kind][0]:
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("kind", FAULTS)
def test_undefined_as_written_is_the_users_error(kind):
    trace = qdlab.explore(broken(kind), passes="cse")
    _, words, line = FAULTS[kind]
    assert (trace.verdict, trace.guilty) == ("user-error", None)
    assert words in trace.message and f"line {line}" in trace.message
    assert trace.kernel().locations[0].line == line


@pytest.mark.parametrize("kind", FAULTS)
def test_undefined_after_a_pass_is_its_fault(kind, own_opt):
    trace = qdlab.explore(SHIFTED, passes="a,bad,b", mlir_opt=own_opt(bad=(SHIFTED, broken(kind))))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "bad")
    assert FAULTS[kind][1] in trace.message


def test_poison_that_reaches_nothing_is_no_error():
    text = broken("poison").replace("addi %w, %u", "addi %v, %u")
    assert qdlab.explore(text, passes="cse").verdict == "agrees"


def test_a_lost_update_is_a_race_though_sums_commute():
    text = broken("race").replace("%y[%j]", "%y[%c0]").replace("%y[%i]", "%y[%c0]")
    assert "data race" in qdlab.explore(text, passes="cse").message
    atomic = text.replace("memref.store %s, %y[%c0] : memref<?xi32>", "").replace(
        "memref.load %y[%c0] : memref<?xi32>", "memref.atomic_rmw addi %w, %y[%c0] : (i32, memref<?xi32>) -> i32"
    )
    assert qdlab.explore(atomic).verdict == "agrees"


def test_a_missing_barrier_is_a_race(programs):
    trace = qdlab.explore((programs / "block_sums.mlir").read_text().replace("gpu.barrier", ""))
    assert trace.verdict == "user-error"


def test_a_real_bug_is_pinned_on_its_pass(programs):
    options = {"passes": "cse,scf-for-loop-peeling{peel-front},canonicalize"}
    trace = qdlab.explore(programs / "count_tiles.mlir", args=[0], **options)
    assert (trace.verdict, trace.guilty.name, trace.stdout) == ("miscompiled", "scf-for-loop-peeling", "1\n")
    made_up = qdlab.explore(programs / "count_tiles.mlir", **options)
    assert made_up.guilty.name == "scf-for-loop-peeling" and "arguments were n = " in made_up.message
    assert qdlab.explore(programs / "count_tiles.mlir", passes="cse,canonicalize").verdict == "agrees"


def test_reassociating_a_sum_is_no_fault():
    text = """func.func @sum(%x: memref<4096xf32>) -> f32 {
      %zero = arith.constant 0.0 : f32
      %r = affine.for %i = 0 to 4096 iter_args(%s = %zero) -> f32 {
        %v = affine.load %x[%i] : memref<4096xf32>
        %t = arith.addf %s, %v : f32
        affine.yield %t : f32
      }
      return %r : f32
    }"""
    half = np.random.default_rng(0).normal(0, 1000, 2048).astype(np.float32)
    given = [np.concatenate([half, -half])]
    trace = qdlab.explore(text, args=given, passes="affine-super-vectorize{virtual-vector-size=8 vectorize-reductions}")
    assert trace.verdict == "agrees" and "vector.reduction" in trace.kernel().steps[-1].text
    assert trace.stdout != qdlab.explore(text, args=given, passes="").stdout


def test_the_sign_of_a_nan_is_open():
    text = """func.func @main() -> f32 {
      %zero = arith.constant 0.0 : f32
      %one = arith.constant 1.0 : f32
      %nan = arith.divf %zero, %zero : f32
      %r = math.copysign %one, %nan : f32
      return %r : f32
    }"""
    assert qdlab.explore(text, passes="canonicalize").verdict == "agrees"


def test_a_changed_print_is_a_changed_result(own_opt):
    text = "func.func @main() {\n  %a = arith.constant 41 : i32\n  vector.print %a : i32\n  return\n}\n"
    trace = qdlab.explore(text, passes="bad", mlir_opt=own_opt(bad=("41", "42")))
    assert (trace.verdict, trace.stdout) == ("miscompiled", "42\n")


def test_a_pass_that_makes_a_loop_endless(own_opt):
    forever = "scf.while : () -> () {\n%t = arith.constant true\nscf.condition(%t)\n} do {\nscf.yield\n}\n"
    trace = qdlab.explore(SHIFTED, passes="bad", mlir_opt=own_opt(bad=("    return", f"{forever}    return")))
    assert trace.verdict == "miscompiled" and "still running" in trace.message


def test_invalid_ir_is_the_passs_fault(mlir_opt_22):
    trace = qdlab.explore(SHIFTED, passes="cse,test-pass-create-invalid-ir,cse", mlir_opt=mlir_opt_22)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "test-pass-create-invalid-ir")
    assert "verifier" in trace.message


def test_an_error_that_other_sizes_might_avoid_is_undecided():
    text = """func.func @f(%x: memref<?xf32>) -> f32 {
      %v = affine.load %x[99999] : memref<?xf32>
      return %v : f32
    }"""
    assert "made-up" in qdlab.explore(text, passes="cse").message
    assert qdlab.explore(text, passes="cse", args=[np.ones(100_000, np.float32)]).verdict == "agrees"
    assert qdlab.explore(text, passes="cse", args=[np.ones(9, np.float32)]).verdict == "user-error"


def test_a_function_that_wants_unequal_sizes_gets_them_and_the_verdict_says_so():
    trace = qdlab.explore(SHIFTED.replace("%y[%i]", "%y[%n]"), passes="cse")
    assert trace.verdict == "agrees"
    assert "left out: with x of shape (131,), y of shape (131,)" in trace.message and "line 14" in trace.message


def test_a_pass_that_repacks_the_arguments_is_not_accused():
    text = """func.func @f(%x: memref<4x4xi32, affine_map<(i, j) -> (j, i)>>) -> i32 {
      %v = affine.load %x[0, 1] : memref<4x4xi32, affine_map<(i, j) -> (j, i)>>
      return %v : i32
    }"""
    trace = qdlab.explore(text, passes="normalize-memrefs,lower-affine,convert-to-llvm")
    assert trace.verdict == "undecided" and "after `normalize-memrefs`" in trace.message


def test_what_was_not_executed_never_agrees(programs):
    trace = qdlab.explore(programs / "total.mlir", passes="cse,convert-scf-to-openmp")
    assert trace.verdict == "undecided" and "omp." in trace.message
    foreign = qdlab.explore('func.func @main() -> i32 {\n  %a = "mine.answer"() : () -> i32\n  return %a : i32\n}')
    assert foreign.verdict == "undecided" and "`mine.answer` at line 2" in foreign.message
    assert qdlab.explore("func.func @main() {\n  return\n}").verdict == "undecided"


@pytest.mark.parametrize(("visibility", "verdict"), [("", "miscompiled"), ('"private"', "agrees")])
def test_a_public_global_is_a_result(visibility, verdict):
    text = f"""
        memref.global {visibility} @state : memref<i32> = dense<1>
        func.func @keep(%x: i32) -> i32 {{
          %key = arith.constant 55 : i32
          %state = memref.get_global @state : memref<i32>
          %kept = arith.xori %x, %key : i32
          memref.store %kept, %state[] : memref<i32>
          return %x : i32
        }}
    """
    assert judge_texts("mlir", [("parse", text), ("pass", text.replace("55", "56"))], Options()).verdict == verdict
