"""One runtime for the whole module, and kernels that its tests share."""

import numpy as np
import pytest
import quadrants as qd

qd.init(qd.cpu, offline_cache=False)
x = qd.field(qd.i32, 8)
STEP = 1


@qd.kernel
def fill(n: qd.i32):
    for i in x:
        x[i] = i * n + STEP


@qd.kernel
def pick(a: qd.types.ndarray(qd.i32, 1), at: qd.i32) -> qd.i32:
    return a[at]


@qd.kernel
def tile_of() -> qd.i32:
    coord = -17
    width = 5
    return coord // width


@qd.kernel
def nearest(v: qd.f32) -> qd.f32:
    return (v + 12582912.0) - 12582912.0


fill(0)


@pytest.fixture
def row():
    """Part of a larger array, so that a read just past it is harmless."""
    return np.arange(16, dtype=np.int32)[:4]


@pytest.fixture
def strays_afterwards(row):
    yield
    pick(row, 5)


@pytest.mark.parametrize("at", [0, 4, 3])
def test_pick(row, at):
    assert pick(row, at) == at


def test_floor_division():
    tile_of()


def test_fails_by_itself():
    assert tile_of() == -4


def test_rounding():
    nearest(2.7)


def test_goes_on_after_a_replay(monkeypatch):
    monkeypatch.setitem(globals(), "STEP", 5)  # the kernel was compiled with 1, and keeps it
    fill(2)
    fill(3)
    assert x[7] == 22
    assert nearest(2.0) == 2.0


@pytest.mark.qdlab("imprecise")
def test_keeps_its_own_code_after_a_replay():
    assert nearest(2.75) == 2.75


@pytest.mark.qdlab("user-error")
def test_expected(row):
    pick(row, 4)


@pytest.mark.qdlab("user-error")
def test_expected_in_vain(row):
    pick(row, 1)


@pytest.mark.qdlab("miscompiled", guilty="offload")
def test_another_pass_expected():
    tile_of()


@pytest.mark.qdlab("agrees")
def test_expected_of_no_kernel():
    pass


@pytest.mark.qdlab("wrong")
def test_misspelt_marker():
    pass


@pytest.mark.qdlab("unchecked")
def test_unchecked(row):
    pick(row, 4)


@pytest.mark.xfail(strict=True)
def test_known_to_fail(row):
    pick(row, 4)


def test_teardown(strays_afterwards):
    pass


def test_no_kernel():
    pass
