"""The forms that `ptxas` does not fold, against exact arithmetic."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import ptx_forms
import pytest
from ptx_forms import FLOATS, FORMS, MODES, numbers

TYPES = FLOATS | {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
WHOLE = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
EXACT = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: Fraction(
        2 * math.isqrt(int(a * 4**1200)) + (math.isqrt(int(a * 4**1200)) ** 2 < a * 4**1200), 2**1201
    ),
    "cvt": operator.pos,
}


def rounded(exact, kind, mode, saturates=False):
    info = ml_dtypes.finfo(TYPES[kind])
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result, largest = WHOLE[mode](exact / unit) * unit, float(info.max)
    if abs(result) <= largest:
        return float(result)
    stays_finite = saturates or mode == "rz" or mode == ("rm" if exact > 0 else "rp")
    return (largest if stays_finite else math.inf) * (1 if exact > 0 else -1)


def signed(bits, kind):
    width = int(kind[1:])
    bits %= 1 << width
    return bits - (1 << width) if kind[0] == "s" and bits >> (width - 1) else bits


def clamped(value, kind):
    least = -(1 << (int(kind[1:]) - 1)) if kind[0] == "s" else 0
    return min(max(value, least), least + (1 << int(kind[1:])) - 1)


def flushed(value, kind, parts):
    is_denormal = "ftz" in parts and kind in ("f16", "f32") and abs(value) < np.finfo(FLOATS[kind]).tiny
    return 0.0 if is_denormal else value


def expected(form, row):
    """For finite operands, each element of the result. The sign of a zero is left to the other test."""
    parts, kind = form.spelled.split("."), form.result.removesuffix("x2")
    mode = next(each for each in parts if each[:2] in MODES)
    columns = [numbers(of, bits) for of, bits in zip(form.sources, row, strict=True)]
    if columns[0] is None:
        columns = [[signed(row[0], form.sources[0])]]
    elif parts[0] == "cvt" and len(columns) == 2:
        columns = [[columns[1][0], columns[0][0]]]
    for given in zip(*columns, strict=True):
        exact = EXACT[parts[0]](*(Fraction(flushed(each, form.sources[0].removesuffix("x2"), parts)) for each in given))
        exact = Fraction(WHOLE[mode[:2]](exact)) if mode.endswith("i") else exact
        if kind not in TYPES:
            yield clamped(int(exact), kind)
            continue
        value = flushed(rounded(exact, kind, mode[:2], "satfinite" in parts), kind, parts)
        yield min(max(value, 0), 1) if "sat" in parts else max(value, 0) if "relu" in parts else value


def test_every_rounding():
    forms = [form for form in FORMS if any(part.rstrip("i") in MODES for part in form.spelled.split("."))]
    compared = 0
    for form, rows, results in ptx_forms.emulated(forms, 120):
        for row, bits in zip(rows, results, strict=True):
            try:
                wanted = list(expected(form, row))
            except (ValueError, OverflowError, ZeroDivisionError):  # an operand or the result is not finite
                continue
            found = numbers(form.result, bits)
            assert ([signed(bits, form.result)] if found is None else found.tolist()) == wanted, (form, row)
            compared += 1
    assert compared > 20 * len(forms)


def permuted(a, b, selector):
    whole = (a | b << 32).to_bytes(8, "little")
    digits = [selector >> 4 * at & 15 for at in range(4)]
    return int.from_bytes([(whole[d & 7] >> 7) * 255 if d & 8 else whole[d] for d in digits], "little")


def cut_quotient(a, b):
    return int(Fraction(a, b))


INTEGER_MODELS = {
    "div": lambda _, a, b: cut_quotient(a, b),
    "rem": lambda _, a, b: a - b * cut_quotient(a, b),
    "sad": lambda _, a, b, c: abs(a - b) + c,
    "mad.hi": lambda bits, a, b, c: (a * b >> bits) + c,
    "bmsk.clamp": lambda _, a, b: ((1 << min(b, 32)) - 1) << min(a, 32),
    "bmsk.wrap": lambda _, a, b: ((1 << b % 32) - 1) << a % 32,
    "prmt": lambda _, a, b, c: permuted(a, b, c),
    "lop3": lambda _, a, b, c, table: sum(
        (table >> (4 * (a >> at & 1) + 2 * (b >> at & 1) + (c >> at & 1)) & 1) << at for at in range(32)
    ),
}


@pytest.mark.parametrize("name", INTEGER_MODELS)
def test_integers(name):
    forms = [form for form in FORMS if form.spelled == f"{name}.{form.result}" and form.result[0] != "f"]
    assert forms
    for form, rows, results in ptx_forms.emulated(forms, 200):
        bits = ptx_forms.width(form.result)
        for row, result in zip(rows, results, strict=True):
            if name not in ("div", "rem") or row[1]:
                assert result == INTEGER_MODELS[name](bits, *(signed(each, form.result) for each in row)) % (1 << bits)


APPROXIMATED = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
    "div": np.divide,
}


def test_an_approximation_is_within_its_documented_error():
    for form, rows, results in ptx_forms.emulated([form for form in FORMS if form.is_approximate], 200):
        dtype, name = FLOATS[form.result], form.spelled.partition(".")[0]
        for row, bits in zip(rows, results, strict=True):
            given = [numbers(form.result, each)[0] for each in row]
            with np.errstate(all="ignore"):
                exact = np.array(APPROXIMATED[name](*given)).astype(dtype)
            if all(2**-14 < abs(each) < 2**100 for each in (*given, float(exact))):
                assert ptx_forms.are_same(form, row, bits, int(exact.view(f"u{exact.itemsize}"))), (form, row)
