"""Width of each span: its end x minus its start x. No span is padded here (padded = -1)."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)

starts = qd.Vector.field(2, qd.i32, shape=2)
ends = qd.Vector.field(2, qd.i32, shape=2)
widths = qd.field(qd.i32, shape=2)


@qd.kernel
def measure(padded: qd.i32):
    for i in range(2):
        first = starts[i]
        last = ends[i]
        point = first
        left = point[0]
        if i == padded:
            left = left - 1
        point = last
        widths[i] = point[0] - left


starts[0], starts[1] = [3, 0], [20, 0]
ends[0], ends[1] = [10, 0], [24, 0]
measure(-1)
print(widths.to_numpy().tolist())
