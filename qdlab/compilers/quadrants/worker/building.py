"""Note what the front end knows about a kernel and the IR does not print."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.quadrants.worker.library import core, impl, qd
from qdlab.compilers.quadrants.worker.wrapping import wrap
from qdlab.languages.quadrants.kernel import Callee, Parameter

_LOOP: Final = re.compile(r"\$\d+ : (?:for|while) ")
_OF_BOUNDS: Final = re.compile(r"(?:<.*> )?\$\d+ = alloca|@\w+ = (?!.*atomic)")
_OPTIMISED: Final = re.compile(r"\] \[([^\]\n]+)\] Simplified:.*\n(kernel \{\n(?s:.*?)^\}\n)", re.MULTILINE)


@dataclass
class Build:
    parameters: dict[int, Parameter] = field(default_factory=dict[int, Parameter])
    level_marks: list[tuple[int, int]] = field(default_factory=list[tuple[int, int]])
    serial_loops: list[int] = field(default_factory=list[int])
    never_activated: list[int] = field(default_factory=list[int])
    checkpoints: list[tuple[int, ...]] = field(default_factory=list[tuple[int, ...]])
    """The outermost loops in each. One that has other statements with effects is left out."""
    stops_gradients: bool = False
    number: int | None = None
    """Its place among the captured kernels, once it is one."""


def _called(ir: str) -> list[str]:
    return re.findall(r' = call "(.*?)"', ir)


def _loops_so_far() -> int:
    return len(re.findall(r"^ +\$\d+ : for ", impl.get_runtime().compiling_callable.to_string(), re.MULTILINE))


def _outermost_so_far() -> list[str]:
    return re.findall(r"^  ([^ }].*)", impl.get_runtime().compiling_callable.to_string(), re.MULTILINE)


class Builds:
    def __init__(self) -> None:
        self._by_kernel: dict[int, Build] = {}
        self._current = Build()
        self._signatures: list[list[tuple[str, int]]] = []
        self._before_checkpoint: list[str] = []
        self._callees: dict[str, Callee] = {}
        wrap(core.Program, "create_kernel", self._create)
        wrap(importlib.import_module("quadrants.lang.kernel_arguments"), "decl_sparse_matrix", self._builder)
        wrap(importlib.import_module("quadrants.lang.func").Func, "do_compile", self._function)
        for name in ("insert_scalar_param", "insert_pointer_param", "insert_ndarray_param"):
            wrap(core.Function, name, self._function_parameter)
        for name in ("insert_scalar_param", "insert_ndarray_param"):
            wrap(core.KernelCxx, name, self._parameter)
        wrap(core, "make_external_tensor_expr", self._array)
        wrap(core.ASTBuilder, "set_graph_do_while_level_id", self._level, since=(1, 1))
        wrap(core.ASTBuilder, "strictly_serialize", self._serialize)
        for over in ("snode", "external_tensor"):
            wrap(core.ASTBuilder, f"begin_frontend_struct_for_on_{over}", self._struct_for)
        wrap(core.ASTBuilder, "begin_checkpoint", self._begin_checkpoint, since=(1, 1))
        wrap(core.ASTBuilder, "end_checkpoint", self._end_checkpoint, since=(1, 1))
        wrap(core.KernelCxx, "no_activate", self._no_activate)
        wrap(core.ASTBuilder, "stop_grad", self._stop_gradient)
        for bits in (32, 64):  # `qd.svd` of a 3x3 matrix builds one serialized loop, from C++
            wrap(core.ASTBuilder, f"sifakis_svd_f{bits}", self._serialize)

    def of(self, native_kernel: object) -> Build:
        return self._by_kernel.setdefault(id(native_kernel), Build())

    def callees(self, native_kernel: Any, log: Path) -> dict[str, Callee]:
        """Those of a kernel that has just been compiled. Each is printed only for the first kernel that calls it."""
        if not self._callees or not (names := _called(native_kernel.to_string())):
            return {}
        for name, text in _OPTIMISED.findall(log.read_text(errors="replace")):
            if name in self._callees:
                self._callees[name] = self._callees[name]._replace(text=text)
        found: dict[str, Callee] = {}
        for name in names:
            if name not in found and name in self._callees and self._callees[name].text:
                found[name] = self._callees[name]
                names += _called(found[name].text)
        return found

    def _function(self, original: Callable[..., Any], function: Any, key: Any, *rest: Any, **named: Any) -> None:
        callee = Callee([], "")
        self._callees[f"{function.func.__name__}_{function.func_id}_{key.instance_id}"] = callee
        self._signatures.append(callee.parameters)
        try:
            original(function, key, *rest, **named)
        finally:
            self._signatures.pop()

    def _function_parameter(self, original: Callable[..., Any], function: Any, dtype: Any, *rest: Any) -> Any:
        is_array = len(rest) > 1  # a call passes its extents, its data and perhaps its gradient
        for signature in self._signatures[-1:]:
            signature.append((dtype.to_string(), rest[0] + 1 + bool(rest[2]) if is_array else 0))
        return original(function, dtype, *rest)

    def _builder(self, original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        builder, parameters = original(*arguments, **named), self._current.parameters
        if self._in_kernel():
            last = max(parameters)
            parameters[last] = parameters[last]._replace(type=builder.dtype.to_string(), is_builder=True)
        return builder

    def _create(self, original: Callable[..., Any], *arguments: Any) -> Any:
        outer, self._current = self._current, Build()
        try:
            native_kernel = original(*arguments)
            self._by_kernel[id(native_kernel)] = self._current
            return native_kernel
        finally:
            self._current = outer

    @staticmethod
    def _in_kernel() -> bool:
        """A `real_func` is built in the middle of its caller."""
        return isinstance(impl.get_runtime().compiling_callable, core.KernelCxx)

    def _parameter(self, original: Callable[..., Any], kernel: Any, dtype: Any, *arguments: Any) -> Any:
        index = original(kernel, dtype, *arguments)
        flat_name = next((argument for argument in arguments if isinstance(argument, str)), "")
        name = flat_name.removeprefix("_").removeprefix("__qd_").replace("__qd_", ".") or f"argument {index[0]}"
        self._current.parameters[index[0]] = Parameter(name, dtype.to_string())
        return index

    def _array(self, original: Callable[..., Any], *arguments: Any) -> Any:
        if self._in_kernel() and getattr(arguments[-1], "name", "") == "CLAMP":
            index = arguments[2][0]
            self._current.parameters[index] = self._current.parameters[index]._replace(clamped=True)
        return original(*arguments)

    def _level(self, original: Callable[..., Any], builder: Any, level: int) -> Any:
        so_far = impl.get_runtime().compiling_callable.to_string()
        self._current.level_marks.append((len(re.findall(r"^ +[^ }]", so_far, re.MULTILINE)), level))
        return original(builder, level)

    def _serialize(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """It applies to the next loop."""
        if self._in_kernel():
            self._current.serial_loops.append(_loops_so_far())
        return original(*arguments)

    def _struct_for(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """`serialize=True` gives it one thread on the CPU, and does nothing to it on a GPU."""
        serial = self._current.serial_loops
        if serial and self._in_kernel() and impl.current_cfg().arch != qd.cpu and serial[-1] == _loops_so_far():
            serial.pop()
        return original(*arguments)

    def _begin_checkpoint(self, original: Callable[..., Any], builder: Any) -> Any:
        self._before_checkpoint = _outermost_so_far()
        return original(builder)

    def _end_checkpoint(self, original: Callable[..., Any], builder: Any) -> Any:
        before, after = self._before_checkpoint, _outermost_so_far()
        if all(_LOOP.match(line) or _OF_BOUNDS.match(line) for line in after[len(before) :]):
            counts = [sum(bool(_LOOP.match(line)) for line in lines) for lines in (before, after)]
            self._current.checkpoints.append(tuple(range(*counts)))
        return original(builder)

    def _no_activate(self, original: Callable[..., Any], kernel: Any, node: Any) -> Any:
        self._current.never_activated.append(node.id)
        return original(kernel, node)

    def _stop_gradient(self, original: Callable[..., Any], *arguments: Any) -> Any:
        self._current.stops_gradients = True
        return original(*arguments)
