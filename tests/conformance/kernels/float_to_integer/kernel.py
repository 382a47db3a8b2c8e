import quadrants as qd

qd.init(qd.cpu, fast_math=False)


@qd.kernel
def k(a: qd.f32, b: qd.f32) -> qd.i32:
    return qd.i32(a * b)


print(k(-2.5, 3.0))
