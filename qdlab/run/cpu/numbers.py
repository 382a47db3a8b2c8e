"""What languages leave open about values: undefined ones, and the last bits of floats. And the hook that sees them."""

from typing import Final

from qdlab.run.cpu import layout
from qdlab.run.cpu.builder import Lane
from qdlab.run.cpu.layout import Word
from qdlab.run.cpu.routine import Body, routine

PRECISION: Final = {"f16": 10, "bf16": 7, "float": 23, "double": 52}
"""The bits of a float's fraction."""
LEAST_NORMAL: Final = {"f16": 2.0**-14, "bf16": 2.0**-126, "float": 2.0**-126, "double": 2.0**-1022}
MOST_JITTER: Final = 16
"""In units of the last place."""


@routine("i64 i1 -> i64")
def poison(c: Body, site: Lane, is_undefined: Lane) -> Lane:
    """Note an undefined value, and give the bits to flip in it. Results that depend on them are undefined too."""
    with c.when(~is_undefined):
        c.ret(c.constant(0))
    origin = site | (c[Word.THREAD] + 1) << layout.THREAD_SHIFT | c[Word.BLOCK] << layout.BLOCK_SHIFT
    site &= layout.MOST_SITES - 1
    flag = c.at(layout.UNDEFINED_FLAGS) + site
    with c.when(c.load("i8", flag).equals(0)):
        c.store(c.constant(1, "i8"), flag)
        c.put(c.at(layout.UNDEFINED_SITES) + c[Word.UNDEFINED_COUNT] * 8, origin)
        c[Word.UNDEFINED_COUNT] += 1
    return ((c[Word.FOCUS] < 0) | c[Word.FOCUS].equals(site)).select(c[Word.POISON], 0)


@routine("i64 -> i64")
def mix(_: Body, seed: Lane) -> Lane:
    """A hash in the manner of SplitMix64."""
    for factor, shift in ((0x9E3779B97F4A7C15, 31), (0xBF58476D1CE4E5B9, 29), (0x94D049BB133111EB, 32)):
        seed *= factor
        seed ^= seed >> shift
    return seed


def _draw(c: Body) -> Lane:
    c[Word.RANDOM] += 1
    return mix(c, c[Word.RANDOM])


@routine("-> i1")
def either_way(c: Body) -> Lane:
    """Chooses between two allowed results: always the second in the runs with most jitter, and at random in others."""
    return (_draw(c) < 0) | (c[Word.JITTER] >= MOST_JITTER)


def _negated_if(condition: Lane, value: Lane) -> Lane:
    return (value.as_bits() ^ condition.select(1 << 63, 0)).from_bits("double")


@routine("double double double i64 i1 -> double")
def jitter(c: Body, value: Lane, error: Lane, unit: Lane, most: Lane, is_inexact: Lane) -> Lane:
    """Round at random, with no bias. The true result is `value` plus `error`.

    If it is inexact, it moves by at most `most` units, each `unit` times its size. The sign of a NaN is open too.
    """
    bits = _draw(c)
    with c.when(value.test("uno", value)):
        c.ret(_negated_if(bits < 0, value))
    with c.when(~is_inexact | value.op("fsub", value).test("uno", error)):
        c.ret(value)
    fraction = bits.cast("sitofp", "double").op("fmul", 0x3C00000000000000)  # from -1 to 1
    amplitude = c[Word.JITTER].smin(most).cast("sitofp", "double").op("fmul", unit)
    return value.op("fadd", fraction.op("fmul", amplitude).op("fmul", value).op("fadd", error))


@routine("double double -> double")
def flush(c: Body, value: Lane, least: Lane) -> Lane:
    """Where denormals may be flushed: a number below `least` may become a zero."""
    with c.when(c.call("double", "llvm.fabs.f64", value).test("olt", least)), c.when(either_way(c)):
        c.ret(c.call("double", "llvm.copysign.f64", value.like(0), value))
    return value


@routine("double -> double")
def either_zero(c: Body, value: Lane) -> Lane:
    """Where the sign of a zero is open."""
    with c.when(value.test("oeq", 0)):
        c.ret(_negated_if(either_way(c), value))
    return value


@routine("i64 i64")
def observe(c: Body, key: Lane, bits: Lane) -> None:
    """The hook for each value that an operation takes or gives. It keeps their count, and a sum of their hashes."""
    digest = c.at(layout.DIGESTS) + key * 16
    c.put(digest, c.get(digest) + 1)
    c.put(digest + 8, c.get(digest + 8) + mix(c, bits))


def _scaled(c: Body, value: Lane, exponent: Lane) -> Lane:
    return c.call("double", "ldexp", value, exponent.resized("i32"))


def finite_value(c: Body, bits: Lane, precision: Lane, lowest: Lane) -> Lane:
    """Of a small float with no sign. `lowest` is the exponent of its least normal number."""
    one = c.constant(1) << precision
    exponent, fraction = bits >> precision, bits & (one - 1)
    whole = exponent.equals(0).select(fraction, fraction | one).cast("sitofp", "double")
    return _scaled(c, whole, exponent.smax(1) + lowest - precision - 1)


def finite_bits(c: Body, value: Lane, precision: Lane, lowest: Lane) -> Lane:
    """The reverse, to the nearest and ties to even, as if the exponent had no upper limit."""
    exponent = ((value.as_bits() >> 52 & 0x7FF) - 1023).smax(lowest)
    whole = c.call("double", "rint", _scaled(c, c.call("double", "llvm.fabs.f64", value), precision - exponent))
    return ((exponent - lowest) << precision) + c.call("i32", "llvm.fptosi.sat.i32.f64", whole).resized("i64")


@routine("i64 i64 -> float")
def widen(c: Body, bits: Lane, precision: Lane) -> Lane:
    """Decode a 16-bit float that has `precision` bits of fraction."""
    top, size = c.constant(0x7FFF) >> precision, bits & 0x7FFF
    finite = finite_value(c, size, precision, c.constant(1) - (top >> 1)).cast("fptrunc", "float").word()
    special = size << (c.constant(23) - precision) | 0x7F800000
    return ((size >> precision).equals(top).select(special, finite) | (bits & 0x8000) << 16).from_bits("float")


@routine("double i64 -> i64")
def narrow(c: Body, value: Lane, precision: Lane) -> Lane:
    """Round to the nearest such float, ties to even."""
    top = c.constant(0x7FFF) >> precision
    infinity = top << precision
    finite = finite_bits(c, value, precision, c.constant(1) - (top >> 1)).smin(infinity)
    not_a_number = infinity | c.constant(1) << (precision - 1)
    return value.test("uno", value).select(not_a_number, finite) | (value.as_bits() >> 48 & 0x8000)
