"""What clang, rustc and Numba emit, under LLVM's real pipelines."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from programs import need_program

import qdlab
from qdlab.checks.verdict import judge_texts
from qdlab.errors import QdlabError
from qdlab.languages.llvm import harness
from qdlab.languages.llvm.module import Module
from qdlab.options import Options

PROGRAMS = Path(__file__).parent / "programs"
UNOPTIMISED = ("-O2", "-Xclang", "-disable-llvm-passes")


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def clang(name, *flags):
    program = "clang++-22" if name.endswith(".cpp") else "clang-22"
    need_program(program)
    return output(program, PROGRAMS / name, *flags)


def emitted(name, *flags):
    return clang(name, "-S", "-emit-llvm", "-o-", *flags)


@pytest.mark.parametrize(
    ("name", "flags", "shown"),
    [
        ("strings.c", (), ["@strlen", "@strncpy"]),
        (
            "loops.c",
            ("-march=skylake-avx512",),
            ["masked.store", "masked.gather", "vector.reduce", "scmp", "fshl"],
        ),
        ("shapes.cpp", (), ["@_Znwm", "@_ZdaPv", "@__cxa_throw", "landingpad"]),
    ],
)
def test_both_ends_of_a_pipeline_print_what_the_executable_does(name, flags, shown, tmp_path):
    clang(name, "-o", tmp_path / "program")
    first, last = emitted(name, *UNOPTIMISED, *flags), emitted(name, "-O3", *flags)
    assert [word for word in shown if word not in last] == []
    assert judge_texts("llvm", [("parse", first), ("O3", last)], Options()).verdict == "agrees"
    assert qdlab.explore(last, passes="", no_check=True).stdout == output(tmp_path / "program") + "0\n"


def test_an_entry_goes_by_its_name_in_the_source():
    text = emitted("shapes.cpp", "-O1")
    module = Module(text)
    assert harness.entries(module, "total") == harness.entries(module, "shapes::total(int)") == ["@_ZN6shapes5totalEi"]
    assert harness.entries(module, "twice(double)") == ["@_ZN6shapes5twiceEd"]
    with pytest.raises(QdlabError, match=r"choose one of shapes::twice\(int\); shapes::twice\(double\)"):
        harness.entries(module, "twice")
    with pytest.raises(QdlabError, match=r"it has main, .*shapes::total"):
        harness.entries(module, "otal")
    thrown = qdlab.explore(text, entry="total", args=[41], passes="")
    assert thrown.verdict == "undecided"
    assert "`@__cxa_throw`" in thrown.message


def test_rusts_names():
    names = [
        "_ZN4sums7squares17h2e89d0f27096aab6E",
        "_ZN46_$LT$sums..Total$u20$as$u20$core..ops..Add$GT$3add17h753be6c5ca5d08d3E",
        "_RNvNtCsgEmfK2I1SDS_4sums5inner6prefix",
    ]
    module = Module("".join(f'define void @"{name}"() {{\n  ret void\n}}\n' for name in names))
    for wanted, name in zip(("sums::squares", "<sums::Total as core::ops::Add>::add", "prefix"), names, strict=True):
        assert harness.entries(module, wanted) == [f'@"{name}"']


def test_numbas_function_is_called_as_python_calls_it():
    text = (PROGRAMS / "numba_like.ll").read_text()
    trace = qdlab.explore(text, entry="ramp", args=[np.array([1.0, 2.0, 4.0]), 1.5], passes="default<O2>")
    assert (trace.verdict, trace.stdout) == ("agrees", "[1.5 3.0 6.0]\n")
    assert "raises an exception" in qdlab.explore(text, args=[np.zeros(0), 1.5], passes="").message
    wrong = judge_texts("llvm", [("parse", text), ("pass", text.replace("fmul", "fadd"))], Options())
    assert wrong.verdict == "miscompiled"


def test_what_goes_to_a_stream_is_compared():
    first, last = emitted("streams.cpp", *UNOPTIMISED), emitted("streams.cpp", "-O2")
    assert "llvm.load.relative" in last
    kernel = judge_texts("llvm", [("parse", first), ("O2", last)], Options())
    assert kernel.verdict == "agrees", kernel.message
    for right, wrong in (("1234", "1235"), ('c"two', 'c"too')):
        kernel = judge_texts("llvm", [("parse", last), ("pass", last.replace(right, wrong))], Options())
        assert kernel.verdict == "miscompiled", kernel.message
