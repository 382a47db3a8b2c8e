"""Compile LLVM IR to PTX with llvmlite. LLVM aborts on what it cannot select, so call this in a child process."""

import functools
import importlib
import re
from pathlib import Path
from typing import Any, Final

from qdlab.run.cuda import line_info

DEFAULT_SM: Final = 80
_VERSIONS: Final = {88: 90, 100: 86, 103: 88, 110: 90, 120: 87, 121: 88}
"""The oldest PTX that has each newer target, so that the oldest driver will do. The others take 8.0."""
_TRIPLE: Final = "nvptx64-nvidia-cuda"
_DRIVER_FUNCTIONS: Final = frozenset({"malloc", "free", "vprintf", "__assertfail"})
_MATH: Final = r"a?(?:sin|cos|tan)h?|atan2|cbrt|erfc?|exp2?|expm1|log(?:2|10|1p)?|pow"
_MATH_NAME: Final = re.compile(rf"@(?:llvm\.)?({_MATH})(f|\.f32|\.f64)?(?=\()")
_DYNAMIC_SHARED: Final = re.compile(r"\binternal (addrspace\(3\) global \[0 x \w+\]) (?:undef|poison)")
"""How MLIR spells dynamic shared memory. LLVM would optimise it as an object of no size."""


class PtxError(Exception):
    """The module cannot run on a GPU as it stands. The message says why."""


def libdevice() -> Path | None:
    from cuda import pathfinder

    try:
        return Path(pathfinder.find_bitcode_lib("device"))
    except pathfinder.BitcodeLibNotFoundError:
        return None


@functools.cache
def _machine(sm: int, level: int) -> tuple[Any, Any]:
    llvm: Any = importlib.import_module("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = f"+ptx{_VERSIONS.get(sm, 80)}"
    return llvm, llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=f"sm_{sm}", features=features, opt=level)


def _with_device_math(text: str) -> str:
    """The GPU has no libm. Calls of it, and the intrinsics that would become such calls, go to libdevice."""
    declared = set(re.findall(r"^declare [^@]*(@[\w.]+)", text, re.MULTILINE))

    def rename(found: re.Match[str]) -> str:
        return f"@__nv_{found[1]}{'f' * (found[2] in ('f', '.f32'))}" if found[0] in declared else found[0]

    return _MATH_NAME.sub(rename, text)


def compile_module(text: str, sm: int = DEFAULT_SM, *, optimised: bool = True, located: bool = False) -> str:
    """If it is `located`, the PTX is for `line_info.traced`."""
    llvm, machine = _machine(sm, 2 * optimised)
    try:
        text = _DYNAMIC_SHARED.sub(r"external \1", _with_device_math(text))
        if located:
            text = line_info.numbered(text, lambda plain: str(llvm.parse_assembly(plain)))
        module = llvm.parse_assembly(text)
    except RuntimeError as error:
        raise PtxError(
            f"llvmlite cannot read its LLVM IR ({str(error).partition('error: ')[2].splitlines()[0]})"
        ) from None
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    own = {function.name for function in module.functions if not function.is_declaration}
    needed = {function.name for function in module.functions} - own - _DRIVER_FUNCTIONS
    if foreign := sorted(
        name for name in needed if not name.startswith(("llvm.", "__nv_")) and text.count(f"@{name}") > 1
    ):
        raise PtxError(f"it calls `{foreign[0]}`, which only the host has")
    if any(name.startswith("__nv_") for name in needed):
        _link_libdevice(llvm, module, own)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2 * optimised))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def _link_libdevice(llvm: Any, module: Any, own: set[str]) -> None:
    path = libdevice()
    if path is None:
        raise PtxError("its math functions need NVIDIA's libdevice; run: pip install nvidia-nvvm")
    library = llvm.parse_bitcode(path.read_bytes())
    library.triple, library.data_layout = module.triple, module.data_layout
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "linkonce_odr"  # so that only what is called comes along
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name not in own:
            function.linkage = "internal"


def compile_or_explain(text: str, sm: int = DEFAULT_SM, located: bool = False) -> tuple[str | None, str]:
    """For a caller in another process: the PTX, or why there is none."""
    try:
        return compile_module(text, sm, located=located), ""
    except PtxError as error:
        return None, str(error)
