"""Sum the first row of a 2 x 3 table: 1 + 2 + 3."""

import numpy as np
import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def first_row_sum(table: qd.types.ndarray(qd.i32, ndim=2)) -> qd.i32:
    total = 0
    for col in range(table.shape[1] + 1):
        total += table[0, col]
    return total


print(first_row_sum(np.array([[1, 2, 3], [40, 50, 60]], dtype=np.int32)))
