"""A module that would pass the memory limit is refused at once, checked or not."""

import pytest

import qdlab

HUGE = "100000x100000xf32"
TOO_LARGE = {
    "argument": f"func.func @k(%x: memref<{HUGE}>) {{\n  return\n}}\n",
    "splat": f"""func.func @k(%i: index) -> f32 {{
  %all = arith.constant dense<1.0> : tensor<{HUGE}>
  %one = tensor.extract %all[%i, %i] : tensor<{HUGE}>
  return %one : f32
}}
""",
    "global": f"""memref.global "private" @all : memref<{HUGE}> = dense<1.0>
func.func @k(%i: index) -> f32 {{
  %all = memref.get_global @all : memref<{HUGE}>
  %one = memref.load %all[%i, %i] : memref<{HUGE}>
  return %one : f32
}}
""",
    "llvm global": """@all = global [10000000000 x float] zeroinitializer
define float @k() {
  %one = load float, ptr @all
  ret float %one
}
""",
}


@pytest.mark.parametrize("no_check", [False, True])
@pytest.mark.parametrize("name", TOO_LARGE)
def test_it_names_the_limit(name, no_check):
    trace = qdlab.explore(TOO_LARGE[name], no_check=no_check)
    assert trace.verdict == "undecided"
    assert "is refused" in trace.message and "GiB" in trace.message


def test_an_unchecked_run_that_stops_says_why():
    text = """define float @k() {
  %all = alloca [10000000000 x float]
  store volatile float 1.0, ptr %all
  ret float 0.0
}
"""
    assert qdlab.explore(text).verdict == "undecided"
    (note,) = qdlab.explore(text, no_check=True).notes
    assert note.startswith("`k` was not run: it needs more than 2 GiB of memory")
    (note,) = qdlab.explore(
        "define i32 @k(i32 %a) {\n  %r = sdiv i32 1, %a\n  ret i32 %r\n}", args=[0], passes="", no_check=True
    ).notes
    assert note == "The run of `k` stopped: it divides by zero at line 2."
