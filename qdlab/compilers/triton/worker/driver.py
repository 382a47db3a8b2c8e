"""The virtual GPU as a driver of Triton's."""

import contextlib
import importlib
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Final

from qdlab.compilers.python import script
from qdlab.compilers.python.importing import AfterImport
from qdlab.compilers.triton import virtual
from qdlab.compilers.triton.library import backends, nvidia_driver, testing, triton
from qdlab.compilers.triton.worker import torch_cuda
from qdlab.compilers.triton.worker.arguments import Bound
from qdlab.execute.virtual_gpu.driver import MULTIPROCESSORS
from qdlab.execute.virtual_gpu.errors import DriverError, Lack
from qdlab.run.cpu import layout
from qdlab.run.cuda import occupancy

_MOST_FENCED: Final = 1 << 30
_REGISTER_COUNT: Final = re.compile(rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", re.DOTALL)
"""EIATTR_REGCOUNT in a cubin."""
_UNTIMED: Final = "With no GPU nothing is timed: a benchmark runs its function once, and gives NaN."


class Code:
    """A compiled kernel."""

    def __init__(self, kernel: Any) -> None:
        self._name, self._module = kernel.name, virtual.Module(kernel.asm.get("ptx", ""))
        texts = (kernel.asm.get(kind, "") for kind in ("source", "ttir", "ttgir"))
        self.uses_addresses = any("tt.int_to_ptr" in text or "tt.ptr_to_int" in text for text in texts)
        """Whether it could tell a tensor from its copy."""

    def launch(self, bound: Bound) -> str:
        """Gives what it printed."""
        addresses = bound.record.addresses
        stays = self.uses_addresses or bound.obstacle or bound.size > _MOST_FENCED
        try:
            with contextlib.nullcontext(addresses) if stays else virtual.fenced(bound.contents(), addresses) as places:
                printed = self._module.launch(bound.record, places)
        except Lack as lack:
            raise RuntimeError(f"The virtual GPU cannot run `{self._name}`: {lack}") from None
        except DriverError as error:
            raise RuntimeError(f"Triton Error [CUDA]: on the virtual GPU, {error}") from None
        if printed:
            script.flush_output()
            os.write(1, printed.encode())
        return printed


def is_capturing() -> bool:
    """Whether launches on the real GPU go into a CUDA graph, which reading their memory would break."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_current_stream_capturing()


def on_gpu(launch: Callable[[], None]) -> str:
    """A launch on the real one. What it prints goes straight to the output."""
    launch()
    if (torch := sys.modules.get("torch")) and not is_capturing():
        torch.cuda.synchronize()
    return ""


class _Utilities:
    def __init__(self, sm: int) -> None:
        self._sm = sm

    def get_device_properties(self, _device: object) -> dict[str, int]:
        return {
            "max_shared_mem": occupancy.most_shared(self._sm),
            "max_num_regs": 1 << 16,
            "multiprocessor_count": MULTIPROCESSORS,
            "warpSize": layout.WARP,
            "sm_clock_rate": 1_000_000,
            "mem_clock_rate": 1_000_000,
            "mem_bus_width": 64,
        }

    def load_binary(self, _name: str, cubin: bytes, *_: object) -> tuple[int, ...]:
        """The module, the function, its registers, its spills and the most threads that a block may have."""
        registers = max((found[0] for found in _REGISTER_COUNT.findall(cubin)), default=1)
        return 1, 1, registers, 0, layout.MOST_THREADS

    def unload_module(self, _module: object) -> None:
        pass

    def set_printf_fifo_size(self, _size: int) -> None:
        pass


class _Driver:
    def __init__(self, sm: int, launcher: type) -> None:
        self.utils, self.launcher_cls, self._sm = _Utilities(sm), launcher, sm

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, _device: object) -> None:
        pass

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_device_capability(self, _device: object = None) -> tuple[int, int]:
        return divmod(self._sm, 10)

    def get_current_target(self) -> Any:
        return backends.GPUTarget("cuda", self._sm, layout.WARP)

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return importlib.import_module("torch").cuda

    def get_benchmarker(self) -> Any:
        return testing.do_bench

    def map_python_to_cpp_type(self, spelled: str) -> str:
        return nvidia_driver.ty_to_cpp(spelled)


def attach(sm: int, launcher: type, note: Callable[[str], None]) -> None:
    def do_bench(fn: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, **_more: Any) -> Any:
        note(_UNTIMED)
        fn()
        return [math.nan for _ in quantiles] if quantiles and len(quantiles) > 1 else math.nan

    drivers = triton.runtime.driver
    drivers._default = _Driver(sm, launcher)
    drivers.set_active(drivers.default)
    testing.do_bench = testing.do_bench_cudagraph = do_bench
    AfterImport("torch", lambda torch: torch_cuda.install(torch, sm, note)).install()
