import numpy as np
import pytest

from qdlab.checks.compare import Noise, Rule, visible

STRICT, FAST = Rule(finite_math=False, zero_sign_counts=True), Rule(finite_math=True, zero_sign_counts=True)


def differences(rule, expected, actual, dtype="float32"):
    return rule.differences({"x": np.array(expected, dtype)}, {"x": np.array(actual, dtype)})


@pytest.mark.parametrize(
    ("expected", "actual", "strictly", "with_fast_math"),
    [
        (1.0, 1.00005, False, False),
        (1.0, 1.001, True, True),
        (1e-20, 1.001e-20, True, True),
        (0.0, -0.0, True, False),
        (np.nan, -np.nan, False, False),
        (np.nan, 1.0, True, False),
        (np.inf, 3.4e38, True, False),
        (np.inf, -np.inf, True, False),
        (1.0, np.nan, True, True),
        (1e-40, 0.0, True, False),
    ],
)
def test_the_float_rule(expected, actual, strictly, with_fast_math):
    assert bool(differences(STRICT, expected, actual)) == strictly
    assert bool(differences(FAST, [expected], [actual])) == with_fast_math


def test_integers_are_exact_and_the_first_difference_is_found():
    (found,) = differences(FAST, [[2**62, 5], [2**62, 7]], [[2**62, 5], [2**62 + 1, 8]], "int64")
    assert (found.index, found.mask.sum()) == ((1, 0), 2)


def test_noise_excuses_only_the_elements_that_it_moves_and_only_so_far():
    plain = {"x": np.float32([1, 1, 1])}
    noise = Noise(plain, iter([{"x": np.float32([1.01, 1.01, 1])}]))
    (left,) = noise.unexplained(FAST.differences(plain, {"x": np.float32([1.03, 1.1, 1.01])}))
    assert left.mask.tolist() == [False, True, True]


def test_a_difference_is_visible_against_its_array_and_the_inputs():
    assert not visible(differences(FAST, [100, 0.001], [100, 0.002]), dict)
    assert visible(differences(FAST, [0.001], [0.002]), dict)
    assert not visible(differences(FAST, [0.001], [0.002]), lambda: {"input": np.float32([1e4])})
