"""The hunt for a live bug of Triton's. The cases that need torch are in `tests/with_torch`."""

from triton_programs import GUILTY, PEAKS, program

import qdlab


def test_reduce_keeps_the_pass_and_prints_the_wrong_value():
    found = qdlab.reduce(program(PEAKS + "unused = np.ones(3)\nprint(unused)\n"), triton="3.9.0", arch="cpu")
    assert found.trace.guilty.name == GUILTY
    assert "unused" not in found.source
    assert "-inf (should be" in found.trace.stdout
