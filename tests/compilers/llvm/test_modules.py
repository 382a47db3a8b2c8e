"""Host modules: passes, arguments, undefined programs and bad input."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import qdlab
from qdlab.compilers.llvm import passes
from qdlab.errors import QdlabError

PROGRAMS = Path(__file__).parent / "programs"


def function(body, head="i32 @f(i32 %x)", before=""):
    return f"define {head} {{\n{body}\n}}\n{before}"


@pytest.fixture
def clang():
    program = shutil.which("clang") or pytest.skip("needs clang")
    return lambda *words: subprocess.run([program, *words], check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("flags", [["-O0", "-Xclang", "-disable-O0-optnone"], ["-O2"]], ids=["O0", "O2"])
def test_clang_output_prints_what_its_executable_does(clang, flags, tmp_path):
    clang(PROGRAMS / "mixed.c", "-o", tmp_path / "mixed")
    expected = subprocess.run([tmp_path / "mixed"], check=True, capture_output=True, text=True).stdout
    trace = qdlab.explore(clang("-S", "-emit-llvm", "-g", *flags, PROGRAMS / "mixed.c", "-o", "-"))
    assert (trace.verdict, trace.stdout) == ("agrees", expected + "0\n")
    assert sum(step.executed for step in trace.kernel().steps) > 2
    assert str(PROGRAMS) not in trace.sources[trace.main] + trace.kernel().steps[0].text


def test_arrays_go_in_and_come_back(clang):
    text = clang("-S", "-emit-llvm", "-O2", PROGRAMS / "mixed.c", "-o", "-")
    x, y = np.arange(37, dtype=np.float32), np.ones(37, np.float32)
    assert qdlab.explore(text, entry="saxpy", args=[37, 2.0, x, y], passes="default<O3>").verdict == "agrees"
    np.testing.assert_array_equal(y, 2 * x + 1)
    assert qdlab.explore(text, entry="saxpy", passes="instcombine").verdict == "agrees"
    assert "element 37" in qdlab.explore(text, entry="saxpy", args=[39, 2.0, x, y], passes="").message
    with pytest.raises(QdlabError, match="float64"):
        qdlab.explore(text, entry="saxpy", args=[37, 2.0, x.astype(float), y], passes="")


def test_every_listed_pass_runs():
    trace = qdlab.explore(function("%y = mul i32 %x, 6\nret i32 %y"), args=[7], passes=",".join(passes.METHODS))
    assert (trace.verdict, trace.stdout, len(trace.kernel().steps)) == ("agrees", "42\n", len(passes.METHODS) + 1)


def test_a_planted_fault_is_blamed_on_its_pass(tamper):
    def faulty(request, answer):
        return (answer[0].replace("sdiv", "udiv"), "") if (request[0], request[-1]) == ("apply", "sccp") else answer

    tamper(faulty)
    trace = qdlab.explore(function("%y = sdiv i32 %x, 3\nret i32 %y"))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "sccp")


@pytest.mark.parametrize(
    ("body", "x", "words"),
    [
        ("%y = add nsw i32 %x, 1\n%c = icmp sgt i32 %y, %x\n%r = zext i1 %c to i32\nret i32 %r", 2**31 - 1, "line 2"),
        ("%y = sdiv i32 7, %x\nret i32 %y", 0, "divides by zero at line 2"),
        ("%y = shl i32 1, %x\nret i32 %y", 40, "shifts by 32 bits or more at line 2"),
        ("%p = alloca i32\n%y = load i32, ptr %p\nret i32 %y", 0, "at line 3 that was never written"),
        ("%p = inttoptr i32 %x to ptr\nstore i32 1, ptr %p\nret i32 0", 123456, "wild pointer at line 3"),
        ("%p = alloca i32\n%q = getelementptr i32, ptr %p, i32 %x\nstore i32 1, ptr %q\nret i32 0", 9999, "line 4"),
        ("%y = fptosi float 1.0e10 to i32\nret i32 %y", 0, "cannot hold"),
        ("unreachable", 0, "`unreachable` at line 2"),
    ],
)
def test_an_undefined_program_is_no_fault_of_a_pass(body, x, words):
    trace = qdlab.explore(function(body), args=[x], passes="sroa,instcombine")
    assert (trace.verdict, trace.guilty) == ("user-error", None)
    assert words in trace.message


def test_an_unused_overflow_is_harmless():
    assert qdlab.explore(function("%y = mul nsw i32 %x, %x\nret i32 %x"), args=[1 << 20]).verdict == "agrees"


def test_a_broken_promise_is_no_fault_of_a_pass():
    body = "store i32 1, ptr %a\nstore i32 2, ptr %b\n%y = load i32, ptr %a\nret i32 %y"
    both = np.zeros(1, np.int32)
    trace = qdlab.explore(function(body, "i32 @f(ptr noalias %a, ptr noalias %b)"), args=[both, both])
    assert (trace.verdict, trace.guilty) == ("undecided", None)
    assert "noalias" in trace.message


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        (function("%y = add i32 %x, %z\nret i32 %y"), "rejected", "undefined value '%z' (line 2)"),
        (function("%y = add i32 %z, 1\n%z = add i32 %x, 1\nret i32 %y"), "rejected", "dominate all uses (line 2)"),
        (function("%y = call i32 @llvm.amdgcn.workitem.id.x()\nret i32 %y"), "undecided", "id.x` at line 2"),
        (function("br label %l\nl:\nbr label %l"), "undecided", "still running at line 4"),
        (function("%y = call i32 @f(i32 %x)\nret i32 %y"), "undecided", "recurses"),
        (
            function("%p = inttoptr i32 %x to ptr\n%y = call i32 %p()\nret i32 %y"),
            "user-error",
            "at line 3 that is no function",
        ),
        (function("ret void", "void @f(i32 %x)"), "undecided", "nothing to compare"),
    ],
)
def test_bad_input(text, verdict, words):
    trace = qdlab.explore(text, args=[8], passes="instcombine")
    assert trace.verdict == verdict
    assert words in trace.message


def test_an_abort_in_llvm_costs_only_the_ptx():
    body = "%y = call i32 @llvm.amdgcn.workitem.id.x()\nstore i32 %y, ptr %out\nret void"
    trace = qdlab.explore(function(body, "ptx_kernel void @k(ptr %out)"), passes="")
    assert trace.verdict == "undecided"
    assert any("no PTX" in note for note in trace.notes)


def test_an_unknown_pass_is_a_wrong_call(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(QdlabError, match="nearest is `sroa`"):
        qdlab.explore(function("ret i32 %x"), passes="mem2reg")
