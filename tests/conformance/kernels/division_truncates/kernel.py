import quadrants as qd

qd.init(qd.cpu, fast_math=False)


@qd.kernel
def k(a: qd.i32, b: qd.i32) -> qd.i32:
    return qd.raw_div(a, b)


print(k(-7, 2))
