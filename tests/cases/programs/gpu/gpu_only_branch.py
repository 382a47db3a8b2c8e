"""One kernel with a GPU body and a CPU body. The GPU body overruns its shared array."""

import quadrants as qd

qd.init(arch=qd.cuda)
GPU = qd.lang.impl.current_cfg().arch == qd.cuda
x = qd.field(qd.i32, 64)
y = qd.field(qd.i32, 64)


@qd.kernel
def rev():
    qd.loop_config(block_dim=64)
    for i in range(64):
        if qd.static(GPU):
            s = qd.simt.block.SharedArray((32,), qd.i32)  # too small, and no sync
            s[i] = x[i]
            y[i] = s[63 - i]
        else:
            y[i] = x[63 - i]


x.fill(3)
rev()
print(y[0])
