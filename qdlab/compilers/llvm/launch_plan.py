"""The plan for calling one of a module's kernels on arrays that are already on the GPU."""

import numpy as np

from qdlab.compilers.llvm import offload
from qdlab.errors import CannotRun
from qdlab.languages.llvm import parameters, syntax
from qdlab.languages.llvm.layout import is_word
from qdlab.languages.llvm.module import Module
from qdlab.languages.llvm.steps import modules_of
from qdlab.languages.llvm.writer import SHARED_BYTES
from qdlab.plan import Instruction, Parameter, Plan
from qdlab.run.launch import Device, Launch, Result, Shape
from qdlab.trace import Step


def dynamic_shared(module: Module, kernel: str) -> int:
    """The IR does not say how much a launch gives. A kernel that has any gets all that is left, as on the CPU."""
    shared = [each for name in module.closure([kernel]) if (each := module.globals.get(name)) and each.is_shared]
    sizes = [0 if each.initial is None else module.layout.size(each.type) for each in shared]
    return 0 if all(sizes) else max(SHARED_BYTES - sum(size + -size % 16 for size in sizes), 0) // 128 * 128


def plan(device: Module, whole: Module, kernel: str, entry: str, shapes: tuple[Shape, ...] | None) -> Plan:
    """`whole` is the module as written. `entry` is the kernel's name in the PTX, and `shapes` its grid and block."""
    function, used = whole.defined[kernel], device.closure([kernel])
    try:
        wanted, shared = parameters.of(whole, function), dynamic_shared(device, kernel)
    except CannotRun:
        return Plan(obstacle="its parameters are not all numbers and arrays")
    if copied := [name for name, each in device.globals.items() if each.is_copied and name in used]:
        return Plan(obstacle=f"it uses `{copied[0]}`, which the module's host code copies at each launch")
    if function.by_value or not all(is_word(each.type) for each in function.parameters):
        return Plan(obstacle="it takes a struct or a vector")
    if nested := [each.name for each in wanted if each.holds_pointers]:
        return Plan(obstacle=f"`{nested[0]}` points to pointers, as a list does, and not to numbers")
    given = [Parameter(each.name, "" if each.takes_any_dtype else each.dtype.name, each.is_buffer) for each in wanted]
    code: list[Instruction] = []

    def define(instruction: Instruction) -> int:
        code.append(instruction)
        return len(given) + len(code) - 1

    def constant(number: int) -> int:
        return define(Instruction("constant", "int64", literal=np.int64(number).tobytes().hex()))

    sizes = [
        define(Instruction(verb, "int64", (constant(axis), constant(size)), "" if shapes else "required"))
        for verb, shape in zip(("grid", "block"), shapes or [(1, 1, 1)] * 2, strict=True)
        for axis, size in enumerate(shape)
    ]
    define(Instruction("launch", entry, (*sizes, constant(shared), *range(len(given)))))
    return Plan(tuple(given), tuple(code))


def under_ptx_names(split: Step, inner: Device) -> Device:
    """A launch, under the names that the PTX has."""
    module = modules_of(split)[1]
    names = offload.ptx_names(module.text)

    def device(launch: Launch) -> Result:
        buffers = [each._replace(symbol=syntax.bare(names.get(each.symbol, each.symbol))) for each in launch.buffers]
        kernel = syntax.bare(names.get(launch.kernel, launch.kernel))
        return inner(launch._replace(kernel=kernel, shared=dynamic_shared(module, launch.kernel), buffers=buffers))

    return device
