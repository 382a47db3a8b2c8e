import numpy as np
import quadrants as qd

qd.init(qd.cpu)


@qd.kernel
def k(out: qd.types.ndarray(qd.i32, 1), data: qd.types.ndarray(qd.i32, 1)):
    for i in range(64):
        out[i] = data[i - 1]


k(np.zeros(64, np.int32), np.arange(64, dtype=np.int32))
