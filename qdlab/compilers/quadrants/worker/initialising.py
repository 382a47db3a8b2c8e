"""Stand between the program and `qd.init`, to keep the user's options and add those that capture needs."""

import contextlib
import inspect
import io
import os
from collections.abc import Callable, Generator, Iterable
from typing import Any, cast

from qdlab.compilers.quadrants.messages import Request, Started
from qdlab.compilers.quadrants.worker import device
from qdlab.compilers.quadrants.worker.caches import Caches
from qdlab.compilers.quadrants.worker.library import (
    RELEASE,
    end_at_once_on_crashes,
    given,
    impl,
    log_level,
    misc,
    overridden,
    qd,
)
from qdlab.compilers.quadrants.worker.virtual import VirtualGpu
from qdlab.compilers.quadrants.worker.wrapping import on_their_behalf, wrap
from qdlab.run.cuda.device import EMULATED


def install(
    request: Request,
    caches: Caches,
    virtual: VirtualGpu,
    before_reset: Callable[[], None],
    after_init: Callable[[Started], None],
) -> None:
    signature = inspect.signature(qd.init)
    names_folder = False

    def init(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        nonlocal names_folder
        with on_their_behalf():
            options = dict(signature.bind(*arguments, **keywords).arguments)
            ours = given(request.init)
        options |= options.pop("kwargs", {})
        names_folder = "offline_cache_file_path" in options | ours
        if request.source is not None:
            # It would look for a cell's text on disk, and write files. 1.6.0 refuses to be given both of its names.
            ours["src_ll_cache"] = False
            for each in (options, ours):
                each.pop("src_keyed_cache", None)
        options |= ours
        is_overruled = RELEASE >= (1, 3, 1) and options.get("arch") is not None
        if "QD_ARCH" in os.environ and not is_overruled:
            with on_their_behalf():
                options["arch"] = qd._lib.core.arch_from_name(os.environ["QD_ARCH"])
        insists = options.get("enable_fallback") is False and request.arch == "auto"
        wanted = {"cpu": qd.cpu, "cuda": qd.cuda}.get(request.arch, options.get("arch"))
        choices = cast(list[Any], wanted if isinstance(wanted, list | tuple) else [wanted or qd.cpu])
        lacks = None
        virtual.keeps_grids = bool(options.get("saturating_grid_dim") or os.environ.get("QD_SATURATING_GRID_DIM"))
        if not insists or wanted in (None, qd.cuda) or choices is wanted:  # else Quadrants' own refusal stands
            with overridden(virtual, is_hidden=False):
                options["arch"], lacks = _choose(choices)
        # What it prints is its banner. The trace says where the program ran.
        hidden = [*ours, "arch", "src_keyed_cache"] if "src_ll_cache" in ours else [*ours, "arch"]
        with _unset(hidden), overridden(virtual, is_hidden=False), contextlib.redirect_stdout(io.StringIO()):
            result = original(**options)
        end_at_once_on_crashes()
        if impl.get_runtime()._prog is None:  # a dry run, or the back end that compiles nothing
            after_init(Started("cpu"))
            return result
        arch = impl.current_cfg().arch
        device.use(cuda=arch == qd.cuda, is_virtual=virtual.is_attached)
        if arch == qd.cuda:
            after_init(Started(EMULATED if virtual.is_attached else f"cuda ({device.name()})", sm=device.capability()))
        else:
            lacks_cuda = lacks is not None and qd.cuda in choices
            after_init(Started("cpu" if arch == qd.cpu else arch.name, lacks, lacks_cuda, obstacle=virtual.obstacle))
        return result

    def create_program(original: Callable[..., Any], runtime: Any) -> None:
        config = impl.default_cfg()
        is_altered = bool(request.init) or (virtual.is_attached and config.arch == qd.cuda)
        caches.configure(config, names_folder=names_folder, is_altered=is_altered)
        # Compile threads would interleave their prints, and `print_ir` would start one. With none, an error in a
        # task's lowering is an exception, and not the end of the process.
        theirs = config.print_ir, config.num_compile_threads
        config.print_ir, config.num_compile_threads = False, 0
        original(runtime)
        # The pool is made by now, and its size is part of the fast cache's key.
        runtime.prog.config().print_ir, runtime.prog.config().num_compile_threads = theirs

    def reset(original: Callable[..., Any]) -> None:
        before_reset()
        original()

    wrap(type(impl.get_runtime()), "create_program", create_program)
    wrap(impl, "reset", reset)
    wrap(misc, "init", init)
    qd.init = qd.lang.init = misc.init


@contextlib.contextmanager
def _unset(options: Iterable[str]) -> Generator[None]:
    """Hide the environment's values for these options."""
    names = {f"QD_{option.upper()}" for option in options} & os.environ.keys()
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _choose(choices: list[Any]) -> tuple[Any, str | None]:
    """The first that is present. Failing that the CPU, and what was asked for."""
    for choice in choices:
        if choice == qd.cpu or _is_present(choice):
            return choice, None
    if len(choices) > 1:
        return qd.cpu, "a GPU"
    return qd.cpu, "CUDA" if choices[0] == qd.cuda else choices[0].name


def _is_present(arch: Any) -> bool:
    level = log_level()
    qd.set_logging_level("error")  # it warns about each driver that is missing
    try:
        return misc.is_arch_supported(arch)
    finally:
        qd.set_logging_level(level)
