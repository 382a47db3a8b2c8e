"""Give a compile-only run what the run on the CPU read back, so that its host code takes the same turns.

The run on the CPU writes each answer to a file as it goes. The other waits for it there.
"""

import os
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from qdlab.compilers.quadrants.cuda.answers import ANSWERS, end, have_ended
from qdlab.compilers.quadrants.worker.device import Region, bytes_at, put
from qdlab.compilers.quadrants.worker.library import core, kernels
from qdlab.compilers.quadrants.worker.wrapping import wrap

_MOST_BYTES: Final = 64 << 20
_KINDS: Final = ("int", "uint", "float")

_Key = tuple[str, str]


class _Questions:
    """Sees every way in which a result reaches the host: an element, a return value or an array argument."""

    def __init__(self) -> None:
        self._kernel = ""
        self._arrays: list[Region] = []
        wrap(kernels.Kernel, "launch_kernel", self._call)
        wrap(core.KernelLaunchContext, "set_arg_external_array_with_shape", self._external)
        wrap(core.Program, "launch_kernel", self._launch)
        for kind in _KINDS:
            wrap(core.KernelLaunchContext, f"get_struct_ret_{kind}", partial(self._returned, kind))
            for holder in (core.SNodeCxx, core.NdarrayCxx):
                wrap(holder, f"read_{kind}", partial(self._number, (holder.__name__, kind)))

    def _call(self, original: Callable[..., Any], kernel: Any, *rest: Any, **named: Any) -> Any:
        outer = self._kernel, self._arrays
        self._kernel, self._arrays = kernel.func.__qualname__, []
        try:
            return original(kernel, *rest, **named)
        finally:
            self._kernel, self._arrays = outer

    def _external(self, original: Callable[..., Any], context: Any, index: Any, *layout: Any) -> None:
        original(context, index, *layout)
        address, size, _, gradient = layout
        self._arrays += [Region(each, size) for each in (address, gradient) if each]

    def _launch(self, original: Callable[..., Any], *arguments: Any) -> None:
        original(*arguments)
        if self._kernel and self._arrays:
            self._contents((self._kernel, "arrays"), self._arrays)

    def _returned(self, kind: str, original: Callable[..., Any], *arguments: Any) -> Any:
        return self._number((self._kernel, kind), original, *arguments)

    def _number(self, key: _Key, original: Callable[..., Any], *arguments: Any) -> Any:
        raise NotImplementedError

    def _contents(self, key: _Key, arrays: list[Region]) -> None:
        raise NotImplementedError


class Telling(_Questions):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder, self._pid, self._room = folder, os.getpid(), _MOST_BYTES
        self._file = os.open(os.path.join(folder, ANSWERS), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def _tell(self, key: _Key, size: int, answer: Callable[[], object]) -> None:
        if self._room <= 0 or os.getpid() != self._pid:
            return
        self._room -= size + 64
        if self._room > 0:
            os.write(self._file, pickle.dumps((key, answer())))
        else:
            end(self._folder)

    def _number(self, key: _Key, original: Callable[..., Any], *arguments: Any) -> Any:
        value = original(*arguments)
        self._tell(key, 0, lambda: value)
        return value

    def _contents(self, key: _Key, arrays: list[Region]) -> None:
        self._tell(key, sum(size for _, size in arrays), lambda: [bytes(bytes_at(*array)) for array in arrays])


class Asking(_Questions):
    """Past the last answer, every number is 0 and every array stays as it is."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._file = os.fdopen(os.open(os.path.join(folder, ANSWERS), os.O_RDONLY), "rb")
        self._answers: defaultdict[_Key, deque[Any]] = defaultdict(deque)
        for kind in _KINDS:
            wrap(core.SNodeCxx, f"write_{kind}", _nothing)
        for kind in ("int", "float"):
            wrap(core.NdarrayCxx, f"write_{kind}", _nothing)

    def _ask(self, key: _Key) -> Any:
        while not self._answers[key]:
            ended, start = have_ended(self._folder), self._file.tell()
            try:
                found, answer = pickle.load(self._file)
                self._answers[found].append(answer)
            except (EOFError, pickle.UnpicklingError):
                self._file.seek(start)
                if ended:
                    return None
                time.sleep(0.005)
        return self._answers[key].popleft()

    def _number(self, key: _Key, original: Callable[..., Any], *arguments: Any) -> Any:
        answer = self._ask(key)
        return answer if answer is not None else 0.0 if key[1] == "float" else 0

    def _contents(self, key: _Key, arrays: list[Region]) -> None:
        for array, data in zip(arrays, self._ask(key) or (), strict=False):
            if array.size == len(data):
                put(array.address, data)


def _nothing(*_: object) -> None:
    pass
