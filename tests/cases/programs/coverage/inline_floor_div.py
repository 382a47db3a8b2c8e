"""Which 7-wide page holds offset -20? Floor division, inside a helper: page -3."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)


@qd.func
def page_of(base: qd.i32) -> qd.i32:
    offset = -20
    width = 7
    return base + offset // width


@qd.kernel
def locate(base: qd.i32) -> qd.i32:
    return page_of(base)


print(locate(0))
