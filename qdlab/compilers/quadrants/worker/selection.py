"""Which launches are checked: all, until that has slowed the program too much, and then those that stand out."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Final

from qdlab.compilers.quadrants.messages import Allowance

_MOST_VALUES: Final = 16
"""Of one scalar or extent. After so many, only a value of another sign or magnitude is new."""
_THINNING: Final = 8


class Selection:
    def __init__(self, allowance: Allowance) -> None:
        self.checking = self.copying = 0.0
        """The seconds that the program has lost: to launches that were checked, and to copies of the others."""
        self._allowance, self._started = allowance, time.perf_counter()
        self._values: defaultdict[Hashable, set[float]] = defaultdict(set)
        self._magnitudes: set[Hashable] = set()
        self._unthinned: dict[int, int] = {}
        self._random = random.Random(0)

    def _allowed(self) -> float:
        own = time.perf_counter() - self._started - self.checking - self.copying
        return max(self._allowance.least, min(self._allowance.multiple * own, self._allowance.most))

    def takes(self, kernel: int, number: int, features: Iterable[tuple[Hashable, float]]) -> bool:
        """`features` are the launch's scalars and extents."""
        news = [self._is_new((kernel, name), value) for name, value in features]
        draw, allowed = self._random.random(), self._allowed()
        if number == 1 or self.checking < allowed:
            return True
        # The share falls as the launches go on, so the spread costs the logarithm of their number.
        share = max(self._unthinned.setdefault(kernel, number) / _THINNING, 1) / number
        return (any(news) or draw < share) and self.checking < 2 * allowed

    def may_copy(self) -> bool:
        return self.copying < self._allowed()

    def _is_new(self, name: Hashable, value: float) -> bool:
        values = self._values[name]
        magnitude = name, value < 0, math.frexp(value)[1] if math.isfinite(value) and value else str(value)
        is_new = magnitude not in self._magnitudes or (len(values) < _MOST_VALUES and value not in values)
        if is_new:
            self._magnitudes.add(magnitude)
            values.add(value)
        return is_new
