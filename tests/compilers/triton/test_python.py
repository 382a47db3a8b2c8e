"""The front end's IR is checked against the kernel's own Python."""

import textwrap

import pytest
from triton_programs import explore

RELEASES = ["3.5.1", "3.7.1", "3.9.0"]


def launched(body, *, helpers="", dtype="int32", x="np.arange(16) - 5", n=3, **options):
    """With no helpers, the body's first line is line 7."""
    kernel = "@triton.jit\ndef k(x_ptr, out_ptr, n):\n    i = tl.arange(0, 16)\n"
    host = f"x = np.asarray({x}, np.{dtype})\nout = np.zeros_like(x)\nk[(1,)](x, out, {n})\nprint(out[1])\n"
    body = textwrap.indent(textwrap.dedent(body).lstrip("\n"), "    ")
    return explore(textwrap.dedent(helpers).lstrip("\n") + kernel + body + "\n" + host, **options)


FILTERED = """
    weights = [w for w in (1, 2, 3) if w > 1]
    tl.store(out_ptr + i, tl.load(x_ptr + i) * weights[0])
"""


def test_a_filter_that_is_ignored_is_the_front_end_s_fault_until_it_is_mended():
    trace = launched(FILTERED, triton="3.7.1")
    assert (trace.verdict, trace.guilty.name, trace.stdout) == ("miscompiled", "frontend", "-4\n")
    assert "-10 in Python, -5 in the IR" in trace.message
    assert trace.worst.locations[0].line == 8
    assert launched(FILTERED, triton="3.9.0").verdict == "agrees"


@pytest.mark.parametrize(
    ("body", "n", "says"),
    [
        ("j = 7\nfor j in range(n):\n    tl.store(out_ptr + j, 1)\ntl.store(out_ptr + 9, j)", 3, "undefined value"),
        ("for j in range(9, 0, n):\n    tl.store(out_ptr + j, j)", -2, "whose step is -2"),
        ("w = n\ndoubled = [2 * w for w in (5, 6)]\ntl.store(out_ptr + i, doubled[0] + w)", 3, "13 in Python, 16"),
    ],
    ids=["an index after its loop", "a negative step that is no constant", "a comprehension's variable leaks"],
)
def test_live_faults_of_the_front_end(body, n, says):
    trace = launched(body, n=n)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "frontend")
    assert says in trace.message


@pytest.mark.parametrize("release", RELEASES)
def test_control_flow_with_triton_s_own_types_is_right(release):
    helpers = """
        @triton.jit
        def later(a, at, b, bt):
            return tl.maximum(a, b), tl.where(a > b, at, bt)

        @triton.jit
        def folded(v, by, LIMIT: tl.constexpr = 4):
            if by > LIMIT:
                return v
            return v % by
    """
    body = """
        total, count = tl.load(x_ptr + tl.multiple_of(i, 16)), 0
        for j in range(-n, n):
            total += j // 2 + (j % 2 if j < 0 else count)
            count += 1
        for j in tl.range(8, 0, -3, num_stages=2):
            total -= j
        total = folded(total, n) + folded(total, n, LIMIT=1)
        for j in tl.static_range(-1, 1):
            total += j // 2
        while count > 0 and n > 0:
            count -= 4
        peak, at = tl.reduce((total * 16 + i, i), 0, later)
        tl.store(out_ptr + i, tl.cumsum(total, 0, reverse=True) + tl.sum(total) + peak + at + min(count, 0))
    """
    trace = launched(body, helpers=helpers, triton=release)
    assert (trace.verdict, trace.kernel().steps[0].executed) == ("agrees", True), trace.message


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("for j in range(n):\n    tl.store(out_ptr + i + j, 1)", "user-error"),
        ("for j in range(n):\n    tl.store(out_ptr + tl.multiple_of(j + 1, 4), 1)", "user-error"),
        ("for j in range(n):\n    tl.store(out_ptr + i, (tl.load(x_ptr + i) / 7).to(tl.bfloat16) * 999)", "agrees"),
        ("for j in range(n):\n    tl.store(out_ptr + i, (i > 3) + (i > j))", "agrees"),
        ("for j in range(n):\n    tl.store(out_ptr + i, tl.umulhi(tl.load(x_ptr + i), 99))", "agrees"),
    ],
    ids=["out of bounds", "a false promise", "bf16", "a sum of booleans", "umulhi"],
)
def test_neither_the_program_s_faults_nor_the_interpreter_s_are_the_front_end_s(body, verdict):
    assert launched(body, triton="3.5.1").verdict == verdict
