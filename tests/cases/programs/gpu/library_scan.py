"""Where each of 300 rows starts, by the library's own scan."""

import numpy as np
import quadrants as qd

qd.init(qd.gpu, offline_cache=False)
ROWS, DEPTH = 300, 2
lengths, starts, rows = qd.field(qd.i32, ROWS), qd.field(qd.i32, ROWS), qd.field(qd.i32, 1)
scratch = qd.field(qd.u32, max(1, qd.algorithms.exclusive_scan_scratch_slots(ROWS, DEPTH)))


@qd.kernel
def place():
    qd.algorithms.exclusive_scan_add(lengths, starts, scratch, rows[0], qd.i32, DEPTH)


lengths.from_numpy(np.arange(ROWS, dtype=np.int32) % 7)
rows[0] = ROWS
place()
print(starts[ROWS - 1])
