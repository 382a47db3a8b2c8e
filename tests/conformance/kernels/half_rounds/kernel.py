import quadrants as qd

qd.init(qd.cpu, fast_math=False)


@qd.kernel
def k(a: qd.f32, b: qd.f32) -> qd.f32:
    return qd.f32(qd.f16(a))


print(k(2049.0, 2.0))
