"""Between the notebook and a module's entry function: arrays that lie on a GPU, and the results that go back."""

import keyword
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qdlab.errors import QdlabError
from qdlab.run.cuda import cupy_device
from qdlab.run.values import Values


class Exchange:
    """The checks run on the CPU, so a CuPy argument is copied to the host, and back if it changed."""

    def __init__(self, variables: dict[str, Any] | None, out: str | None) -> None:
        self.variables, self._out = variables, out
        self._copies: dict[object, tuple[Any, NDArray[Any]]] = {}

    def on_host(self, value: Any) -> object:
        if not cupy_device.is_array(value):
            return value
        view = value.data.ptr, value.shape, value.strides, value.dtype
        if view not in self._copies:
            if any(cupy_device.overlap(value, other) for other, _ in self._copies.values()):
                raise QdlabError("Two of the CuPy arrays overlap in part; pass a copy of one of them.")
            self._copies[view] = value, cupy_device.download(value)
        return self._copies[view][1]

    def hand_back(self, given: Values, changed: Values, results: Values) -> None:
        names = [name.strip() for name in (self._out or "").split(",") if name.strip()]
        if names and (len(names) != len(results) or any(not n.isidentifier() or keyword.iskeyword(n) for n in names)):
            raise QdlabError(f"--out must be {len(results)} variable name(s), one for each result, not {self._out!r}.")
        written = [name for name in changed if name in given and given[name].flags.writeable]
        for name in written:
            given[name][...] = changed[name]
        for array, copy in self._copies.values():
            if any(np.may_share_memory(copy, given[name]) for name in written):
                cupy_device.upload(array, copy)
        if self.variables is not None:
            self.variables.update((name, each.copy()[()]) for name, each in zip(names, results.values(), strict=False))
