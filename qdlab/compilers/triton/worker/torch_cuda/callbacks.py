"""torch leaves the function mode to carry out a call, and some calls lead back into the program."""

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Final

from qdlab.compilers.triton.worker.torch_cuda.tensors import Tensors

_Function = Callable[..., Any]
_TORCHS_OWN: Final = ("aten", "prims", "quantized")
_FOR_ANY_DEVICE: Final = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def _within(mode: type, function: _Function) -> _Function:
    @functools.wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        with mode():
            return function(*given, **named)

    return call


def follow_gradients(torch: Any, mode: type) -> None:
    """The program's own `backward`, and what a checkpoint computes again."""
    backward, hooks = torch.autograd.function.BackwardCFunction, torch.autograd.graph.saved_tensors_hooks
    for name in ("apply", "apply_boxed"):
        if hasattr(backward, name):
            setattr(backward, name, _within(mode, getattr(backward, name)))
    set_hooks = hooks.__init__

    def set_within_mode(self: Any, pack_hook: _Function, unpack_hook: _Function) -> None:
        set_hooks(self, pack_hook, _within(mode, unpack_hook))

    hooks.__init__ = set_within_mode


def follow_operators(torch: Any, mode: type, tensors: Tensors) -> None:
    """torch would never call a custom operator's kernel for CUDA, so one for the CPU chooses between the two."""
    register = torch.library.Library.impl
    kernels: defaultdict[tuple[Any, str], dict[str, _Function]] = defaultdict(dict)

    def impl(library: Any, op_name: Any, fn: _Function, dispatch_key: str = "", **more: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_ours = library.ns not in _TORCHS_OWN and fn is not torch.library.fallthrough_kernel
        if not is_ours or key not in ("CPU", "CUDA"):
            kernel = _within(mode, fn) if is_ours and key in _FOR_ANY_DEVICE else fn
            return register(library, op_name, kernel, dispatch_key, **more)
        by_device = kernels[library, str(op_name)]
        is_first, by_device[key] = not by_device, _within(mode, fn)

        def chosen(*given: Any, **named: Any) -> Any:
            with torch._C.DisableTorchFunction():
                device = "CUDA" if tensors.any_on_gpu([*given, *named.values()]) else "CPU"
            return by_device.get(device, by_device[key])(*given, **named)

        return register(library, op_name, chosen, "CPU", **more) if is_first else None

    torch.library.Library.impl = impl
