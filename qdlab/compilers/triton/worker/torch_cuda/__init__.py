"""Let a torch with no CUDA answer for the virtual GPU."""

import sys
from collections.abc import Callable
from typing import Any, Final

from qdlab.compilers.triton.worker.torch_cuda import callbacks, properties
from qdlab.compilers.triton.worker.torch_cuda.tensors import Tensors, caller, is_from, names_gpu

_NOT_COMPILED: Final = "With no GPU, `torch.compile` was left out, so the kernels that it would make were not checked."
_CAST_ON_CPU: Final = "With no GPU, `torch.autocast` follows torch's rules for the CPU, which widen other operations."


def _replace_the_rest(torch: Any, tensors: Tensors, note: Callable[[str], None]) -> None:
    """What a function mode does not see."""
    from_numpy, generator = torch.from_numpy, torch.Generator
    context = sys.modules["torch.utils._device"].DeviceContext
    choose_device = context.__init__

    def from_host(array: Any) -> Any:
        return from_numpy(array) if is_from(caller(), ("qdlab",)) else tensors.keep_on_host(from_numpy(array))

    class Generators(type):
        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, generator)

        def __call__(cls, device: object = "cpu") -> Any:
            return generator("cpu" if names_gpu(device) else device)

    def choose_default(self: Any, device: object) -> None:
        tensors.default_is_gpu = names_gpu(device)
        choose_device(self, "cpu" if tensors.default_is_gpu else device)

    def leave_out(model: Any = None, **_: object) -> Any:
        note(_NOT_COMPILED)
        return leave_out if model is None else model

    torch.from_numpy, torch.Generator, torch.compile = from_host, Generators("Generator", (), {}), leave_out
    context.__init__ = choose_default
    torch.serialization.register_package(0, _no_location, _loaded)


def _no_location(_storage: object) -> None:
    pass


def _loaded(storage: object, location: str) -> object:
    return storage if names_gpu(location) else None


def _cast_on_cpu(torch: Any, note: Callable[[str], None]) -> None:
    start, is_enabled, dtype_for = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype

    def on_cpu(self: Any, device_type: str, dtype: Any = None, enabled: bool = True, *rest: Any, **more: Any) -> None:
        if device_type == "cuda" and enabled:
            note(_CAST_ON_CPU)
            dtype = dtype or torch.float16
        start(self, _on_host(device_type), dtype, enabled, *rest, **more)

    def is_autocast_enabled(device_type: str = "cuda") -> bool:
        return is_enabled(_on_host(device_type))

    def get_autocast_dtype(device_type: str = "cuda") -> Any:
        return dtype_for(_on_host(device_type))

    torch.autocast.__init__, torch.is_autocast_enabled = on_cpu, is_autocast_enabled
    torch.get_autocast_dtype = torch.get_autocast_gpu_dtype = get_autocast_dtype


def _on_host(device_type: str) -> str:
    return "cpu" if device_type == "cuda" else device_type


def install(torch: Any, sm: int, note: Callable[[str], None]) -> None:
    """For the thread that calls it."""
    __import__("torch.utils._device")
    tensors = Tensors(torch)

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, _types: Any, given: Any = (), named: Any = None) -> Any:
            frame = caller()
            while frame and frame.f_code.co_name in ("handle_torch_function", "__torch_function__"):
                frame = frame.f_back
            return tensors.call(function, given, dict(named or {}), is_knowing=is_from(frame))

    callbacks.follow_gradients(torch, Mode)
    callbacks.follow_operators(torch, Mode, tensors)
    properties.answer(torch, sm)
    _replace_the_rest(torch, tensors, note)
    _cast_on_cpu(torch, note)
    Mode().__enter__()
