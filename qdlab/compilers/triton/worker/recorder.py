"""Choose the launches to check, and store their tensors before and after."""

import dataclasses
import hashlib
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.compilers.triton import messages
from qdlab.compilers.triton.messages import Count, Counted, Interpreted, Launched, Launching, Settings, Settle
from qdlab.compilers.triton.worker import python
from qdlab.compilers.triton.worker.arguments import Bound

_MOST_LAUNCHES: Final = 1000
"""Of one kernel, unless all are asked for."""
_MOST_INTERPRETED: Final = 8
"""Of one kernel, whose own Python is run on them."""
_SPARE_FOR_FIRSTS: Final = 8
"""So many budgets may go to the first launches of all the kernels together. They wait on the disk."""


class Recorder:
    def __init__(self, settings: Settings, send: Callable[[object], None], folder: Path) -> None:
        self._settings, self._send, self._folder = settings, send, folder
        self._stretch = 0
        self._begin()

    def _begin(self) -> None:
        self._counts: dict[int, Count] = {}
        self._stored: set[str] = set()
        self._used = 0
        self._interpreted = Counter[int]()
        self._results: dict[object, list[str]] = {}

    def settle(self) -> bool:
        if not self._counts:
            return False
        self._send(Settle(self._counts))
        self._stretch += 1
        self._begin()
        return True

    def _obstacle(self, count: Count, bound: Bound) -> str | None:
        budget, size = self._settings.budget, bound.size
        if not budget:
            return "nothing is checked"
        if bound.obstacle:
            return bound.obstacle
        if size > budget:
            return f"its tensors take {size >> 20:,} MiB, which is more than --budget"
        if self._used + size > (budget if count.launches > 1 else _SPARE_FOR_FIRSTS * budget):
            return "the earlier ones had used up --budget"
        if count.launches - count.repeats > _MOST_LAUNCHES and not self._settings.records_all:
            return f"only {_MOST_LAUNCHES:,} are checked without `--launches all`"
        return None

    def _store(self, contents: Sequence[NDArray[np.uint8]]) -> list[str]:
        folder = messages.storages_folder(self._folder, self._stretch)
        folder.mkdir(exist_ok=True)
        digests: list[str] = []
        for content in contents:
            digests.append(digest := hashlib.sha1(content.data, usedforsecurity=False).hexdigest())
            if digest not in self._stored:
                (folder / digest).write_bytes(content.data)
                self._stored.add(digest)
                self._used += len(content)
        return digests

    def _interpret(self, compilation: int, kernel: Any, bound: Bound) -> Interpreted | None:
        """What is left out of one launch would be of the next."""
        if bound.size > python.MOST_BYTES or self._interpreted[compilation] >= _MOST_INTERPRETED:
            return None
        if (found := python.run(kernel, bound)) is None:
            self._interpreted[compilation] = _MOST_INTERPRETED
            return None
        self._interpreted[compilation] += 1
        storages, places = found
        return Interpreted(self._store(storages), places)

    def record(self, compilation: int, kernel: Any, bound: Bound, run: Callable[[], str]) -> None:
        """`kernel` is Triton's compiled one. `run` launches it, and gives what it printed."""
        if not math.prod(bound.record.grid):
            run()
            return
        count = self._counts.setdefault(compilation, Count(threads=bound.threads, shared=bound.record.shared))
        count.launches += 1
        if obstacle := self._obstacle(count, bound):
            if count.obstacle is None:
                count.obstacle = obstacle
                self._send(Counted(compilation, count))
            run()
            return
        record, before = dataclasses.replace(bound.record, number=count.launches), self._store(bound.contents())
        launching = Launching(compilation, record, before)
        inputs = compilation, record.grid, tuple(record.arguments), tuple(before)
        if inputs not in self._results:
            launching.interpreted = self._interpret(compilation, kernel, bound)
            self._send(launching)  # now, since the launch may never end
        start = time.perf_counter()
        printed = run()
        seconds, after = time.perf_counter() - start, self._store(bound.contents())
        if self._results.get(inputs) == after:
            count.repeats += 1
            return
        if inputs in self._results:
            self._send(launching)
        self._results[inputs] = after
        self._send(Launched(after, printed, seconds))
