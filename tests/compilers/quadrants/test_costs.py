"""Where a kernel's time goes: in the compiler, and in the code that comes out."""

import os
import platform
import re

import pytest
from programs import program

import qdlab
from qdlab.compilers.quadrants import timing
from qdlab.ir.graph_control import control_graph
from qdlab.ir.graphs import Scene
from qdlab.ir.model import Listing
from qdlab.trace import Changes, Step

SCALE = """
    x = qd.field(qd.f32, 4096)
    @qd.kernel
    def scale(a: qd.f32):
        for i in range(4096):
            x[i] = a * i
    scale(2)
"""
PROFILE = """\
    \x1b[32m 39.000 ms compile_kernel     \x1b[0m\x1b[36m [1 x  39.000 ms]
\x1b[0m        \x1b[33m  9.000 ms  0.96%  compile_to_offloads\x1b[0m\x1b[36m [1 x   9.000 ms]
\x1b[0m            \x1b[33m  8.000 ms 39.32%  full_simplify\x1b[0m\x1b[36m [2 x   4.000 ms]
\x1b[0m                \x1b[33m  2.000 ms 25.81%  die\x1b[0m\x1b[36m [4 x 500.000 us]
\x1b[0m                \x1b[33m  6.000 ms 38.39%  cfg_optimization\x1b[0m\x1b[36m [1 x   6.000 ms]
\x1b[0m                    \x1b[33m  1.000 ms  8.40%  die\x1b[0m\x1b[36m [1 x   1.000 ms]
\x1b[0m        \x1b[33m  1.500  m 36.93%  optimize_module\x1b[0m\x1b[36m [1 x   1.500  m]
"""


@pytest.fixture(scope="module")
def trace():
    return qdlab.explore(program(SCALE))


def line_of(trace, text):
    return 1 + next(at for at, line in enumerate(trace.sources[trace.main].split("\n")) if text in line)


def test_a_cpu_kernel_goes_on_to_optimised_llvm_ir_and_assembly(trace):
    *earlier, optimised, assembly = trace.kernel().steps
    assert trace.verdict == "agrees" and earlier[-1].name == "codegen"
    assert (optimised.language, optimised.name, assembly.language) == ("llvm", "optimize_module", "asm")
    assert assembly.parent == optimised.number and optimised.seconds > 0 and assembly.seconds > 0
    assert "alloca" in earlier[-1].text and "fmul" in optimised.text and "mul" in assembly.text
    assert ".cfi" not in assembly.text and not [name for name in os.listdir() if "llvm_ir_optimized" in name]


def test_a_loops_code_has_the_loops_line_and_its_back_edge(trace):
    product = "mul[sp]s" if platform.machine() == "x86_64" else "fmul"
    for step, words in zip(trace.kernel().steps[-2:], ("fmul", product), strict=True):
        lines = {op.where.line for op in step.ops if re.search(words, op.form.kind)}
        assert lines == {line_of(trace, "for i in")}
    edges = control_graph(Scene((), trace.kernel().steps[-1].parts)).edges
    assert any(edge.kind == "back" for edge in edges)


def test_most_steps_have_a_time_and_they_fit_in_the_compilations(trace):
    kernel = trace.kernel()
    front, *passes, _ = kernel.steps
    assert front.seconds > 0 and all(step.seconds is not None for step in passes if step.iteration)
    assert sum(step.seconds is None for step in passes) < len(passes) / 8
    assert 0 < sum(step.seconds or 0 for step in passes) < kernel.compile_seconds


def test_a_passes_time_is_divided_among_its_steps_by_their_size():
    def step(name, size, iteration=None):
        parts = (Listing([None] * size, [""] * size),)
        return Step(0, "simplify", "simplify_I", name, "quadrants", parts, None, Changes(), iteration)

    steps = [step("die", 30, 1), step("cfg_optimization", 30, 1), step("die", 10, 2), step("cfg_optimization", 10, 2)]
    steps += [step("lower_access", 10), step("optimize_module", 0)]
    timing.apportion(steps, timing.read(PROFILE))
    assert [each.seconds for each in steps] == pytest.approx([0.0015, 0.006, 0.0005, 0, None, 90])


def test_a_program_whose_folder_is_gone_or_whose_cache_is_relative_runs(tmp_path):
    start = f"""
    import os
    os.chdir({str(tmp_path)!r})
    qd.init(qd.cpu, offline_cache=True, offline_cache_file_path="cache")
    os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
    """
    trace = qdlab.explore(program(start + SCALE + "    qd.reset()\n"))
    assert trace.verdict == "agrees" and list((tmp_path / "cache").rglob("*.qdc"))


def test_ptx_has_its_time_and_its_tasks_line():
    trace = qdlab.explore(program(SCALE), arch="cuda")
    ptx = next(step for step in trace.kernel().steps if step.language == "ptx")
    assert ptx.seconds > 0 and max(ptx.live) > 2
    assert {op.where.line for op in ptx.ops if op.form.kind == "st"} == {line_of(trace, "for i in")}
