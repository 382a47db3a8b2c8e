"""Fill a double-precision field with a tenth and read it back: 0.1."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)

step = qd.field(qd.f64, shape=4)


@qd.kernel
def reset():
    for i in step:
        step[i] = 0.1


reset()
print(step[0])
