"""Compile with every dump switched on. The compiler reads its switches at each compile, so only this one is dumped."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Final

from qdlab.compilers.python.script import flush_output
from qdlab.compilers.quadrants.messages import LOG
from qdlab.compilers.quadrants.worker import environment
from qdlab.compilers.quadrants.worker.library import configured, core, log_level

_PROFILE: Final = "profile"
_MOST_UNREAD_BYTES: Final = 256 << 20
_TASK_START: Final = re.compile(rb"^.*\] Start offload_to_executable:", re.MULTILINE)
_SIMPLIFIED: Final = re.compile(rb"\] (?:Simplified X|Simplified before lower access|Simplified IV|Scalarized):")
_NONCE: Final = re.compile(r"\n// quadrants-session-nonce: .*\n")


def wait_for_reader(folders: Sequence[str]) -> None:
    """qdlab removes each kernel's folder when it has read it. If it falls behind, the dumps must not fill the disk."""
    while sum(map(_size_of, folders)) > _MOST_UNREAD_BYTES:
        time.sleep(0.05)


def _size_of(folder: str) -> int:
    size = 0
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                size += file.stat().st_size
    return size


def profile(folder: Path) -> str:
    """What the compiler's profiler has seen since the latest dumps began."""
    with _redirected(folder / _PROFILE, (1,), {}):
        core.print_profile_info()
    text = (folder / _PROFILE).read_text(errors="replace")
    (folder / _PROFILE).unlink()
    return text


def compile_into(folder: Path, compile_kernel: Callable[[], Any], *, optimised: bool) -> Any:
    """The `optimised` LLVM IR can only be had in the current folder."""
    with contextlib.ExitStack() as stack:
        if optimised:
            stack.enter_context(_inside(folder))
            stack.enter_context(configured(print_kernel_llvm_ir_optimized=True))
        result = _compile(folder, compile_kernel)
    if os.environ.get("QD_DUMP_IR") == "1":  # the program asked for these dumps itself
        with configured() as config:
            (theirs := Path(config.debug_dump_path)).mkdir(parents=True, exist_ok=True)
        for dump in folder.glob("*.ll"):
            shutil.copy(dump, theirs)
    return result


def _compile(folder: Path, compile_kernel: Callable[[], Any]) -> Any:
    try:
        with _dumping(folder, {"QD_DUMP_IR": "1", "QD_DUMP_SIMPLIFY": "1"}):
            return compile_kernel()
    except RuntimeError as error:
        if "!offloaded_tasks.empty()" not in str(error):
            raise
    # `QD_DUMP_IR` fails an assertion at a task that has become empty (seen in 1.3.0 and 1.3.3). So compile again
    # without it, and take the later tasks from there. Another switch writes their LLVM IR, into the current folder.
    (again := folder / "again").mkdir()
    with _inside(again), _dumping(again, {"QD_DUMP_SIMPLIFY": "1"}), configured(print_kernel_llvm_ir=True):
        result = compile_kernel()
    _append_later_tasks(folder, again)
    return result


def _append_later_tasks(folder: Path, again: Path) -> None:
    done = len(_TASK_START.findall((folder / LOG).read_bytes()))
    log = (again / LOG).read_bytes()
    starts = [found.start() for found in _TASK_START.finditer(log)]
    rest = log[starts[done] :] if done < len(starts) else b""
    calls = {dump: int(found[1]) for dump in again.iterdir() if (found := re.search(r"_call(\d+)_iter", dump.name))}
    wanted = sorted(set(calls.values()), reverse=True)[: len(_SIMPLIFIED.findall(rest))]
    for dump in (dump for dump, call in calls.items() if call in wanted):
        dump.rename(folder / dump.name)
    for dump in again.glob("*_generic_llvm_ir_*.ll"):
        task = re.search(r'^define .*@"?(.*?_kernel_(\d+)_[^"(]*)', dump.read_text(errors="replace"), re.MULTILINE)
        if task and int(task[2]) >= done:
            dump.rename(folder / f"{task[1]}_llvm.ll")
    with open(folder / LOG, "ab") as file:  # last, since the reader takes a heading to mean that its files are there
        file.write(rest)


@contextlib.contextmanager
def of_modules(folder: Path) -> Generator[None]:
    """A CUDA kernel becomes PTX in its first launch. Meanwhile, each module that is loaded is dumped."""
    try:
        with _redirected(folder / LOG, (1,), {"QD_DUMP_IR": "1"}), configured(debug_dump_path=str(folder)):
            yield
    finally:
        os.write(1, re.sub(rb"PTX dumped to: .*\n", b"", (folder / LOG).read_bytes()))  # the rest is the kernel's


def without_nonce(ptx: str) -> str:
    """With its own cache off, Quadrants makes each run's PTX differ, to defeat the driver's."""
    return _NONCE.sub("", ptx)


def modules_in(folder: Path) -> list[tuple[str, str]]:
    """The LLVM IR of each, if that is there, and its PTX."""

    def text(file: Path) -> str:
        return file.read_text(errors="replace").replace("\0", "") if file.exists() else ""

    files = sorted(folder.glob("*.ptx"), key=lambda file: file.stat().st_mtime_ns)
    return [(text(file.with_name(f"{file.stem}_before_ptx.ll")), without_nonce(text(file))) for file in files]


def load_into(folder: Path, launch: Callable[[], None], send: Callable[[list[str], str], None]) -> None:
    folder.mkdir()
    core.clear_profile_info()
    try:
        with of_modules(folder):
            launch()
    finally:
        send([text for module in modules_in(folder) for text in module if text], profile(folder))
        shutil.rmtree(folder)


@contextlib.contextmanager
def _inside(folder: Path) -> Generator[None]:
    """The current folder may have been removed, and then has no name to come back to."""
    before = os.open(os.curdir, getattr(os, "O_PATH", os.O_RDONLY))
    try:
        os.chdir(folder)
        yield
    finally:
        os.fchdir(before)
        os.close(before)


@contextlib.contextmanager
def silenced() -> Generator[None]:
    with _redirected(Path(os.devnull), (1, 2), {}):
        yield


@contextlib.contextmanager
def _dumping(folder: Path, switches: dict[str, str]) -> Generator[None]:
    level = log_level()
    core.clear_profile_info()
    with _redirected(folder / LOG, (1, 2), switches):  # the IR goes to one, its headings to the other
        core.set_logging_level("info")
        try:
            with configured(print_ir=True, print_ir_dbg_info=True, debug_dump_path=str(folder)):
                yield
        finally:
            core.set_logging_level(level)


@contextlib.contextmanager
def _redirected(file: Path, descriptors: tuple[int, ...], switches: dict[str, str]) -> Generator[None]:
    flush_output()
    streams = {descriptor: os.dup(descriptor) for descriptor in descriptors}
    with open(file, "ab") as log:
        for descriptor in streams:
            os.dup2(log.fileno(), descriptor)
    displaced = environment.put(switches)
    try:
        yield
    finally:
        flush_output()
        for descriptor, original in streams.items():
            os.dup2(original, descriptor)
            os.close(original)
        environment.put(displaced)
