"""Made-up arguments: those that look for trouble, their shrinking, and what is said of those that are left out."""

import re

import pytest

import qdlab
from qdlab.checks import verdict
from qdlab.options import Options


def function(body, parameters="i32 %x", result="i32"):
    return f"define {result} @f({parameters}) {{\n{body}\n}}\n"


def judged(before, after):
    return verdict.judge_texts("llvm", [("parse", before), ("planted", after)], Options())


def arguments(kernel):
    assert kernel.verdict == "miscompiled", kernel.message
    return kernel.message.partition("The made-up arguments were ")[2].removesuffix(".")


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("icmp sgt i64 %x, 70000", "icmp sge i64 %x, 70000", "70000"),
        ("icmp eq i64 %x, 4294967301", "icmp eq i64 %x, 4294967302", "4294967301"),
        ("icmp eq i64 %x, 9", "icmp eq i32 %low, 9", "4294967305"),
    ],
    ids=["constant", "large constant", "truncation"],
)
def test_the_constants_of_both_steps(before, after, found):
    texts = (
        function(f"%low = trunc i64 %x to i32\n%r = {each}\nret i1 %r", "i64 %x", "i1") for each in (before, after)
    )
    assert arguments(judged(*texts)) == f"x = {found}"


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ("fadd float %x, 0.0", "fadd float %x, -0.0", r"-0\.0"),
        ("fsub float %x, %x", "fadd float 0.0, 0.0", "inf|nan"),
    ],
    ids=["signed zero", "infinity"],
)
def test_the_edges_of_floats(before, after, found):
    texts = (function(f"%r = {each}\nret float %r", "float %x", "float") for each in (before, after))
    assert re.fullmatch(f"x = ({found})", arguments(judged(*texts)))


def test_coverage_leads_through_nested_conditions():
    def guarded(value):
        tests = [("a", 1234), ("b", 777), ("c", 4099)]
        blocks = [f"%is{n} = icmp eq i32 %{n}, {k}\nbr i1 %is{n}, label %in{n}, label %no\nin{n}:" for n, k in tests]
        return function("\n".join([*blocks, f"ret i32 {value}", "no:", "ret i32 0"]), "i32 %a, i32 %b, i32 %c")

    assert arguments(judged(guarded(1), guarded(2))) == "a = 1234, b = 777, c = 4099"


def test_the_input_that_fails_is_shrunk_and_kept():
    trace = qdlab.explore(
        """func.func @up(%x: memref<?xf32>) {
          %c0 = arith.constant 0 : index
          %n = memref.dim %x, %c0 : memref<?xf32>
          affine.for %i = 0 to %n {
            %v = affine.load %x[%i] : memref<?xf32>
            %r = math.ceil %v : f32
            affine.store %r, %x[%i] : memref<?xf32>
          }
          return
        }""",
        passes="math-expand-ops",
    )
    kernel = trace.kernel()
    (given,) = next(each for each in kernel.launches if each.number == kernel.mismatch.launch).values
    assert (given.before.numpy() != 0).sum() <= 1 and given.before.shape[0] <= 16
    assert re.fullmatch(r"x = \[[-.\d ]+\]", arguments(kernel))


DIVIDE = function("%odd = and i32 %y, -2\n%r = sdiv i32 %x, %odd\nret i32 %r", "i32 %x, i32 %y")


def test_a_set_that_is_left_out_makes_the_verdict_partial():
    trace = qdlab.explore(DIVIDE)
    assert (trace.verdict, trace.complete, trace.kernel().omissions[0].kind) == ("agrees", False, "inputs")
    assert qdlab.explore(DIVIDE, strict=True).verdict == "undecided"
    assert qdlab.explore(DIVIDE, args=[7, 2], strict=True).complete


def test_sets_that_reach_little_of_the_code_decide_nothing():
    body = """%t = alloca i32
    %any = icmp sgt i32 %x, 0
    br i1 %any, label %work, label %done
    work:
    %p = getelementptr i32, ptr %t, i32 %x
    %v = load i32, ptr %p
    %a = mul i32 %v, %v
    %b = add i32 %a, %x
    ret i32 %b
    done:
    ret i32 0"""
    trace = qdlab.explore(function(body))
    assert trace.verdict == "undecided" and "reach most of its code" in trace.message
    assert "reads out of bounds at line 7" in trace.message


def test_passes_skip_optnone():
    skipped = "define i32 @g(i32 %x) #0 {\n%r = add i32 %x, 0\nret i32 %r\n}\nattributes #0 = { noinline optnone }\n"
    trace = qdlab.explore(skipped)
    assert trace.verdict == "undecided" and "skip `@g`, for `optnone`" in trace.message
    sums = "".join(f"%v{at + 1} = xor i32 %v{at}, {at}\n" for at in range(9))
    trace = qdlab.explore(skipped + function(f"%v0 = call i32 @g(i32 %x)\n{sums}ret i32 %v9"), entry="f")
    assert trace.verdict == "agrees" and [each.kind for each in trace.kernel().omissions] == ["steps"]


def test_a_pass_that_gives_a_dialect_its_meaning_is_not_checked():
    module = """func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
      %a = tosa.abs %x : (tensor<3xf32>) -> tensor<3xf32>
      %b = tosa.abs %a : (tensor<3xf32>) -> tensor<3xf32>
      return %b : tensor<3xf32>
    }"""
    assert qdlab.explore(module, passes="canonicalize").verdict == "agrees"
    trace = qdlab.explore(module, passes="func.func(tosa-to-linalg)")
    assert trace.verdict == "undecided" and "by way of `tosa-to-linalg`" in trace.message


def test_the_extremes_of_index_and_the_operation_that_was_lowered():
    module = "func.func @f(%x: index, %y: index) -> index {\n%r = index.ceildivs %x, %y\nreturn %r : index\n}"
    message = qdlab.explore(module, passes="convert-to-llvm").message
    assert "lowered the `index.ceildivs` at line 2" in message and f"x = {-(2**63)}, y = 2" in message


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_the_default_pipeline_keeps_these_exact(name):
    trace = qdlab.explore(f"func.func @f(%x: f32) -> f32 {{\n%r = math.{name} %x : f32\nreturn %r : f32\n}}")
    assert trace.verdict == "agrees", trace.message
