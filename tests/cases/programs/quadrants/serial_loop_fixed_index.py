"""A serial loop sets level[t] = 40 + t; on turn 1 it then copies level[1], which is 41 by then."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.kernel
def fill(level: qd.types.ndarray(qd.i32, ndim=1), seen: qd.types.ndarray(qd.i32, ndim=1), repeats: qd.i32):
    qd.loop_config(serialize=True)
    for t in range(3):
        for _ in range(repeats):
            level[t] = 40 + t
            if t == 1:
                seen[0] = level[1]


levels = qd.ndarray(qd.i32, shape=3)
copied = qd.ndarray(qd.i32, shape=1)
fill(levels, copied, 1)
print(copied[0])
