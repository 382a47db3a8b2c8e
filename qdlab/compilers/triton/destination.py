"""Where a Triton program runs, and the settings that its process gets."""

import ast
import importlib.metadata
from typing import Any, Final, NamedTuple

from qdlab.compilers.triton.messages import Settings
from qdlab.errors import QdlabError
from qdlab.options import Options
from qdlab.run.cuda import device, ptx

_OPTIONS: Final = ("num_warps", "num_stages", "maxnreg", "enable_fp_fusion")


class Destination(NamedTuple):
    settings: Settings
    ran_on: str
    notes: list[str]


def overrides(options: Options) -> dict[str, Any]:
    """`--triton-options`. They are read, and never evaluated."""
    text = options.get("triton_options") or ""
    try:
        call = ast.parse(f"launch({text})", mode="eval").body
        if isinstance(call, ast.Call) and not call.args:
            given = {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in call.keywords}
            if given.keys() <= set(_OPTIONS):
                return given
    except (SyntaxError, ValueError):
        pass
    raise QdlabError(f"--triton-options takes {', '.join(_OPTIONS)}, as in 'num_warps=8, num_stages=1', not {text!r}.")


def _torch_has_cuda() -> bool:
    try:
        return not importlib.metadata.version("torch").endswith("+cpu")
    except importlib.metadata.PackageNotFoundError:
        return False


def _why_not(gpu: device.Gpu, options: Options, *, only_numpy: bool) -> str | None:
    if options.sm not in (None, gpu.sm):
        return f"--sm asks for another than its sm_{gpu.sm}"
    if only_numpy:
        return "Triton cannot pass it a NumPy array"
    return None if _torch_has_cuda() else "that takes a torch with CUDA"


def choose(options: Options, *, is_checked: bool, only_numpy: bool = False) -> Destination:
    gpu, notes = None if options.arch == "cpu" else device.here(), list[str]()
    if gpu and (reason := _why_not(gpu, options, only_numpy=only_numpy)):
        notes.append(f"The program ran on the virtual GPU and not on the {gpu.name}, because {reason}.")
        gpu = None
    elif gpu is None and options.arch == "cuda":
        notes.append("No GPU was found, so the program ran on the virtual one.")
    settings = Settings(
        kernel=options.kernel,
        skip=options.skip,
        options=overrides(options),
        virtual_sm=None if gpu else options.sm or ptx.DEFAULT_SM,
        budget=int(options.budget * (1 << 20)) if is_checked else 0,
        records_all=options.launches == "all",
        tries_all_configurations=options.get("configs") == "all",
    )
    return Destination(settings, gpu.label if gpu else device.EMULATED, notes)
