"""Every step of a kernel, on tiles and on threads, gives what NumPy does; and a fault in any of them shows."""

import re
from pathlib import Path

import pytest

import qdlab

PROGRAMS = Path(__file__).parent / "programs"
KERNELS = re.findall(r"^launch\((\w+)", (PROGRAMS / "meanings.py").read_text(), re.MULTILINE)


def explore(name):
    return qdlab.explore(PROGRAMS / name, arch="cpu", triton="3.9.0")


@pytest.fixture(scope="module")
def meanings():
    trace = explore("meanings.py")
    assert trace.stdout == "done\n", trace.message
    return trace


@pytest.fixture(scope="module")
def mistakes():
    return explore("mistakes.py")


@pytest.mark.parametrize("name", KERNELS)
def test_the_steps_give_numpy_s_results(meanings, name):
    kernel = meanings.kernel(name)
    assert (kernel.verdict, kernel.omissions) == ("agrees", []), kernel.message
    assert [step.name for step in kernel.steps if step.check not in ("same", "not-run")] == []
    assert {"frontend", "nvptx"} <= {step.name for step in kernel.steps if step.executed}


@pytest.mark.parametrize(
    ("name", "step", "pattern", "replacement", "said"),
    [
        ("pipelined", "tritongpu-pipeline", r"num = [1-9]", "num = 9", "before the copy that fills it is waited for"),
        ("pipelined", "triton-combine", r"(dense<)0.0+e\+00", r"\g<1>5.0e-01", r"out\[\d+, \d+\]"),
        ("reductions", "inline", "reverse = true", "reverse = false", r"changed the `tt.scan`"),
        ("pipelined", "convert-triton-gpu-to-llvm", r".*nvvm\.barrier.*\n", "", "race.*shared memory"),
    ],
)
def test_a_fault_that_is_put_in_shows(meanings, name, step, pattern, replacement, said):
    chosen = next(each for each in meanings.kernel(name).steps if each.name == step)
    text, count = re.subn(pattern, replacement, chosen.text)
    assert count
    edited = qdlab.edit(meanings, chosen, text, kernel=name).kernel(name)
    assert edited.verdict == "miscompiled"
    assert re.search(said, edited.message), edited.message


def test_a_tile_s_values_are_those_of_one_program(meanings):
    held = qdlab.values(meanings, 0, kernel="carried", at=[0, 1, 4])
    assert [0, 8, 16, 24] in [each.tolist() for each in held.values()]


@pytest.mark.parametrize(
    ("name", "verdict", "said"),
    [
        ("two_programs", "user-error", r"lane \(3, 0\) of program \(0, 0\) writes element 6 of `out` at line 16, and "),
        ("two_lanes", "user-error", "lane 0 of program 0 writes element 0 of `out` at line 22, and lane 1 of"),
        ("false_runs", "user-error", r"at line 28 \(lane 1 of program 0\) runs of 4 consecutive values"),
        ("loose_runs", "agrees", r"\(lane 48 of program 0\) runs of 64 consecutive values"),
        ("false_assumption", "user-error", r"assumes at line 39 \(program 0\) what is false"),
        ("hash_wraps", "agrees", "same results.$"),
        ("masked_lanes_divide", "agrees", "same results.$"),
        ("divides_by_zero", "user-error", r"divides by zero at line 58 \(lane 3 of program 0\)"),
        ("between_columns", "agrees", r"writes `out.storage\(\)` outside the tensors"),
        ("no_barrier", "undecided", "tl.debug_barrier"),
        ("special_functions", "agrees", "same results.$"),
        ("overflows_on_the_way", "agrees", "same results"),
        ("reversed_bounds", "agrees", "a minimum that is above the maximum"),
        ("appends", "agrees", "an order that Triton leaves open"),
    ],
)
def test_a_mistake_is_named_in_triton_s_terms(mistakes, name, verdict, said):
    kernel = mistakes.kernel(name)
    everything = " ".join([kernel.message, *(each.message for each in kernel.findings)])
    assert kernel.verdict == verdict, everything
    assert re.search(said, everything), everything
