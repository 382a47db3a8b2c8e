"""An exception in qdlab's own code is called a bug in qdlab, and never a limit or the user's fault."""

import textwrap

import pytest
from programs import program

import qdlab
from qdlab.compilers.llvm import engine as llvm
from qdlab.compilers.mlir import engine as mlir
from qdlab.compilers.quadrants.execute import arithmetic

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


@pytest.mark.parametrize(("engine", "source"), [(mlir.Engine, MLIR), (llvm.Engine, LLVM)], ids=["mlir", "llvm"])
def test_in_a_child_process(engine, source, own_bugs, monkeypatch):
    ask = engine.ask

    def ask_wrongly(self, *request):
        too_many = [None] * 9 if request[0] == "run" or request[:2] == ("upstream", "lower") else []
        return ask(self, *request, *too_many)

    monkeypatch.setattr(engine, "ask", ask_wrongly)
    assert_owned(qdlab.explore(textwrap.dedent(source)), own_bugs)
