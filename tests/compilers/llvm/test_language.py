"""The `@gpu.kernel` front end, and the emulated grid under it."""

import pytest

import qdlab

KERNEL = "import gpu\nimport math\n@gpu.kernel\ndef k(x):\n{}\nx = [0] * 8\nk(x, grid=2, block=4)\nprint(x)\n"
INDEX = "  i = gpu.block.x * gpu.block.dim.x + gpu.thread.x\n"
LIKE_PYTHON = """
def collatz(n: int) -> int:
    return 0 if n == 1 else 1 + collatz(n // 2 if n % 2 == 0 else 3 * n + 1)
total = 0
def add(n):
    global total
    total += n
seen: list[int] = []
for i in range(20, -9, -3):
    if i == 8:
        continue
    elif -4 < i <= 2 or not i:
        seen.append(i % -4)
    add(i // 4)
while True:
    total, i = total + 1, total
    if total > 30 and i:
        break
print(collatz(27), total, seen, [v ** 3 for v in seen], len(seen), min(3, -2), abs(-7), 1 << 40, 3 > 2)
print("half", 7 / 2, -7.5 % 2, [[1, 2], [3]][0][-1])
"""


def test_it_computes_what_python_does(capsys):
    exec(LIKE_PYTHON, {})
    expected = capsys.readouterr().out
    trace = qdlab.explore(KERNEL.format(f"{INDEX}  x[i] = i * i") + LIKE_PYTHON, passes="sroa,instcombine")
    assert (trace.verdict, trace.stdout) == ("agrees", "[0, 1, 4, 9, 16, 25, 36, 49]\n" + expected)
    assert "not by Codon" in trace.notes[0]


def test_casts_wrap_and_round_and_print_has_six_digits():
    more = "print(u8(300), i8(200), u32(-1), int(-2.7), float32(16777217) - 16777216, math.sqrt(2), -0.0, 1e20)"
    trace = qdlab.explore(KERNEL.format("  x[0] = int(math.exp(2.0))") + more, passes="")
    assert trace.stdout.splitlines() == ["[7, 0, 0, 0, 0, 0, 0, 0]", "44 -56 4294967295 -2 0 1.41421 -0 1e+20"]


def test_a_barrier_holds_the_threads_of_a_block():
    body = f"{INDEX}  x[i] = i\n  gpu.syncthreads()\n  other = x[i ^ 3]\n"
    body += "  gpu.syncthreads()\n  x[i ^ 1] += other - (i ^ 1)"
    trace = qdlab.explore(KERNEL.format(body), passes="sroa")
    assert (trace.verdict, trace.stdout) == ("agrees", "[2, 3, 0, 1, 6, 7, 4, 5]\n")


def test_a_kernel_that_is_never_launched_does_not_agree():
    trace = qdlab.explore(KERNEL.format("  pass").replace("k(x, grid=2, block=4)", ""), passes="")
    assert (trace.verdict, trace.message) == ("undecided", "The program launches no kernel.")


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        (f"{INDEX}  x[i + 1] = 1", "user-error", "(thread 3 of block 1): element 8 of an allocation"),
        ("  x[0] = gpu.thread.x", "user-error", "data race"),
        ("  x[0] += 1", "user-error", "thread 1 of block 0 writes another value to it at line 5"),
        ("  x[0] = {1: 2}", "rejected", "(line 5)"),
        ("  x[0] = 1.5", "rejected", "(line 5)"),
        ("  x[0] = y", "rejected", "`y` is not defined (line 5)"),
        ("  try:\n    pass\n  finally:\n    pass", "rejected", "(line 5)"),
        ("  x[0] = = 1", "rejected", "(line 5)"),
    ],
)
def test_faults_are_shown_at_their_line(body, verdict, words):
    trace = qdlab.explore(KERNEL.format(body), passes="")
    assert trace.verdict == verdict
    assert words in trace.message
