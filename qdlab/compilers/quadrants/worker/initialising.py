"""Stand between the program and `qd.init`, to keep the user's options and add those that capture needs."""

import contextlib
import inspect
import io
import os
from collections.abc import Callable
from typing import Any, Final, cast

from qdlab.compilers.quadrants import overrides
from qdlab.compilers.quadrants.messages import Request, Started
from qdlab.compilers.quadrants.worker import device
from qdlab.compilers.quadrants.worker.library import end_at_once_on_crashes, impl, log_level, misc, qd, wrap

# A cache hit prints nothing, and compile threads would interleave their prints. With none, an error in a task's
# lowering is an exception, and not the end of the process.
_NEEDED: Final = {"offline_cache": False, "src_ll_cache": False, "num_compile_threads": 0, "print_ir": False}


def install(
    request: Request, folder: str, before_reset: Callable[[], None], after_init: Callable[[Started], None]
) -> None:
    signature = inspect.signature(qd.init)

    def init(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        options = dict(signature.bind(*arguments, **keywords).arguments)
        options |= options.pop("kwargs", {})
        for name, value in overrides.parse(request.init).items():
            os.environ.pop(f"QD_{name.upper()}", None)
            options[name] = getattr(qd, value.name) if isinstance(value, overrides.Member) else value
        for name, value in (_NEEDED | {"offline_cache_file_path": os.path.join(folder, "cache")}).items():
            os.environ.pop(f"QD_{name.upper()}", None)
            if name != "src_ll_cache" or name in signature.parameters:
                options[name] = value
        if from_environment := os.environ.pop("QD_ARCH", None):
            options["arch"] = qd._lib.core.arch_from_name(from_environment)
        insists = options.get("enable_fallback") is False and request.arch == "auto"
        wanted = {"cpu": qd.cpu, "cuda": qd.cuda}.get(request.arch, options.get("arch"))
        choices = cast(list[Any], wanted if isinstance(wanted, list | tuple) else [wanted or qd.cpu])
        note = None
        if request.compile_only:
            options |= {"arch": qd.cuda, "enable_fallback": False, "kernel_profiler": False}
        elif not insists or wanted in (None, qd.cuda) or choices is wanted:  # else Quadrants' own refusal stands
            options["arch"], note = _choose(choices)
        with contextlib.redirect_stdout(io.StringIO()):  # its banner; the trace says where the program ran
            result = original(**options)
        if from_environment:
            os.environ["QD_ARCH"] = from_environment
        end_at_once_on_crashes()
        arch = impl.current_cfg().arch
        device.use(cuda=arch == qd.cuda)
        ran_on = f"cuda ({device.name()})" if arch == qd.cuda else "cpu" if arch == qd.cpu else arch.name
        lacks_cuda = arch != qd.cuda and (request.shows_cuda or (note is not None and qd.cuda in choices))
        after_init(Started(ran_on, note, lacks_cuda))
        return result

    def reset(original: Callable[..., Any]) -> None:
        before_reset()
        original()

    wrap(impl, "reset", reset)
    wrap(misc, "init", init)
    qd.init = qd.lang.init = misc.init


def _choose(choices: list[Any]) -> tuple[Any, str | None]:
    for choice in choices:
        if choice == qd.cpu or _is_present(choice):
            return choice, None
    names = "a GPU" if len(choices) > 1 else "CUDA" if choices[0] == qd.cuda else choices[0].name
    return qd.cpu, f"The program asked for {names}, which this machine lacks, so it ran on the CPU."


def _is_present(arch: Any) -> bool:
    level = log_level()
    qd.set_logging_level("error")  # it warns about each driver that is missing
    try:
        return misc.is_arch_supported(arch)
    finally:
        qd.set_logging_level(level)
