"""What values and edits cost, as ratios to the cell's own time in the same warm IPython kernel.

    python tests/benchmarks/debugging.py [--repeats 5]

Each figure is a median. The step is the first that can be executed, which is the longest, and then the last.
"""

import argparse
import statistics

from quadrants_cost import CASES, cell, notebook

SMALL = """
import numpy as np, quadrants as qd
qd.init(qd.cpu)
@qd.kernel
def row_sums(table: qd.types.ndarray(qd.f32, 2), sums: qd.types.ndarray(qd.f32, 1)):
    for i in range(table.shape[0]):
        total = 0.0
        for j in range(table.shape[1]):
            total += table[i, j]
        sums[i] = total
row_sums(np.ones((64, 8), np.float32), np.zeros(64, np.float32))
"""
CHOOSE = """
from qdlab import debugger
assert trace.verdict == "agrees", trace.message
step = trace.kernel().steps[debugger.runnable_steps(trace)[{which}]]
# A statement that nothing uses makes the edit a step of its own.
head, brace, rest = step.text.rpartition(" {{\\n")
edit = f"{{head}}{{brace}}<i32> $9999999 = const 1\\n{{rest}}"
"""
QUESTIONS = {
    "the first values of a step": "_ = qdlab.values(trace, step.number, at=1)",
    "values for another iteration": "_ = qdlab.values(trace, step.number, at=37)",
    "an edit's verdict": "assert qdlab.edit(trace, step.number, edit).verdict == 'agrees'",
}


def measure(name, source, options, repeats):
    with notebook() as (_, client):
        cell(client, "%load_ext qdlab")
        cell(client, f"%%qdkernel {options}\n{source}")  # fills qdlab's caches
        times = {}
        for _ in range(repeats):
            times.setdefault("cell", []).append(cell(client, f"%%qdkernel {options}\n{source}"))
            cell(client, "import qdlab; trace = qdlab.last()")
            for which, label in ((0, "first step"), (-1, "last step")):
                cell(client, CHOOSE.format(which=which))
                for question, code in QUESTIONS.items():
                    times.setdefault(f"{question}, {label}", []).append(cell(client, code))
    base = statistics.median(times.pop("cell"))
    for question, seconds in times.items():
        taken = statistics.median(seconds)
        print(f"{name}: {question}: {taken / base:.2f}x ({taken:.2f} s / {base:.2f} s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    measure("a small kernel", SMALL, "--arch cpu", repeats)
    measure("mpm3d.py", (CASES / "mpm3d.py").read_text(), "--arch cpu --quadrants 1.3.3", max(repeats // 2, 1))


if __name__ == "__main__":
    main()
