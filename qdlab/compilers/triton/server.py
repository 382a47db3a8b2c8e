"""Parse, compile and launch with no program. This runs in a child process that holds one release of Triton."""

import contextlib
import dataclasses
import importlib
import math
import os
import re
import sys
import tempfile
from typing import Any, Final, NamedTuple

import numpy as np

from qdlab.compilers.triton.messages import Recipe, Snapshot
from qdlab.errors import CannotRun, Expected
from qdlab.run.recorded import Recorded

_MARK: Final = "qdlab"
_FILE: Final = "step"


class Refused(Expected):
    """Triton has said why on its standard error. The argument has the snapshots so far."""


class Binary(NamedTuple):
    snapshots: list[Snapshot]
    ptx: str
    warps: int
    shared: int
    scratch: int
    """For each program."""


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
        with open(_FILE, "w", encoding="utf-8") as file:
            file.write(text)
        try:
            module = native.ir.parse_mlir_module(_FILE, context)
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


def build(text: str, recipe: Recipe) -> Binary:
    """Take a first step down to PTX."""
    library = _module("library")
    target = library.backends.GPUTarget("cuda", recipe.sm, library.WARP)
    backend = library.compiler.make_backend(target)
    options = backend.parse_options(dict(recipe.options))
    languages = library.backends.Language
    metadata = {"target": target, **vars(options)}
    made, stages, snapshots = _parse(text), dict[str, Any](), list[Snapshot]()
    context = made.context
    with _module("pipeline").followed(snapshots.append, recipe.skip):
        backend.add_stages(stages, options, languages.GLUON if recipe.is_gluon else languages.TRITON)
        phases = list(stages)
        try:
            for phase in phases[phases.index(recipe.first_phase) : phases.index("ptx") + 1]:
                made = stages[phase](made, metadata)
        except RuntimeError:
            raise Refused(snapshots) from None
    del context  # it had to outlive the module
    return Binary(snapshots, made, metadata["num_warps"], metadata["shared"], metadata["global_scratch_size"])


def launch(binary: Binary, record: Recorded) -> list[bytes]:
    """On the virtual GPU. Gives the storages afterwards."""
    from qdlab.compilers.triton import virtual
    from qdlab.execute.virtual_gpu.errors import DriverError

    scratch = binary.scratch * math.prod(record.grid)
    record = dataclasses.replace(record, warps=binary.warps, shared=binary.shared, scratch=scratch)
    storages = [np.frombuffer(each, np.uint8).copy() for each in record.before]
    try:
        with virtual.fenced(storages, record.addresses) as addresses:
            virtual.launch(virtual.load(binary.ptx), record, addresses)
    except DriverError as error:
        raise CannotRun(f"on the virtual GPU, {error}") from None
    return [each.tobytes() for each in storages]
