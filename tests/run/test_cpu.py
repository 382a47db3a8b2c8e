import subprocess
import sys

import pytest

from qdlab.run import cpu

MODULE = """
define void @answer(ptr %memory) {
  store i8 42, ptr %memory
  ret void
}
define void @spin(ptr %memory) {
  br label %again
again:
  br label %again
}
define void @crash(ptr %memory) {
  store volatile i8 1, ptr null
  ret void
}
"""


def answer():
    with cpu.borrow() as machine:
        memory = machine.reserve(16)
        machine.load(MODULE, 60)
        machine.call("answer", 60)
        return int(memory[0])


@pytest.mark.parametrize(("function", "limit", "error"), [("spin", 0.2, TimeoutError), ("crash", 60, cpu.MachineError)])
def test_a_machine_that_spins_or_crashes_is_replaced(function, limit, error):
    with cpu.borrow() as machine:
        machine.reserve(16)
        machine.load(MODULE, 60)
        with pytest.raises(error):
            machine.call(function, limit)
    assert answer() == 42


def test_invalid_ir_is_refused_with_llvms_reason():
    with cpu.borrow() as machine, pytest.raises(cpu.MachineError, match="undefined value"):
        machine.load("define i8 @f() {\n  ret i8 %nothing\n}", 60)


def test_it_imports_nothing_else_of_qdlabs():
    code = (
        "import sys, qdlab.run.cpu; print([name for name in sys.modules if name.startswith(('qdlab.', 'quadrants'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['qdlab.run', 'qdlab.run.cpu']\n"
