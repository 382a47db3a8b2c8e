"""Read an entry function that only works out sizes, allocates and launches into a plan. This runs in the engine."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from qdlab.languages.mlir import kernels
from qdlab.languages.mlir.bindings import Operation, Value
from qdlab.languages.mlir.lower import functions
from qdlab.languages.mlir.lower.reading import DYNAMIC, attribute, bit_patterns, integers, number_of, symbol, type_of
from qdlab.languages.mlir.lower.translator import body_of, segments
from qdlab.languages.mlir.types import Type, Unsupported
from qdlab.plan import Instruction, Parameter, Plan
from qdlab.run.cpu.builder import bits_of
from qdlab.run.cuda import launch_plan

_PREDICATES: Final = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_NO_EFFECT: Final = ("memref.dealloc", "gpu.dealloc", "gpu.wait", "gpu.host_register", "gpu.host_unregister")


def plan(root: Operation, function: Operation, names: Sequence[str]) -> Plan:
    try:
        return _Planner(root).read(function, names)
    except Unsupported as error:
        return Plan(obstacle=f"its host code has {error.args[0]}, and only sizes, allocations and launches can be run")


def _dtype(shaped: Type) -> str:
    element = shaped.element if shaped.is_buffer else shaped
    lane = element.lanes[0] if element.family == "scalar" and not element.text.startswith(("!", "(")) else "bf16"
    if lane == "bf16" or bits_of(lane) not in (1, 8, 16, 32, 64) or shaped.family == "tensor" or not shaped.ranked:
        raise Unsupported(f"a value of type `{shaped.text}`")
    return shaped.dtype.name


def _parameter(name: str, shaped: Type) -> Parameter:
    if not shaped.is_buffer:
        return Parameter(name, _dtype(shaped), is_array=False)
    if shaped.offset or "affine_map" in shaped.text:
        raise Unsupported(f"a parameter of type `{shaped.text}`")
    return Parameter(name, _dtype(shaped), True, shaped.shape, shaped.strides if "strided<" in shaped.text else None)


class _Planner:
    """A memref is the numbers of the values in its descriptor: the array twice, the offset, the sizes, the strides."""

    def __init__(self, root: Operation) -> None:
        unique = kernels.unique_names(kernels.holders(root)).items()
        self._kernels: dict[tuple[str, ...], tuple[Operation, str]] = {
            (attribute(op.parent, "sym_name").value, attribute(op, "sym_name").value): (op, name) for op, name in unique
        }
        self._code: list[Instruction] = []
        self._values: dict[Value, list[int]] = {}
        self._whole: dict[int, list[int]] = {}
        self._count = 0

    def read(self, function: Operation, names: Sequence[str]) -> Plan:
        arguments = list(body_of(function).arguments)
        parameters = tuple(_parameter(name, type_of(value)) for name, value in zip(names, arguments, strict=True))
        self._count = len(parameters)
        for at, value in enumerate(arguments):
            self._values[value] = self._descriptor(at, type_of(value)) if parameters[at].is_array else [at]
        for op in body_of(function).operations:
            results = [list[int]() for _ in op.results] if op.name in _NO_EFFECT else self._operation(op)
            self._values.update(zip(op.results, results, strict=False))
        return Plan(parameters, tuple(self._code))

    def _define(self, verb: str, text: str, operands: Sequence[int] = (), literal: str = "") -> int:
        self._code.append(Instruction(verb, text, tuple(operands), literal))
        return self._count + len(self._code) - 1

    def _constant(self, number: int) -> int:
        return self._define("constant", "int64", literal=np.int64(number).tobytes().hex())

    def _descriptor(self, array: int, shaped: Type) -> list[int]:
        axes = [self._constant(axis) for axis in range(len(shaped.shape))]
        layout = [self._define(verb, "int64", (array, axis)) for verb in ("size", "stride") for axis in axes]
        self._whole[array] = [array, array, self._constant(0), *layout]
        return self._whole[array]

    def _mixed(self, static: Sequence[int | None], dynamic: Sequence[Value]) -> list[int]:
        rest = iter(dynamic)
        return [
            self._values[next(rest)][0] if each in (None, DYNAMIC) else self._constant(each or 0) for each in static
        ]

    def _as_a_whole(self, lanes: list[int]) -> int:
        if len(lanes) > 1 and lanes != self._whole[lanes[0]]:
            raise Unsupported("a view that it copies or returns")
        return lanes[0]

    def _operation(self, op: Operation) -> list[list[int]]:
        name, given = op.name, [self._values[value] for value in op.operands]
        verb = _PREDICATES[number_of(op, "predicate")] if name == "arith.cmpi" else name.removeprefix("arith.")
        if verb in launch_plan.ARITHMETIC and all(len(lanes) == 1 for lanes in given):
            return [[self._define(verb, _dtype(type_of(op.result)), [lanes[0] for lanes in given])]]
        if name == "arith.constant":
            shaped = type_of(op.result)
            dtype, bits = (
                _dtype(shaped),
                bit_patterns(attribute(op, "value"), shaped)[0] % (1 << bits_of(shaped.lanes[0])),
            )
            return [[self._define("constant", dtype, literal=bits.to_bytes(shaped.size, "little").hex())]]
        if name == "memref.dim" and getattr(axis := op.operands[1].owner, "name", "") == "arith.constant":
            return [[given[0][3 + number_of(axis, "value")]]]
        if name == "memref.cast" and all(type_of(value).ranked for value in (op.operands[0], op.result)):
            return given
        if name == "memref.extract_strided_metadata":
            return [[*given[0][:2], self._constant(0)], *([lane] for lane in given[0][2:])]
        if name == "memref.reinterpret_cast":
            parts = zip(("static_offsets", "static_sizes", "static_strides"), segments(op)[1:], strict=True)
            layout = [lane for part, dynamic in parts for lane in self._mixed(integers(attribute(op, part)), dynamic)]
            return [[*given[0][:2], *layout]]
        if name in ("memref.alloc", "gpu.alloc") and not any(
            mark in (shaped := type_of(op.results[0])).text for mark in ("strided<", "affine_map")
        ):
            shaped = type_of(op.results[0])
            sizes = self._mixed(shaped.shape, segments(op)[name == "gpu.alloc"])
            return [self._descriptor(self._define("allocate", _dtype(shaped), sizes), shaped), []]
        if name in ("memref.copy", "gpu.memcpy"):
            target, source = map(self._as_a_whole, given[::-1] if name == "memref.copy" else given[-2:])
            self._define("copy", "", (target, source))
        elif name == "func.return":
            self._define("return", "", [self._as_a_whole(lanes) for lanes in given])
        elif name == "gpu.launch_func":
            self._launch(op)
        else:
            raise Unsupported(f"a `{name}`")
        return [[]]

    def _launch(self, op: Operation) -> None:
        groups, (kernel, name) = segments(op), self._kernels[symbol(attribute(op, "kernel"))[-2:]]
        if groups[7] or kernel.name != "llvm.func":
            raise Unsupported("a launch in clusters" if groups[7] else "a kernel that was not lowered")
        sizes = [self._values[group[0]][0] for group in groups[1:7]]
        shared = self._values[groups[10][0]][0] if groups[10] else self._constant(0)
        given, wanted = [self._values[value] for value in groups[11]], functions.parameter_types(kernel)
        lanes = [lane for each in given for lane in each]
        lanes = lanes if len(lanes) == len(wanted) else [each[0] for each in given]  # the bare-pointer convention
        if len(lanes) != len(wanted):
            raise Unsupported("a launch whose arguments are not its kernel's parameters")
        has_narrow_indices = all(each.text != "i64" for each in wanted)
        passed = [
            self._define("trunci", "int32", [lane]) if has_narrow_indices and each.text == "i32" else lane
            for lane, each in zip(lanes, wanted, strict=True)
        ]
        self._define("launch", name, [*sizes, shared, *passed])
