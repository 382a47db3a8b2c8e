"""Only launch 9,991 of 10,000 reaches the division that the compiler folds wrongly."""

import quadrants as qd

qd.init(qd.cpu)
x = qd.ndarray(qd.i32, 64)


@qd.kernel
def step(x: qd.types.ndarray(), t: qd.i32):
    for i in x:
        x[i] += 1
        if t == 9990:
            a = -17
            x[i] = a // 5


for t in range(10000):
    step(x, t)
print(x[0], "expected", -4 + 9)
