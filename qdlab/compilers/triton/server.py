"""Parse, compile and launch with no program. This runs in a child process that holds one release of Triton."""

import contextlib
import dataclasses
import importlib
import math
import os
import re
import sys
import tempfile
import time
from typing import Any, Final, NamedTuple

import numpy as np

from qdlab.compilers.triton.messages import FILE, Recipe, Snapshot
from qdlab.errors import CannotRun, Expected
from qdlab.run.cpu.layout import WARP
from qdlab.run.recorded import Recorded

_MARK: Final = "qdlab"


class Refused(Expected):
    """Triton has said why on its standard error. The argument has the snapshots so far."""


class Binary(NamedTuple):
    snapshots: list[Snapshot]
    ptx: str
    needs: tuple[int, int, int] | None = None
    """Each program's warps and its bytes of shared and of scratch memory, if the passes that settle them have run."""


def _module(name: str) -> Any:
    return importlib.import_module(f"qdlab.compilers.triton.{name}")


def hold(release: str | None) -> tuple[str, str]:
    """Gives Triton's version and its folder. Every other function needs this first."""
    if "triton" not in sys.modules:
        sys.path[:0] = filter(None, [release])
        for name in ("TRITON_INTERPRET", "MLIR_ENABLE_DUMP"):
            os.environ.pop(name, None)
    return _module("library").VERSION, _module("library").FOLDER


def _parse(text: str) -> Any:
    native = _module("library").native
    context = native.ir.context()
    native.ir.load_dialects(context)
    native.nvidia.load_dialects(context)
    with tempfile.TemporaryDirectory(prefix="qdlab-") as folder, contextlib.chdir(folder):
        with open(FILE, "w", encoding="utf-8") as file:
            file.write(text)
        try:
            module = native.ir.parse_mlir_module(FILE, context)
        except RuntimeError:
            raise Refused([]) from None
    module.context = context
    return module


def reprint(text: str) -> str:
    return _parse(text).str()


def generic(text: str) -> str:
    """The bindings cannot ask for this form, but MLIR prints it for invalid IR, such as an attribute of no dialect."""
    module, ir = _parse(text), _module("library").native.ir
    module.set_attr(_MARK, ir.builder(module.context).get_int32_attr(0))
    printed = re.sub(rf"(, )?\b{_MARK} = 0 : i32(?(1)|(?:, )?)", "", module.str())
    return re.sub(r'(?<=["#!])nvgpu\.', "nvg.", printed)  # up to 3.5, it has the name of one of MLIR's own dialects


def build(text: str, recipe: Recipe, done: int = 0) -> Binary:
    """Take a step down to PTX. So many passes of its phase are `done`. In the phase `ptx`, it is LLVM IR."""
    library = _module("library")
    library.native.llvm.init_targets()
    target = library.backends.GPUTarget("cuda", recipe.sm, WARP)
    backend = library.compiler.make_backend(target)
    options = backend.parse_options(dict(recipe.options))
    languages = library.backends.Language
    metadata: dict[str, Any] = {"target": target, **vars(options)}
    # The module holds its context, and must outlive the stages.
    made = first = text if recipe.first_phase == "ptx" else _parse(text)
    stages, snapshots = dict[str, Any](), list[Snapshot]()
    with _module("pipeline").followed(snapshots.append, recipe.skip, done):
        backend.add_stages(stages, options, languages.GLUON if recipe.is_gluon else languages.TRITON)
        phases = list(stages)
        try:
            for phase in phases[phases.index(recipe.first_phase) : phases.index("ptx") + 1]:
                made = stages[phase](made, metadata)
        except (RuntimeError, AssertionError):
            raise Refused(snapshots) from None
    if isinstance(first, str):
        return Binary(snapshots, made)
    return Binary(snapshots, made, (metadata["num_warps"], metadata["shared"], metadata["global_scratch_size"]))


def launch(binary: Binary, record: Recorded) -> Recorded:
    """On the virtual GPU."""
    from qdlab.compilers.triton import virtual
    from qdlab.execute.virtual_gpu.errors import DriverError

    record = needing(binary, record)
    storages = [np.frombuffer(each, np.uint8).copy() for each in record.before]
    start = time.perf_counter()
    try:
        with virtual.fenced(storages, record.addresses) as addresses:
            printed = virtual.Module(binary.ptx).launch(record, addresses)
    except DriverError as error:
        raise CannotRun(f"on the virtual GPU, {error}") from None
    after = [each.tobytes() for each in storages]
    return dataclasses.replace(record, after=after, printed=printed, seconds=time.perf_counter() - start)


def needing(binary: Binary, record: Recorded) -> Recorded:
    """The launch, with the resources that this code takes."""
    if binary.needs is None:
        return record
    warps, shared, scratch = binary.needs
    return dataclasses.replace(record, warps=warps, shared=shared, scratch=scratch * math.prod(record.grid))
