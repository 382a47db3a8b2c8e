"""When two runs count as the same. `docs/verdicts.md` states the rule for users."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from qdlab.run.values import Values

_ROUNDING: Final = {2: 4e-3, 4: 1e-4, 8: 1e-10}
"""By the size of a float, the relative difference that needs no explanation."""
_NOISE_MARGIN: Final = 4
_VISIBLE: Final = 1e-3
_INPUT_UNITS: Final = 16

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Difference:
    name: str
    expected: NDArray[Any]
    actual: NDArray[Any]
    mask: Mask
    """The elements that differ. If the shapes differ, it has no axes."""

    @property
    def index(self) -> tuple[int, ...]:
        return tuple(int(at) for at in np.unravel_index(np.argmax(self.mask), self.mask.shape))

    @property
    def is_elementwise(self) -> bool:
        return self.expected.shape == self.actual.shape

    def only(self, mask: Mask) -> "Difference | None":
        return Difference(self.name, self.expected, self.actual, kept) if (kept := self.mask & mask).any() else None


@dataclass(frozen=True)
class Rule:
    finite_math: bool
    zero_sign_counts: bool

    def differences(self, expected: Values, actual: Values, *, partial: bool = False) -> list[Difference]:
        """All that is beyond plain rounding. If `partial`, what `actual` lacks is not missed."""
        nothing = np.zeros(0)
        found: list[Difference] = []
        for name in actual if partial else expected | actual:
            a, b = expected.get(name, nothing), actual.get(name, nothing)
            mask = self.mask(a, b) if a.shape == b.shape else np.array(True)
            if mask.any():
                found.append(Difference(name, a, b, mask))
        return found

    def mask(self, expected: NDArray[Any], actual: NDArray[Any]) -> Mask:
        if expected.dtype.kind != "f":
            return np.asarray(expected != actual, np.bool_)
        raw = f"u{expected.itemsize}"
        with np.errstate(all="ignore"):
            actual = actual.astype(expected.dtype, copy=False)
            mask = np.asarray(expected.view(raw) != actual.view(raw))
            if not mask.any():
                return mask
            a, b, kind = expected[mask].astype(float), actual[mask].astype(float), np.finfo(expected.dtype)
            floor = float(kind.tiny if self.finite_math else 2 * kind.smallest_subnormal)
            close = np.abs(a - b) <= _ROUNDING[expected.itemsize] * np.abs(a) + floor
        if self.finite_math:
            close |= ~np.isfinite(a)
        else:
            close = (close & np.isfinite(a)) | (np.isnan(a) & np.isnan(b))
            close &= ~((a == 0) & (b == 0)) | (not self.zero_sign_counts)
        mask[mask] = ~close
        return mask


def _distance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        gap = np.abs(a.astype(float) - b.astype(float))
        same = (a == b) | ((a != a) & (b != b))
        return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, np.maximum(gap, a.dtype.kind != "f")))


class Noise:
    """How far each element moves when the same program rounds differently. Probes are run only as they are needed."""

    def __init__(self, plain: Values, probes: Iterator[Values]) -> None:
        self._plain, self._probes = plain, probes
        self._reach: dict[str, NDArray[np.float64]] = {}
        self._reshaped: set[str] = set()

    def unexplained(self, differences: list[Difference]) -> list[Difference]:
        while left := [rest for each in differences if (rest := self._beyond(each))]:
            probe = next(self._probes, None)
            if probe is None:
                break
            self._learn(probe)
        return left

    def _learn(self, probe: Values) -> None:
        for name in self._plain | probe:
            if name in probe and name in self._plain and probe[name].shape == self._plain[name].shape:
                self._reach[name] = np.maximum(self._reach.get(name, 0.0), _distance(self._plain[name], probe[name]))
            else:
                self._reshaped.add(name)

    def _beyond(self, difference: Difference) -> Difference | None:
        if difference.name in self._reshaped:
            return None
        if not difference.is_elementwise or difference.name not in self._reach:
            return difference
        reach = self._reach[difference.name]
        return difference.only(
            (reach == 0) | (_distance(difference.expected, difference.actual) > _NOISE_MARGIN * reach)
        )


def _largest(values: NDArray[Any]) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def visible(differences: list[Difference], inputs: Callable[[], Values], share: float = _VISIBLE) -> list[Difference]:
    """Those that a person would notice: a `share` of the array's largest value, and more than the inputs' rounding."""
    if not differences:
        return []
    floats = [value for value in inputs().values() if value.dtype.kind == "f"]
    floor = _INPUT_UNITS * max((_largest(value) * float(np.finfo(value.dtype).eps) for value in floats), default=0)
    found: list[Difference | None] = []
    for each in differences:
        if each.is_elementwise and each.expected.dtype.kind == "f":
            scale = (share and max(share, 2 * _ROUNDING[each.expected.itemsize])) * _largest(each.expected)
            found.append(each.only(_distance(each.expected, each.actual) > max(scale, floor)))
        else:
            found.append(each)
    return [each for each in found if each]
