"""`@triton.autotune`. With no GPU nothing is timed, and the first configuration that compiles and fits is taken."""

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import numpy as np

from qdlab.compilers.triton.library import autotuner
from qdlab.compilers.triton.messages import Settings


class _Resettable(np.ndarray):
    """A NumPy array, as `reset_to_zero` and `restore_value` take a tensor."""

    def zero_(self) -> None:
        self.fill(0)

    def clone(self) -> "_Resettable":
        return self.copy()

    def copy_(self, other: "_Resettable") -> None:
        self[...] = other


def _taking_arrays(hook: Callable[..., None]) -> Callable[..., None]:
    def call(arguments: dict[str, Any], *rest: Any, **named: Any) -> None:
        arrays = {name: each.view(_Resettable) for name, each in arguments.items() if type(each) is np.ndarray}
        hook(arguments | arrays, *rest, **named)

    return call


def _has_users_hook(tuner: Any) -> bool:
    return tuner.user_defined_pre_hook or tuner.user_defined_post_hook


class Tuning:
    def __init__(self, settings: Settings, note: Callable[[str], None]) -> None:
        self.is_timing = False
        """Whether launches are being timed on a GPU, which recording them would disturb."""
        self.restored: list[str] | None = None
        """For the launches of a tuning with no hook of the user's, the arguments that it resets in between."""
        self._settings, self._note = settings, note
        self._has_chosen = False
        tuner = autotuner.Autotuner
        bench, run = tuner._bench, tuner.run
        tuner._bench = partialmethod(lambda *given, **named: self._bench(bench, *given, **named))
        tuner.run = partialmethod(lambda *given, **named: self._run(run, *given, **named))

    def _run(self, run: Callable[..., Any], tuner: Any, /, *given: Any, **named: Any) -> Any:
        self._has_chosen, known = False, len(tuner.cache)
        hooks = tuner.pre_hook, tuner.post_hook
        if not _has_users_hook(tuner):
            tuner.pre_hook, tuner.post_hook = map(_taking_arrays, hooks)
        try:
            kernel = run(tuner, *given, **named)
        finally:
            self.restored = None
            tuner.pre_hook, tuner.post_hook = hooks
        if len(tuner.cache) > known and self._settings.kernel in (None, tuner.base_fn.__name__):
            self._say(tuner)
        return kernel

    def _say(self, tuner: Any) -> None:
        values = ", ".join(f"{name}={value}" for name, value in tuner.best_config.all_kwargs().items())
        said = f"`{tuner.base_fn.__name__}` took `{values}`"
        if self._settings.virtual_sm is None:
            said += f", the fastest of its {len(tuner.configs)} configurations."
        else:
            said += f", the first of its {len(tuner.configs)} configurations that fits: with no GPU nothing is timed."
        self._note(said if self._settings.tries_all_configurations else f"{said} `--configs all` checks them all.")

    def _bench(self, bench: Callable[..., Any], tuner: Any, /, *given: Any, **named: Any) -> list[float]:
        is_virtual = self._settings.virtual_sm is not None
        if not (_has_users_hook(tuner) or named["config"].pre_hook):
            self.restored = [*tuner.reset_to_zero, *tuner.restore_value]
        if self._settings.tries_all_configurations:
            times = _with_benchmarker(tuner, _once, lambda: bench(tuner, *given, **named))
            if is_virtual:
                return times
        if is_virtual:
            return [math.inf] if self._has_chosen else self._try(bench, tuner, given, named)
        self.is_timing = True
        try:
            return bench(tuner, *given, **named)
        finally:
            self.is_timing = False

    def _try(self, bench: Callable[..., Any], tuner: Any, given: tuple[Any, ...], named: dict[str, Any]) -> list[float]:
        """Compile and load it, and launch nothing. Triton knows which errors rule a configuration out."""
        rest = {name: value for name, value in named.items() if name != "config"}

        def load(_launch: object, **_: object) -> list[float]:
            tuner.fn.run(*given, **rest | named["config"].all_kwargs() | {"warmup": True})._init_handles()
            return [0.0]

        if hook := named["config"].pre_hook:  # it may set the shape of a descriptor's block
            hook(tuner.nargs | rest | named["config"].all_kwargs())
        times = _with_benchmarker(tuner, load, lambda: bench(tuner, *given, **named))
        self._has_chosen = times[0] < math.inf
        return times


def _once(launch: Callable[[], None], **_: object) -> list[float]:
    launch()
    return [0.0]


def _with_benchmarker(tuner: Any, benchmarker: Callable[..., list[float]], run: Callable[[], Any]) -> list[float]:
    tuner.do_bench = benchmarker
    try:
        return run()
    finally:
        del tuner.do_bench
