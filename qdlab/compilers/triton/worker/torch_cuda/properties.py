"""What `torch.cuda` and `torch.accelerator` tell the program."""

import contextlib
import functools
import itertools
import math
import types
from collections.abc import Callable
from typing import Any

from qdlab.compilers.triton.worker.torch_cuda.tensors import caller, is_from
from qdlab.execute.virtual_gpu.driver import MEMORY, MULTIPROCESSORS, NAME
from qdlab.run.cpu.layout import WARP
from qdlab.run.cuda import occupancy


class _Idle(contextlib.nullcontext[None]):
    """A stream, an event or a choice of device. Every launch has ended when its call returns."""

    cuda_stream = 0

    def __init__(self, *_: object, **_named: object) -> None:
        super().__init__()

    def _nothing(self, *_: object) -> None:
        pass

    record = wait = synchronize = wait_stream = wait_event = _nothing

    def record_event(self, *_: object) -> "_Idle":
        return self

    def query(self) -> bool:
        return True

    def elapsed_time(self, _end: object) -> float:
        return math.nan


def _answering(original: Callable[..., Any], answer: object) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(*given: Any, **named: Any) -> Any:
        return original(*given, **named) if is_from(caller()) else answer

    return call


def answer(torch: Any, sm: int) -> None:
    cuda = torch.cuda
    major, minor = divmod(sm, 10)
    properties = types.SimpleNamespace(
        name=NAME,
        major=major,
        minor=minor,
        total_memory=MEMORY,
        multi_processor_count=MULTIPROCESSORS,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=1 << 16,
        shared_memory_per_block_optin=occupancy.most_shared(sm),
        warp_size=WARP,
    )
    answers: dict[str, object] = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": NAME,
        "get_device_properties": properties,
        "mem_get_info": (MEMORY, MEMORY),
        **dict.fromkeys(("current_stream", "default_stream", "stream"), _Idle()),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"), 0),
        **dict.fromkeys(("init", "synchronize", "set_device", "set_stream", "empty_cache", "reset_peak_memory_stats")),
        "current_device_index": 0,
        "current_accelerator": torch.device("cuda"),
    }
    for module, (name, given) in itertools.product((cuda, getattr(torch, "accelerator", None)), answers.items()):
        if hasattr(module, name):
            setattr(module, name, _answering(getattr(module, name), given))
    cuda.Stream = cuda.Event = cuda.device = cuda._DeviceGuard = _Idle

    def get_rng_state(*_: object, **_named: object) -> Any:
        return torch.get_rng_state()

    def set_rng_state(new_state: object, *_: object, **_named: object) -> None:
        torch.set_rng_state(new_state)

    cuda.get_rng_state, cuda.set_rng_state = get_rng_state, set_rng_state
