"""Warnings for what is defined and still wrong."""

import pytest
from programs import explore

LOUD = {
    "product": ("out[0] = n * n", "overflows a signed product at line 7"),
    "factorial": (
        "f = 1\n        for k in qd.static(range(1, 4)): f *= n + k\n        out[0] = f",
        "product at line 8",
    ),
    "modular": ("out[0] = n * n % 1000", "overflows a signed product at line 7"),
    "atomic": ("for i in range(30_000): qd.atomic_add(out[0], n)", "overflows a signed atomic update at line 7"),
    "root": ("a = qd.log(x * 0)\n        b = qd.sqrt(x)\n        real[0] = b + 1", "in the `sqrt` at line 8"),
    "quotient": ("real[0] = 1 / (x + 1)", "an infinity of finite values in the `"),
    "literal": ("wide[0] = wide[1] + 0.1", "the f32 literal 0.1 into f64 at line 7"),
}
QUIET = {
    "unused": "a = n * n\n        b = qd.sqrt(x)\n        out[0] = qd.select(n > 0, 1, a + int(b > 0))",
    "hash": "out[0] = (n * 73856093 + n * 19349663) % 1024",
    "mixed": "out[0] = (n ^ 61) * n + n",
    "mask": "out[0] = n * n & 0x7FFFFFFF",
    "polynomial": "h = 0\n        for k in qd.static(range(9)): h = h * 31 + n\n        out[0] = h",
    "unsigned": "out[0] = qd.u32(n) * qd.u32(n)",
    "given": "real[0] = real[1] * 2",
    "exact": "wide[0] = wide[1] + 0.5",
    "typed": "wide[0] = wide[1] + qd.f64(0.1)",
    "narrowed": "real[0] = wide[1] + 0.1",
}


@pytest.fixture(scope="module")
def warnings():
    def of(body):
        trace = explore(
            "    out, real, wide = qd.field(qd.i32, 1), qd.field(qd.f32, 2), qd.field(qd.f64, 2)\n"
            f"    @qd.kernel\n    def k(n: qd.i32, x: qd.f32):\n        {body}\n"
            "    real[1] = np.inf\n    k(1, 1), k(100_000, -1), k(100_001, -1)",
            "fast_math=False",
        )
        assert trace.verdict == "agrees" and trace.complete, trace.message
        return [finding.message for finding in trace.kernel().findings]

    return of


@pytest.mark.parametrize("name", LOUD)
def test_one_warning_with_its_line(warnings, name):
    (found,) = warnings(LOUD[name][0])
    assert LOUD[name][1] in found


@pytest.mark.parametrize("name", QUIET)
def test_what_is_meant_or_reaches_nothing_is_quiet(warnings, name):
    assert warnings(QUIET[name]) == []
