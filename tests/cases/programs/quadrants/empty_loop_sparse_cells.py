"""Deposit grains[i] grains in cell i of a sparse grid, then count the active cells.
Only one cell receives any grains, so one cell is active."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False)

pile = qd.field(qd.i32)
cells = qd.root.pointer(qd.i, 4)
cells.place(pile)
grains = qd.field(qd.i32, shape=4)


@qd.kernel
def deposit() -> qd.i32:
    for i in range(4):
        for _ in range(grains[i]):
            pile[i] += 1
    active = 0
    for i in range(4):
        if qd.is_active(cells, i):
            active += 1
    return active


grains[2] = 3
print(deposit())
