"""A runtime for each test."""

import subprocess
import sys
import unittest

import pytest
import quadrants as qd

import qdlab
from qdlab.run.cuda import device

PROGRAM = """
import quadrants as qd
qd.init(qd.cpu)
@qd.kernel
def one() -> qd.i32:
    return 1
one()
"""


@pytest.fixture(autouse=True)
def runtime():
    qd.init(qd.cpu, offline_cache=False)
    yield
    qd.reset()


@qd.kernel
def greet(n: qd.i32):
    print("hello", n)


@qd.kernel
def share(n: qd.i32) -> qd.i32:
    return 12 << n


def test_output_is_the_tests_own(capfd):
    greet(3)
    qd.sync()
    assert capfd.readouterr() == ("hello 3\n", "")


def test_starts_again():
    share(1)
    qd.init(qd.cpu, offline_cache=False)
    share(2)


def test_explores():
    assert qdlab.explore(PROGRAM).verdict == "agrees"


def test_another_process(tmp_path):
    (tmp_path / "one.py").write_text(PROGRAM)
    subprocess.run([sys.executable, tmp_path / "one.py"], check=True)


def test_expects_a_refusal():
    @qd.kernel
    def wrong():
        return nothing  # noqa: F821

    with pytest.raises(qd.QuadrantsCompilationError):
        wrong()


def test_asks_for_cuda():
    qd.init(qd.cuda)
    assert share(2) == 48
    assert qd._lib.core.with_cuda() == bool(device.here())


class Cases(unittest.TestCase):
    def test_in_unittest(self):
        a = qd.field(qd.i32, 4)

        @qd.kernel
        def last():
            for i in range(64):
                a[0] = a[0] * 3 + i

        last()
