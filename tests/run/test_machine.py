import subprocess
import sys
import time

import pytest

from qdlab.errors import CannotRun, OutOfTime
from qdlab.run.cpu import layout, machine
from qdlab.run.cpu.variation import Variation

MODULE = """
define void @answer(ptr %heap) {
  store i8 42, ptr %heap
  ret void
}
define void @spin(ptr %heap) {
  br label %again
again:
  br label %again
}
define void @crash(ptr %heap) {
  store volatile i8 1, ptr null
  ret void
}
"""


def run(entry, seconds=60):
    with machine.borrow(time.monotonic() + 60) as borrowed:
        borrowed.reserve()
        borrowed.load(entry, MODULE)
        borrowed.reset(Variation(), fuel=1)
        borrowed.deadline = time.monotonic() + seconds
        borrowed.run(entry)
        return int(borrowed.block[layout.HEAP])


@pytest.mark.parametrize(("entry", "seconds", "error"), [("spin", 0.2, OutOfTime), ("crash", 60, CannotRun)])
def test_a_machine_that_spins_or_crashes_is_replaced(entry, seconds, error):
    with pytest.raises(error, match=r"ran out|SIGSEGV"):
        run(entry, seconds)
    assert run("answer") == 42


def test_invalid_ir_is_refused_with_llvms_reason():
    with machine.borrow(time.monotonic() + 60) as borrowed, pytest.raises(CannotRun, match="undefined value"):
        borrowed.load("f", "define i8 @f() {\n  ret i8 %nothing\n}")


def test_its_process_imports_only_llvmlite():
    code = "import sys, qdlab.run.cpu.server as s; s.jit(); print({'numpy', 'msgspec', 'quadrants'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
