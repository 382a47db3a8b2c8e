"""The fault is in launch 1,991 of 2,000, and the check may run out of time before it."""

import quadrants as qd

qd.init(qd.cpu)
x = qd.ndarray(qd.i32, 2)


@qd.kernel
def step(x: qd.types.ndarray(), t: qd.i32):
    qd.loop_config(serialize=True)
    for i in range(200000):
        x[0] = x[0] ^ (i & t)
    if t == 1990:
        a = -17
        x[1] = a // 5


for t in range(2000):
    step(x, t)
print(x[1], "expected -4")
