"""Run a kernel's threads on the CPU, one at a time and in a chosen order, so that every run can be repeated."""

import _thread
import ctypes
import itertools
import random
from collections.abc import Callable
from typing import Any, Final

from qdlab.run.launch import Shape

_THREAD_STACK: Final = 1 << 20


def _places(shape: Shape, order: int) -> list[Shape]:
    places = [(x, y, z) for z, y, x in itertools.product(*map(range, reversed(shape)))]
    if order > 1:
        random.Random(order).shuffle(places)
    return places[::-1] if order == 1 else places


def _held() -> _thread.LockType:
    """A signal from one thread to another. Those of `threading` cost several more switches."""
    lock = _thread.allocate_lock()
    lock.acquire()
    return lock


class Grid:
    def __init__(self, symbol: Callable[[str], int], order: int, *, has_barriers: bool) -> None:
        self._order, self._has_barriers = order, has_barriers
        self._registers: Any = (ctypes.c_int32 * 12).from_address(symbol("qd.registers"))
        self._stack = [ctypes.c_int64.from_address(symbol(name)) for name in ("qd.top", "qd.depth")]
        self._threads = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(symbol("qd.threads"))
        self._times: Any = (ctypes.c_int64 * 4).from_address(symbol("qd.times"))
        self._paused = _held()
        self._turn: _thread.LockType | None = None
        self._waiting: list[_thread.LockType] = []
        self._waiting_in_warps: list[_thread.LockType] = []
        self._posted: dict[int, int] = {}

    def launch(self, thread: int, grid: Shape, block: Shape, new_block: Callable[[int], None]) -> None:
        places = _places(block, self._order)
        table = (ctypes.c_int32 * (3 * len(places)))(*itertools.chain(*places))
        self._times[1] = self._times[0] + 1
        for place in _places(grid, self._order):
            self._registers[3:12] = (*block, *place, *grid)
            self._times[2:] = [self._times[0] + 1] * 2
            new_block(self._times[2])
            if self._has_barriers:
                self._in_turns(thread, ctypes.addressof(table), len(places))
            else:
                self._threads(thread, table, len(places))
        self._times[1] = 0

    def _in_turns(self, thread: int, table: int, count: int) -> None:
        """Each thread needs a stack of its own to wait on. One that has ended holds no other up, as on a GPU."""

        def run(at: int) -> None:
            self._turn = _held()
            self._threads(thread, table + 12 * at, 1)
            self._paused.release()

        self._posted.clear()
        host = [each.value for each in self._stack]
        _thread.stack_size(_THREAD_STACK)
        for at in range(count):
            _thread.start_new_thread(run, (at,))
            self._paused.acquire()
        while self._waiting or self._waiting_in_warps:
            waiting, self._waiting_in_warps = self._waiting_in_warps, []
            if not waiting:  # warps go on before a barrier opens
                waiting, self._waiting, self._times[3] = self._waiting, [], self._times[0] + 1
            for turn in waiting:
                self._times[0] += 1
                turn.release()
                self._paused.acquire()
        self._turn = None
        self._stack[0].value, self._stack[1].value = host

    @property
    def thread(self) -> int:
        """The running one's number in its block."""
        x, y, z, width, height = self._registers[:5]
        return (z * height + y) * width + x

    def shuffle(self, kind: str, value: int, offset: int, packed: int) -> tuple[int, bool]:
        """PTX's `shfl.sync`: another lane's value, and whether that lane was in range."""
        number, offset, segment = self.thread, offset & 31, packed >> 8 & 31
        own = number & 31
        bound = own & segment | packed & 31 & ~segment
        lanes = {"up": own - offset, "down": own + offset, "bfly": own ^ offset}
        lane = lanes.get(kind, own & segment | offset & ~segment)
        self._posted[number] = value
        self._wait(self._waiting_in_warps)
        valid = (lane >= bound if kind == "up" else lane <= bound) and number - own + lane in self._posted
        value = self._posted[number - own + lane] if valid else value
        self._wait(self._waiting_in_warps)
        return value, valid

    def barrier(self) -> None:
        self._wait(self._waiting)

    def _wait(self, queue: list[_thread.LockType]) -> None:
        if (turn := self._turn) is None:
            return
        place, stack = self._registers[:3], [each.value for each in self._stack]
        queue.append(turn)
        self._paused.release()
        turn.acquire()
        self._turn, self._registers[:3] = turn, place
        self._stack[0].value, self._stack[1].value = stack
