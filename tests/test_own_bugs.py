"""An exception in qdlab's own code is called a bug in qdlab, and never a limit or the user's fault."""

import textwrap

import pytest
from programs import program

import qdlab
from qdlab.languages.quadrants.lower import arithmetic
from qdlab.run.child import Child

QUADRANTS = program("@qd.kernel\ndef k(a: qd.i32) -> qd.i32:\n    return a * a\nk(3)")
MLIR = "func.func @f(%a: i32) -> i32 {\n  %b = arith.muli %a, %a : i32\n  return %b : i32\n}"
LLVM = "define i32 @f(i32 %a) {\n  %b = mul i32 %a, %a\n  ret i32 %b\n}"


def assert_owned(trace, log):
    assert (trace.verdict, trace.guilty) == ("undecided", None)
    assert "which is a bug in qdlab" in trace.message and "Traceback" not in trace.message
    assert trace.kernels[0].steps
    assert "Traceback" in log.read_text()
    log.write_text("")


def test_in_the_meaning_of_a_statement(own_bugs, monkeypatch):
    monkeypatch.setattr(arithmetic, "binary", lambda *_: {}["slip"])
    assert_owned(qdlab.explore(QUADRANTS), own_bugs)


@pytest.mark.parametrize(("verb", "source"), [("lower", MLIR), ("run", LLVM)], ids=["mlir", "llvm"])
def test_in_a_child_process(verb, source, own_bugs, monkeypatch):
    call = Child.call

    def call_wrongly(self, function, *arguments):
        too_many = [None] * 9 if function.endswith(f".{verb}") else []
        return call(self, function, *arguments, *too_many)

    monkeypatch.setattr(Child, "call", call_wrongly)
    assert_owned(qdlab.explore(textwrap.dedent(source)), own_bugs)
