"""The plan for calling one of a module's kernels on arrays that are already on the GPU."""

import numpy as np

from qdlab.compilers.adapter import CannotRun
from qdlab.compilers.llvm import arguments
from qdlab.compilers.llvm.layout import NoLayout
from qdlab.compilers.llvm.module import Module
from qdlab.plan import Instruction, Parameter, Plan
from qdlab.run import image
from qdlab.run.launch import Shape


def dynamic_shared(module: Module, kernel: str) -> int:
    """The IR does not say how much a launch gives. A kernel that has any gets all that is left, as on the CPU."""
    shared = [each for name in module.closure([kernel]) if (each := module.globals.get(name)) and each.is_shared]
    sizes = [0 if each.initial is None else module.layout.size(each.type) for each in shared]
    return 0 if all(sizes) else max(image.SHARED_BYTES - sum(size + -size % 16 for size in sizes), 0) // 128 * 128


def plan(device: Module, whole: Module, kernel: str, entry: str, shapes: tuple[Shape, ...] | None) -> Plan:
    """`whole` is the module as written. `entry` is the kernel's name in the PTX, and `shapes` its grid and block."""
    function, used = whole.defined[kernel], device.closure([kernel])
    try:
        wanted, shared = arguments.parameters(whole, function), dynamic_shared(device, kernel)
    except (CannotRun, NoLayout):
        return Plan(obstacle="its parameters are not all numbers and arrays")
    if copied := [name for name, each in device.globals.items() if each.is_copied and name in used]:
        return Plan(obstacle=f"it uses `{copied[0]}`, which the module's host code copies at each launch")
    if function.by_value or [each.type for each in wanted] != [each.type for each in function.parameters]:
        return Plan(obstacle="it takes a struct or a vector")
    if nested := [each.name for each in wanted if each.element == "ptr"]:
        return Plan(obstacle=f"`{nested[0]}` points to pointers, as a list does, and not to numbers")
    parameters = [
        Parameter(each.name, "bool" if each.type == "i1" else arguments.dtype_of(each.type).name, is_array=False)
        if each.type != "ptr"
        else Parameter(each.name, "", is_array=True)
        if each.is_mixed or each.element in ("", "i1", "i8")
        else Parameter(each.name, arguments.dtype_of(each.element).name, is_array=True)
        for each in wanted
    ]
    code: list[Instruction] = []

    def define(instruction: Instruction) -> int:
        code.append(instruction)
        return len(parameters) + len(code) - 1

    def constant(number: int) -> int:
        return define(Instruction("constant", "int64", literal=np.int64(number).tobytes().hex()))

    sizes = [
        define(Instruction(verb, "int64", (constant(axis), constant(size)), "" if shapes else "required"))
        for verb, shape in zip(("grid", "block"), shapes or [(1, 1, 1)] * 2, strict=True)
        for axis, size in enumerate(shape)
    ]
    define(Instruction("launch", entry, (*sizes, constant(shared), *range(len(parameters)))))
    return Plan(tuple(parameters), tuple(code))
