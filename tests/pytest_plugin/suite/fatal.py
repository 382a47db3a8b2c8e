"""Tests that take their process with them."""

import numpy as np
import pytest
import quadrants as qd


@pytest.fixture(autouse=True)
def runtime():
    qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def poke(a: qd.types.ndarray(qd.i64, 1), at: qd.i32):
    a[at] = 1


@qd.kernel
def spin(a: qd.types.ndarray(qd.i64, 1), n: qd.i32):
    while a[0] != 7:
        a[0] = a[0] * 2 + n


def test_crash():
    poke(np.zeros(4, np.int64), 2**31 - 1)


def test_hang():
    spin(np.zeros(4, np.int64), 2)


def test_afterwards():
    poke(np.zeros(4, np.int64), 1)
