"""Store +0.0 and -0.0 side by side, with fast_math off. Each keeps its own sign."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False, fast_math=False)

zeros = qd.field(qd.f32, shape=2)


@qd.kernel
def write_zeros():
    zeros[0] = 0.0
    zeros[1] = -0.0


write_zeros()
print(zeros.to_numpy().tolist())
