"""A `CupyDevice` that runs kernels on the CPU, from the LLVM IR that their PTX was made of.

It stands in for `qdlab.run.card` alone, so that all above that layer runs with no GPU: real addresses, the driver's
table of parameters, and a process that dies of a wild pointer. It shows nothing about CuPy or about a GPU.
"""

import ctypes
import hashlib
import itertools
import os
import re
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import printf

_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype, _LIBC.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
_REGISTERS = [f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
_own = threading.local()


def file_for(ptx):
    return Path(os.environ["CPU_CARD_FOLDER"], hashlib.sha256(ptx.strip().encode()).hexdigest())


class Array(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data, device_id=0))


def array(values):
    return np.array(values).view(Array)


def _print(template, buffer):
    def take(size):
        nonlocal buffer
        buffer += -buffer % size + size
        return int.from_bytes(ctypes.string_at(buffer - size, size), "little")

    return os.write(1, printf.formatted(template.decode(), take, lambda at: ctypes.string_at(at).decode()).encode())


_SERVICES = {
    f"card.{name}": ctypes.CFUNCTYPE(ctypes.c_int)(lambda at=at: _own.place[at]) for at, name in enumerate(_REGISTERS)
}
_SERVICES["card.barrier"] = ctypes.CFUNCTYPE(None)(lambda: _own.barrier.wait() and None)
_SERVICES["card.print"] = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(_print)


def _for_the_cpu(text):
    text = re.sub(r"^target .*|^!.*| addrspace\(\d\)|(?<=\[0 x i8\]) undef", "", text, flags=re.M)
    text = re.sub(r"= \w+ global \[0 x \w+\]", "= global [232448 x i8] undef", text)
    text = text.replace("@llvm.nvvm.read.ptx.sreg.", "@card.").replace("@vprintf", "@card.print").replace("@__nv_", "@")
    text = re.sub(r"@llvm\.nvvm\.barrier[\w.]*", "@card.barrier", text).replace(" speculatable", "")
    module = llvm.parse_assembly(text.replace(" ptx_kernel ", " ").replace("addrspacecast", "bitcast"))
    for name in re.findall(r"^define .*ptx_kernel void @([\w$]+)", text, re.M):
        loads, given = [], []
        for at, argument in enumerate(module.get_function(name).arguments):
            kind, copied = argument.type, re.search(r"byval\(.*\)", b" ".join(argument.attributes).decode())
            loads += [f"%s{at} = getelementptr ptr, ptr %table, i64 {at}", f"%p{at} = load ptr, ptr %s{at}"]
            loads += [] if copied else [f"%v{at} = load {kind}, ptr %p{at}, align 1"]
            given.append(f"ptr {copied[0]} %p{at}" if copied else f"{kind} %v{at}")
        call = f"call void @{name}({', '.join(given)})"
        text += "\n".join(["", f"define void @call.{name}(ptr %table) {{", *loads, call, "ret void", "}"])
    return llvm.parse_assembly(text.replace(" ptx_kernel ", " ").replace("addrspacecast", "bitcast"))


class CupyDevice:
    array_type = Array
    current = staticmethod(lambda: 0)
    select = staticmethod(lambda _number: None)
    stream = staticmethod(lambda: SimpleNamespace(ptr=0))
    empty = staticmethod(lambda shape, dtype: np.full(shape, 99, dtype).view(Array))
    copy = staticmethod(np.copyto)

    def __init__(self, ptx):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        for name, service in _SERVICES.items():
            llvm.add_symbol(name, ctypes.cast(service, ctypes.c_void_p).value)
        text = file_for(ptx).read_text()
        self._has_barriers = "barrier" in text
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        self._engine = llvm.create_mcjit_compiler(_for_the_cpu(text), machine)
        self._engine.finalize_object()
        self.variable, self.allocate, self.free = self._engine.get_global_value_address, _LIBC.malloc, _LIBC.free
        self.read = ctypes.string_at

    def function(self, name, _shared):
        return self._engine.get_function_address(f"call.{name}")

    def write(self, address, data):
        ctypes.memmove(address, data, len(data))

    def launch(self, function, x, y, z, width, height, depth, _shared, _stream, parameters, _extra):
        def run(place, barrier):
            _own.place, _own.barrier = place, barrier
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)(parameters)

        for block in itertools.product(range(x), range(y), range(z)):
            barrier = threading.Barrier(width * height * depth)
            places = itertools.product(*(reversed(range(size)) for size in (width, height, depth)))
            jobs = [((*place, width, height, depth, *block, x, y, z), barrier) for place in places]
            threads = [threading.Thread(target=run, args=job) for job in jobs if self._has_barriers]
            for job in jobs if not threads else ():
                run(*job)
            for act in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    act(thread)

    def timed(self, work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def figures(self, _function, _threads, _shared):
        return 1, 0, 1.0
