"""A running count over a field of 100,000 ones, asked to run in order: the last is 100000."""

import quadrants as qd

qd.init(qd.cuda, offline_cache=False)

count = qd.field(qd.i32, shape=100000)


@qd.kernel
def accumulate():
    qd.loop_config(serialize=True)
    for i in count:
        if i > 0:
            count[i] = count[i] + count[i - 1]


count.fill(1)
accumulate()
print(count[99999])
