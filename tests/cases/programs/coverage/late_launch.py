"""Look up 40 positions in a table that changes each time. Only the last is out of its row: it should not read 7."""

import numpy as np
import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def look_up(table: qd.types.ndarray(qd.i32, ndim=2), col: qd.i32) -> qd.i32:
    return table[0, col]


table = np.zeros((2, 1_000_000), np.int32)
for step in range(40):
    table[0, 0] = step
    table[1, 0] = 7
    found = look_up(table, 1_000_000 if step == 39 else step)
print(found)
