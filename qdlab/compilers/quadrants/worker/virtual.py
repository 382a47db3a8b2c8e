"""Give Quadrants' CUDA back end the virtual GPU, when it first looks for a real one."""

import contextlib
import ctypes
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Generator, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

from qdlab.compilers.quadrants.messages import UNEMULATED
from qdlab.compilers.quadrants.worker import dumping, wrapping
from qdlab.compilers.quadrants.worker.library import configured, core, overridden
from qdlab.execute.virtual_gpu import driver, library
from qdlab.execute.virtual_gpu.errors import DriverError, Status
from qdlab.execute.virtual_gpu.graphs import Condition
from qdlab.run.cuda import ptx, ptx_text
from qdlab.run.launch import Launch

_FEW_BLOCKS: Final = 8
_SEES_ITS_GRID: Final = re.compile(r"shared|internal call|\bcall\b")
_FOREIGN: Final = re.compile(r"cu(?:sparse|solver|blas)", re.IGNORECASE)
_TENSORS: Final = re.compile(r"Torch not compiled with CUDA|NVIDIA driver|No CUDA GPUs|'CUDA' backend|cudaError")
_NOT_YIELDED: Final = -1


class _Prebuilt(NamedTuple):
    sizes: tuple[int, ...]
    run: Callable[..., None]

    def __call__(self, _launch: Launch, parameters: Sequence[bytes]) -> None:
        self.run(*(int.from_bytes(each, "little", signed=True) for each in parameters))


def _prebuilt(gpu: driver.Driver) -> dict[str, _Prebuilt]:
    """The kernels that steer its graphs (`runtime/cuda/*.cu`). It has them only as machine code."""
    word = ctypes.c_int32.from_address

    def is_raised(slot: int) -> bool:
        return word(ctypes.c_size_t.from_address(slot).value).value != 0

    def gate(handle: int, checkpoint: int, resume: int) -> None:
        gpu.thing(handle, Condition).value = checkpoint >= word(resume).value

    def check_for_yield(slot: int, checkpoint: int, signal: int, resume: int) -> None:
        if word(resume).value <= checkpoint and word(signal).value == _NOT_YIELDED and is_raised(slot):
            word(signal).value, word(resume).value = checkpoint, (1 << 31) - 1

    def repeat(handle: int, slot: int) -> None:
        gpu.thing(handle, Condition).value = is_raised(slot)

    def repeat_unless_yielded(handle: int, slot: int, signal: int, resume: int) -> None:
        gpu.thing(handle, Condition).value = goes_on = is_raised(slot) and word(signal).value == _NOT_YIELDED
        if goes_on:
            word(resume).value = 0

    return {
        "_qd_checkpoint_if_gate": _Prebuilt((8, 4, 8), gate),
        "_qd_checkpoint_yield_check": _Prebuilt((8, 4, 8, 8), check_for_yield),
        "_qd_graph_do_while_cond": _Prebuilt((8, 8), repeat),
        "_qd_graph_do_while_cond_with_yield": _Prebuilt((8, 8, 8, 8), repeat_unless_yielded),
    }


class VirtualGpu:
    def __init__(self, sm: int | None, *, is_hidden: bool) -> None:
        """With no `sm`, there is none. If it `is_hidden`, only `qd.init` finds it, and a test's own probe does not."""
        self.is_hidden = is_hidden
        self._driver: driver.Driver | None = None
        self.obstacle: str | None = None
        """Why it could not be."""
        self.keeps_grids = False
        """Whether the program has chosen its own."""
        self._sm = sm
        if sm:
            wrapping.wrap(core, "with_cuda", self._look)
            wrapping.wrap(core.Program, "compile_kernel", self._compile)

    def _look(self, original: Callable[[], bool]) -> bool:
        if self.is_hidden:
            return False
        if self._sm and not (self.is_attached or self.obstacle):
            try:
                self._attach(self._sm)
            except (library.NoDriver, DriverError, OSError) as reason:
                self.obstacle = str(reason)
        return original()

    def _attach(self, sm: int) -> None:
        if sys.platform != "linux":
            raise library.NoDriver("Quadrants has its CUDA back end only for Linux")
        gpu = driver.Driver(sm, lack, lambda error: wrapping.report_failure(error, "emulating the GPU"))
        gpu.prebuilt, gpu.rewrite = _prebuilt(gpu), dumping.without_nonce
        gpu.attach(str(library.for_client(Path(core.__file__))))
        self._driver = gpu

    @property
    def is_attached(self) -> bool:
        return self._driver is not None

    @contextlib.contextmanager
    def unoptimised(self, entries: Collection[str]) -> Generator[None]:
        """A module with one of these entries that is loaded meanwhile gets its PTX from llvmlite, unoptimised."""
        if not (entries and self._driver and self._sm):
            yield
            return
        with tempfile.TemporaryDirectory() as folder, dumping.of_modules(Path(folder)):

            def rewrite(text: str, sm: int = self._sm) -> str:
                text = dumping.without_nonce(text)
                for llvm, made in dumping.modules_in(Path(folder)):
                    if made.strip() == text.strip() and ptx_text.entries(text).keys() & entries:
                        try:
                            return ptx.compile_module(llvm, sm, optimised=False)
                        except ptx.PtxError as error:
                            raise DriverError(Status.INVALID_PTX, str(error)) from None
                return text

            with overridden(self._driver, rewrite=rewrite):
                yield

    def most_blocks(self, config: Any, native_kernel: Any) -> int:
        """A loop's threads stride over its range. Where nothing can tell, few blocks do what a card's thousands do."""
        is_free = self.is_attached and config.arch.name == "cuda" and not self.keeps_grids
        return (
            _FEW_BLOCKS
            if is_free and not _SEES_ITS_GRID.search(native_kernel.to_string())
            else config.saturating_grid_dim
        )

    def _compile(self, original: Callable[..., Any], program: Any, config: Any, caps: Any, native: Any) -> Any:
        with configured(saturating_grid_dim=self.most_blocks(config, native)):
            return original(program, config, caps, native)


def lack(words: str) -> None:
    wrapping.report(UNEMULATED, words)


def note_failure(error: BaseException) -> None:
    """Say so if the program has failed for want of something that comes with a real GPU."""
    if _FOREIGN.search(str(error)):
        lack("it has no cuSPARSE or cuSOLVER")
    elif _TENSORS.search(str(error)):
        lack("it holds no tensors of torch or CuPy")
