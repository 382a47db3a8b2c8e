"""How time and memory grow with the number of launches, as ratios to a tenth as many in the same run.

python tests/benchmarks/launches.py

Memory is what qdlab adds to the plain script's, since Quadrants itself grows with each new scalar.
"""

import json
import tempfile
from pathlib import Path

from genesis_cost import measure

PROGRAM = """
import quadrants as qd
qd.init(qd.cpu, offline_cache=False)
x = qd.ndarray(qd.i32, {size})
@qd.kernel
def step(x: qd.types.ndarray(), turn: qd.i32):
    for i in range(64):
        x[i] += turn
for turn in range({count}):
    step(x, turn)
import resource
print(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def cost(size, count):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "steps.py")).write_text(PROGRAM.format(size=size, count=count))
        seconds, memory, disk, output = measure("-m", "qdlab", path, "--json", "--launches", "all")
        own = int(measure(path)[3].split()[-1])
    found = json.loads(output)
    assert found["complete"], output
    return seconds, memory - own, disk


def main():
    for size, count in ((64, 4_000), (1 << 20, 200)):
        few, many = cost(size, count), cost(size, 10 * count)
        print(
            f"{10 * count:,} launches on {4 * size:,} bytes, against {count:,}: "
            f"time {many[0] / few[0]:.1f}x ({many[0]:.0f} s), memory {many[1] / few[1]:.2f}x ({many[1] / 1e6:.0f} MB), "
            f"scratch {many[2] / 1e6:.0f} MB against {few[2] / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
