"""Give a launch's arguments and memory to the kernel's own Python, and take its results."""

import re
from collections.abc import Sequence
from typing import Any, Final, cast

import numpy as np

from qdlab.compilers.python.pickling import is_data_oriented
from qdlab.compilers.quadrants.contents import RETURNED, element_shape
from qdlab.compilers.quadrants.messages import Interpreted, Launching
from qdlab.compilers.quadrants.worker.library import impl, parameters_of
from qdlab.compilers.quadrants.worker.python import functions
from qdlab.compilers.quadrants.worker.python.expressions import World
from qdlab.compilers.quadrants.worker.python.host import Constant, Host
from qdlab.compilers.quadrants.worker.python.numbers import LeftOut, Numbers, require
from qdlab.compilers.quadrants.worker.python.places import Place, Storage
from qdlab.compilers.quadrants.worker.python.statements import Frame, is_template
from qdlab.languages.quadrants.kernel import Compiling
from qdlab.languages.quadrants.lower.datatypes import SCALARS
from qdlab.run.values import Values

_FUEL: Final = 20_000
"""Expressions, over all of a kernel's launches."""
_MOST_LAUNCHES: Final = 8
_MOST_BYTES: Final = 1 << 20
_OF_THE_PROGRAM: Final = (
    LeftOut, ArithmeticError, LookupError, AttributeError, TypeError, ValueError, OSError, SyntaxError, RecursionError,
)  # fmt: skip
"""What Python raises at things that only Quadrants gives a meaning."""


def _parts(result: Any) -> Sequence[Any]:
    return cast(Sequence[Any], result) if isinstance(result, tuple) else [] if result is None else [result]


class Interpreter:
    """For one instantiation of a kernel."""

    def __init__(self, kernel: Any, compiling: Compiling, ir: str) -> None:
        self._kernel, self._compiling, self._host = kernel, compiling, Host()
        self._types = set(re.findall(r"\bf(?:32|64)\b", ir)) | {compiling.options["default_fp"]}
        self._is_plain = compiling.autodiff == "none" and compiling.is_dense
        self._fuel = _FUEL if self._is_plain else 0
        self._is_revisited = False

    def refuel(self) -> None:
        """For a later stretch. The host's values stay those that the kernel was compiled with."""
        self._fuel, self._is_revisited = _FUEL if self._is_plain else 0, True

    def wants(self, launch: int, size: int) -> bool:
        self._fuel = self._fuel if launch <= _MOST_LAUNCHES and size <= _MOST_BYTES else 0
        return self._fuel > 0

    def run(self, arguments: Sequence[Any], launch: Launching, before: Values) -> Interpreted | None:
        values = {name: each.copy() for name, each in before.items()}
        options = self._compiling.options
        mixes = len(self._types | {f"f{8 * each.itemsize}" for each in values.values() if each.dtype.kind == "f"}) > 1
        n = Numbers(SCALARS[options["default_ip"]].dtype, SCALARS[options["default_fp"]].dtype, mixes_floats=mixes)
        shorts = impl.get_runtime().short_circuit_operators
        self._host.is_sealed = launch.number > 1 or self._is_revisited
        world = World(n, self._host, lambda field: self._field(field, values), shorts, self._fuel)
        try:
            with np.errstate(all="raise", under="ignore"):
                require(len({array.segment for array in launch.arrays.values()}) == len(launch.arrays))
                result = Frame(world, self._kernel.func, self._arguments(n, arguments, values)).run()
                returns = [each.item() for part in _parts(result) for each in n.typed(part).flat]
        except _OF_THE_PROGRAM:
            return None
        finally:
            # Later launches would need the program's objects to be kept alive.
            self._fuel = 0 if any(map(is_data_oriented, arguments)) else world.fuel
            self._host = self._host if self._fuel else Host()
        return Interpreted(values, returns, {name or RETURNED: place for name, place in world.places.items()})

    def _arguments(self, n: Numbers, given: Sequence[Any], values: Values) -> dict[str, Any]:
        found: dict[str, Any] = {}
        parameters = {each.name: each for each in self._compiling.parameters.values()}
        declared = [meta for meta in parameters_of(self._kernel) if not is_template(meta.annotation)]
        # With more, members of an object are passed too, and are no constants.
        require(len(self._compiling.parameters) <= len(declared))
        for at, (meta, value) in enumerate(zip(parameters_of(self._kernel), given, strict=True)):
            kind, name = meta.annotation, meta.name
            if is_template(kind):
                known = self._host.argument(at, value)
                found[name] = n.typed(known.rows) if isinstance(known, Constant) else known
            elif name in values and name in parameters:
                require(not getattr(value, "_qd_layout", None) and not parameters[name].is_builder)
                require(getattr(getattr(kind, "layout", None), "name", "AOS") != "SOA")
                rank = values[name].ndim - len(element_shape(parameters[name].type))
                found[name] = Storage(name, values[name], rank)
            else:
                scalar = kind if functions.is_scalar_type(kind) else kind.dtype
                typed = np.array(value.to_list() if hasattr(value, "to_list") else value, functions.dtype_of(n, scalar))
                found[name] = Place(typed.reshape(() if scalar is kind else kind.get_shape()))
        return found

    def _field(self, field: Any, values: Values) -> Storage:
        places = tuple(member.ptr.snode().id for member in field._get_field_members())
        named = next((each for each in self._compiling.fields if each.places == places), None)
        if named is None or named.axes or any(self._compiling.nodes[places[0]].origin):
            raise LeftOut
        is_hidden = any(each.name == named.name for each in self._compiling.parameters.values())
        require(not is_hidden and [each.name for each in self._compiling.fields].count(named.name) == 1)
        require(values[named.name].shape == (*field.shape, *named.element_shape))
        return Storage(named.name, values[named.name], len(field.shape))
