"""Where each tensor seems to be.

Every tensor lies in the host's memory. A storage that a GPU's torch would have kept on the host is marked so, and all
others count as the GPU's. Only the program is told that: torch's own code, and qdlab's, see CPU tensors and no CUDA.
"""

import sys
import types
from collections.abc import Iterator
from typing import Any, Final, cast

_ON_HOST: Final = "_qdlab_on_host"
_KNOWING: Final = ("torch", "qdlab")


def is_from(frame: types.FrameType | None, packages: tuple[str, ...] = _KNOWING) -> bool:
    return frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in packages


def caller() -> types.FrameType | None:
    """That of the function that calls this."""
    return sys._getframe(1).f_back  # pyright: ignore[reportPrivateUsage]


def names_gpu(device: object) -> bool:
    """Raises RuntimeError for any but the first, as a machine with one GPU does."""
    if type(device) is int:
        device = f"cuda:{device}"
    kind, _, index = str(device).partition(":") if type(device).__name__ in ("str", "device") else ("", "", "")
    if kind == "cuda" and index not in ("", "0"):
        raise RuntimeError(f"CUDA error: invalid device ordinal: there is one virtual GPU, and no {device}")
    return kind == "cuda"


class Tensors:
    def __init__(self, torch: Any) -> None:
        self.default_is_gpu = False
        self._torch, tensor = torch, torch.Tensor
        self._questions: dict[Any, Any] = {
            tensor.device.__get__: torch.device("cuda", 0),
            tensor.is_cuda.__get__: True,
            tensor.is_cpu.__get__: False,
            tensor.get_device: 0,
        }
        """With their answers for a tensor on the GPU."""
        self._moves = {tensor.to: self._to, tensor.cuda: self._cuda, tensor.cpu: self._cpu}

    def _within(self, value: Any) -> Iterator[Any]:
        if isinstance(value, self._torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], float):
            for each in cast(list[Any], value):
                yield from self._within(each)

    def _has_storage(self, tensor: Any) -> bool:
        return self._torch._C._has_storage(tensor) and tensor.layout == self._torch.strided and not tensor.is_meta

    def _is_on_gpu(self, tensor: Any) -> bool:
        return self._has_storage(tensor) and not hasattr(tensor.untyped_storage(), _ON_HOST)

    def any_on_gpu(self, values: Any) -> bool:
        return any(map(self._is_on_gpu, self._within(values)))

    def keep_on_host(self, result: Any) -> Any:
        with self._torch._C.DisableTorchFunction():
            for tensor in filter(self._has_storage, self._within(result)):
                setattr(tensor.untyped_storage(), _ON_HOST, True)
        return result

    def _moved(self, tensor: Any, result: Any, *, to_gpu: bool) -> Any:
        if result is tensor and self._is_on_gpu(tensor) != to_gpu:
            result = tensor.clone()
        return result if to_gpu else self.keep_on_host(result)

    def _cuda(self, tensor: Any, *_: Any, **_named: Any) -> Any:
        return self._moved(tensor, tensor, to_gpu=True)

    def _cpu(self, tensor: Any, *_: Any, **_named: Any) -> Any:
        return self._moved(tensor, tensor, to_gpu=False)

    def _to(self, tensor: Any, *given: Any, **named: Any) -> Any:
        target = named.get("device")
        if given and isinstance(given[0], str | int | self._torch.device | self._torch.Tensor):
            target = given[0]
        if isinstance(target, self._torch.Tensor) or target is None:
            to_gpu = self._is_on_gpu(tensor if target is None else target)
        elif (to_gpu := names_gpu(target)) and "device" in named:
            named["device"] = "cpu"
        elif to_gpu:
            given = ("cpu", *given[1:])
        return self._moved(tensor, tensor.to(*given, **named), to_gpu=to_gpu)

    def call(self, function: Any, given: tuple[Any, ...], named: dict[str, Any], *, is_knowing: bool) -> Any:
        if function in self._questions:
            is_told = not is_knowing and self._is_on_gpu(given[0])
            return self._questions[function] if is_told else function(*given, **named)
        if function in self._moves:
            # Where torch's own code asks for the CPU, it means the device of another tensor.
            targets = *given[1:2], named.get("device")
            asks_for_gpu = function is self._torch.Tensor.cuda or any(map(names_gpu, targets))
            return (self._moves[function] if asks_for_gpu or not is_knowing else function)(*given, **named)
        if function is self._torch.Tensor.pin_memory:
            return given[0]
        if function is self._torch._C._nn._parse_to:
            return function(*given, **named)
        if function is self._torch.device:
            return function("cuda", *given) if given and type(given[0]) is int else function(*given, **named)
        named.pop("pin_memory", None)
        inputs = [*self._within(given), *self._within(list(named.values()))]
        if (device := named.get("device")) is None or (is_knowing and not names_gpu(device)):
            on_gpu = self.any_on_gpu(inputs) if inputs else self.default_is_gpu or device is not None
            result = self._compute(function, given, named, on_gpu=on_gpu)
            return result if on_gpu else self.keep_on_host(result)
        to_gpu = names_gpu(device)
        result = function(*given, **named | {"device": "cpu" if to_gpu else device})
        if not isinstance(result, self._torch.Tensor):
            return result
        if function in (self._torch.as_tensor, self._torch.asarray) and to_gpu and not inputs:
            return result.clone()  # it would share a NumPy array's memory
        return self._moved(inputs[0] if inputs else None, result, to_gpu=to_gpu)

    def _compute(self, function: Any, given: tuple[Any, ...], named: dict[str, Any], *, on_gpu: bool) -> Any:
        """On a GPU, a layer norm and its gradient add up in f32. On a CPU they would be a poor reference."""
        torch = self._torch
        if not (on_gpu and function is torch.nn.functional.layer_norm and given[0].element_size() == 2):
            return function(*given, **named)

        def widened(value: Any) -> Any:
            return value.float() if isinstance(value, torch.Tensor) else value

        wide = function(*map(widened, given), **{name: widened(value) for name, value in named.items()})
        return wide.to(given[0].dtype)
