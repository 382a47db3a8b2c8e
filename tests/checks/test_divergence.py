"""Where the values part: a planted fault's divergence is the planted operation."""

import random
from pathlib import Path

import known
import numpy as np
import pytest
import random_kernels
import random_modules
from planting import become, drop, judge_planted, last_of, swap
from programs import explore, program

import qdlab
from qdlab.checks import divergence
from qdlab.checks.verdict import judge_texts
from qdlab.options import Options
from qdlab.run.cpu.journal import layout


def signed(word):
    return str(np.uint32(word).view(np.int32))


@pytest.mark.parametrize("language", ["mlir", "llvm"])
@pytest.mark.parametrize("seed", range(10))
def test_in_random_modules(seed, language):
    draw = random.Random(seed)
    data = [draw.getrandbits(32) for _ in range(random_modules.LENGTH)]
    good = bad = random_modules.loop(draw)
    while bad.results(data) is None or bad.results(data)[1] == good.results(data)[1]:
        at = draw.randrange(len(good.operations))
        bad = good.with_operation(at, (draw.choice(["add", "sub", "mul", "xor"]), *good.operations[at][1:]))
    texts = [("parse", getattr(good, language)()), ("planted", getattr(bad, language)())]
    arguments = [np.zeros(len(data), np.int32), np.array(data, np.uint32).view(np.int32)]
    found = judge_texts(language, texts, Options(args=arguments)).divergence

    pairs = list(zip(good.results(data)[1], bad.results(data)[1], strict=True))
    first = next(turn for turn, (before, after) in enumerate(pairs) if before != after)
    source = texts[0][1].split("\n")
    assert (found.kind, found.element, found.effect.iteration) == ("store", f"out[{first}]", (first,))
    assert (found.effect.before, found.effect.after) == tuple(map(signed, pairs[first]))
    assert "store" in source[found.effect.where.line - 1]
    assert f"%v{at} = " in source[found.cause.where.line - 1]
    assert found.cause.iteration <= (first,)


@pytest.mark.parametrize("seed", range(4))
def test_in_random_kernels(seed):
    source = random_kernels.program_body([seed])
    line = program(source).splitlines().index("        ints[i] = a - b + v[0] * 3 + v[1] * 5 + v[2]") + 1
    choose, change = (last_of("global store", line), drop) if seed % 2 else (last_of("sub", line), swap)
    kernel, planted = judge_planted(source, choose, change, seed=seed, init="fast_math=False")
    found, before = kernel.divergence, kernel.steps[planted - 1]
    assert (found.step, found.effect.where.line, found.effect.iteration) == (planted, line, kernel.mismatch.index)
    assert (found.effect.before, found.effect.after) == (kernel.mismatch.expected, kernel.mismatch.actual)
    if change is drop:
        assert (found.effect.ops, found.cause) == ((choose(before).id, None), None)
    else:
        assert found.cause.ops == (choose(before).id,) * 2
        assert int(found.cause.before) == -int(found.cause.after)


CARRIED = """
    @qd.kernel
    def k(x: qd.types.ndarray(qd.i32, 1), scratch: qd.types.ndarray(qd.i32, 1), out: qd.types.ndarray(qd.i32, 1)):
        for i in range(10, 700):
            total = 0
            for j in range(4):
                total = total * 2 + qd.max(x[i], j)
            scratch[i] = total
        for i in range(10, 700):
            out[i] = scratch[i] * 3
            scratch[i] = 0
    x = np.full(700, 2, np.int32)
    x[:650] = 0
    k(x, np.zeros(700, np.int32), np.zeros(700, np.int32))
"""


@pytest.mark.parametrize("seed", [0, 5])
def test_the_first_store_is_not_the_one_to_the_wrong_result_and_its_cause_lies_turns_back(seed):
    kernel, _ = judge_planted(CARRIED, last_of("max"), become("bit_or"), seed=seed)
    found = kernel.divergence
    assert (kernel.mismatch.name, found.element, found.effect.iteration) == ("out", "scratch[650]", (650,))
    assert (found.cause.iteration, found.cause.before, found.cause.after) == ((650, 1), "2", "3")
    assert [each.step for each in found.effect.snapshots] == [found.step - 1, found.step]
    assert [turn.indices for turn in found.effect.snapshots[1].turns][:2] == [(650,), (1,)]
    assert (
        "The values part in iteration 650, where the store at line 10 writes 31 before and 35 after, "
        "since the `max` at line 9 has 2 before and 3 after in iteration (650, 1)."
    ) in kernel.message


def looping(body, turns=8, head=""):
    return f"""{head}func.func @k(%out: memref<8xi32>) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant {turns} : index
  %five = arith.constant 5 : i32
  scf.for %i = %c0 to %n step %c1 {{
    %v = arith.index_cast %i : index to i32
{body}
  }}
  return
}}
"""


def parted(before, after):
    kernel = judge_texts("mlir", [("parse", before), ("planted", after)], Options(args=[np.zeros(8, np.int32)]))
    assert kernel.verdict == "miscompiled", kernel.message
    return kernel.divergence


SUM = """    %old = memref.load %out[%c0] : memref<8xi32>
    %new = arith.addi %old, %v : i32
    memref.store %new, %out[%c0] : memref<8xi32>"""
GUARDED = f"""    %go = arith.cmpi sge, %v, %v : i32
    scf.if %go {{
{SUM}
    }}"""


def test_a_turn_that_is_lost_is_the_divergence_and_the_branch_that_skips_it_is_the_cause():
    last = parted(looping(SUM), looping(SUM, turns=7))
    assert (last.effect.iteration, last.effect.ops[1], last.effect.before, last.effect.after) == (
        (7,),
        None,
        "28",
        "21",
    )
    assert (last.cause.before, last.cause.after) == ("8", "7")
    middle = parted(looping(GUARDED), looping(GUARDED.replace("sge, %v, %v", "ne, %v, %five")))
    assert (middle.effect.iteration, middle.effect.before, middle.effect.after) == ((5,), "15", "10")
    assert (middle.cause.where.line, middle.cause.before, middle.cause.after) == (8, "True", "False")
    assert middle.effect.ops[0] in middle.effect.snapshots[1].idle


def test_a_store_to_the_wrong_place():
    store = "    %j = arith.minui %i, %n : index\n    memref.store %five, %out[%j] : memref<8xi32>"
    found = parted(looping(store), looping(store.replace("%i, %n", "%i, %c1")))
    assert (found.element, found.effect.iteration, found.cause.where.line) == ("out[2]", (2,), 8)


def test_a_print_and_one_in_a_function():
    head = "func.func private @show(%x: i32) {\n  %y = arith.maxsi %x, %x : i32\n  vector.print %y : i32\n  return\n}\n"
    before = looping("    func.call @show(%v) : (i32) -> ()", head=head)
    found = parted(before, before.replace("maxsi", "muli"))
    assert (found.kind, found.effect.where.line, found.effect.iteration) == ("print", 3, (2,))
    assert (found.effect.before, found.effect.after, found.cause.where.line) == ("2", "4", 2)


def test_a_thread():
    before = """func.func @k(%out: memref<8xi32>) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %limit = arith.constant 9 : i32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1) {
    %i = gpu.global_id x
    %v = arith.index_cast %i : index to i32
    %w = arith.minsi %v, %limit : i32
    gpu.barrier
    memref.store %w, %out[%i] : memref<8xi32>
    gpu.terminator
  }
  return
}
"""
    texts = [("parse", before), ("planted", before.replace("constant 9", "constant 5"))]
    kernel = judge_texts("mlir", texts, Options(args=[np.zeros(8, np.int32)]))
    assert "The values part in thread 6, where the store at line 12 writes 6 before and 5 after" in kernel.message


def test_where_there_are_too_many_writes_those_to_the_wrong_result_do():
    rounds = layout.MOST_WRITES // 8 + 1
    noise = f"""    %spare = memref.alloca() : memref<i32>
    affine.for %k = 0 to {rounds} {{
      memref.store %v, %spare[] : memref<i32>
    }}
{SUM}"""
    assert parted(looping(noise), looping(noise.replace("addi", "ori"))).effect.iteration == (3,)


def test_a_verdict_stands_where_the_values_cannot_be_followed(monkeypatch):
    monkeypatch.setattr(divergence, "_PATIENCE", 10)
    assert parted(looping(SUM), looping(SUM, turns=7)) is None


@pytest.mark.parametrize(
    ("statement", "iteration"), [("x[i] = x[i + j]", (6, 2)), ("x[i] = 1 << (i * 5 + j)", (6, 2)), ("x[0] = i", (3, 0))]
)
def test_for_a_user_error_it_is_the_iteration_that_fails(statement, iteration):
    trace = explore(f"""
        @qd.kernel
        def k(x: qd.types.ndarray(qd.i32, 1)):
            {"qd.loop_config(serialize=True)" if "x[0]" not in statement else "pass"}
            for i in range(2, 7):
                for j in range(3):
                    {statement}
        k(np.zeros(8, np.int32))
        """)
    found = trace.worst.divergence
    assert (trace.verdict, found.kind, found.effect.iteration) == ("user-error", "fault", iteration), trace.message
    assert (found.effect.where.line, [each.step for each in found.effect.snapshots]) == (9, [found.step])
    assert found.effect.snapshots[0].fault


def test_an_undefined_value_that_a_thread_gets_after_it_has_waited():
    kernel = Path(__file__).parents[1] / "conformance" / "kernels" / "shuffle_from_absent_lane" / "kernel.mlir"
    trace = qdlab.explore(kernel, args=[np.zeros(64, np.int32), np.arange(64, dtype=np.int32)], passes="cse")
    assert "(thread 0 of block 0)" in trace.message
    assert trace.worst.divergence.effect.iteration == (0,)


@pytest.mark.parametrize(
    ("name", "effect", "cause"),
    [
        ("pivot_row_update", ("store", (1,), 10, "11", "21"), (7, "10", "20")),
        ("partial_row_negate", ("store", (4,), 9, "17", "-17"), None),
        ("while_twin_forward", ("return", (), 21, "105", "-500"), (18, "7", "-100")),
    ],
)
def test_in_real_miscompilations_of_memory_that_is_no_result(name, effect, cause):
    passes = next(case["passes"] for case in known.listed("mlir") if case["name"] == name)
    found = qdlab.explore(known.CASES / "mlir" / f"{name}.mlir", passes=passes).worst.divergence
    own, behind = found.effect, found.cause
    assert (found.kind, own.iteration, own.where.line, own.before, own.after) == effect
    assert (behind and (behind.where.line, behind.before, behind.after)) == cause


def test_a_kernel_that_agrees_keeps_no_journal(monkeypatch):
    monkeypatch.setattr(divergence, "StepFollower", None)
    trace = qdlab.explore(looping(SUM), passes="canonicalize")
    assert (trace.verdict, trace.worst.divergence) == ("agrees", None)
