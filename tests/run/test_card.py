"""qdlab's calls of CuPy and of the driver, against stand-ins that keep CUDA's documented rules."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from gpu import recordings

from qdlab.errors import QdlabError
from qdlab.run.cuda import device, runner
from qdlab.run.cuda.calling import DeviceCallable
from qdlab.run.cuda.cupy_device import CupyDevice


class Array(np.ndarray):
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data, device_id=self.gpu))


def on(gpu):
    array = np.ones(8, np.float32).view(Array)
    array.gpu = gpu
    return array


class TwoGpus(threading.local):
    """A thread has no context until it sets a device, and a function belongs to the GPU that it was loaded on."""

    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    context = None

    def __init__(self, functions, launches):
        self.functions, self.launches = functions, launches

    def getDevice(self):
        return self.context or 0

    def setDevice(self, number):
        self.context = number

    def Module(self):
        function = SimpleNamespace(ptr=len(self.functions), gpu=self.getDevice(), most_shared=48 << 10)
        self.functions.append(function)
        return SimpleNamespace(load=lambda _ptx: None, get_function=lambda _name: function)

    def funcGetAttribute(self, _attribute, function):
        return self.functions[function].most_shared

    def funcSetAttribute(self, function, attribute, value):
        assert attribute == 8
        self.functions[function].most_shared = value

    def launchKernel(self, function, *rest):
        if self.context != self.functions[function].gpu or rest[6] > self.functions[function].most_shared:
            raise RuntimeError("CUDA refuses this launch")
        self.launches.append(self.context)


@pytest.fixture
def gpus(monkeypatch):
    gpus = TwoGpus([], [])
    layers = SimpleNamespace(runtime=gpus, driver=gpus, Module=gpus.Module)
    layers.get_current_stream = lambda: SimpleNamespace(ptr=0)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=layers, ndarray=Array, empty=None, copyto=None))
    return gpus


@pytest.fixture
def axpy(gpus):
    recording = recordings.read("axpy")
    return DeviceCallable("axpy", recording.plan, recording.ptx, CupyDevice(recording.ptx))


def test_a_function_is_opted_in_to_more_shared_memory_and_never_out_of_it(gpus):
    card = CupyDevice("")
    card.select(0)
    large, small = card.function("k", 100 << 10), card.function("k", 64)
    for function, shared in ((large, 100 << 10), (small, 64)):
        card.launch(function, 1, 1, 1, 1, 1, 1, shared, 0, 0, 0)
    assert gpus.launches == [0, 0]


def test_a_fresh_thread_can_launch(gpus, axpy):
    with ThreadPoolExecutor(1) as fresh:
        fresh.submit(axpy, 2.0, on(0), on(0)).result()
    assert gpus.launches == [0]


def test_the_arrays_choose_the_gpu_and_the_callers_stays_current(gpus, axpy):
    for gpu in (1, 0, 1):
        axpy(2.0, on(gpu), on(gpu))
        assert gpus.getDevice() == 0
    assert gpus.launches == [1, 0, 1]
    with pytest.raises(QdlabError, match="`x` is on GPU 0, `y` is on GPU 1"):
        axpy(2.0, on(0), on(1))


DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int cuInit(void) { return *getenv("CUDA_VISIBLE_DEVICES") ? 0 : 100; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGet(void) { return 0; }
int cuDeviceGetName(char *name) { sprintf(name, "card %s", getenv("CUDA_VISIBLE_DEVICES")); return 0; }
int cuDeviceGetAttribute(int *value, int attribute) { *value = attribute == 75 ? 8 : 6; return 0; }
"""


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """As in a container, it has no link called `libcuda.so`."""
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")


def test_a_driver_that_quadrants_cannot_find_by_its_name_gets_one_story(driver, tmp_path):
    (tmp_path / "k.py").write_text("import quadrants as qd\nqd.init(qd.cuda)\n@qd.kernel\ndef k():\n    pass\nk()\n")
    said = subprocess.run([sys.executable, "-m", "qdlab", tmp_path / "k.py", "--json"], capture_output=True).stdout
    notes = " ".join(json.loads(said)["notes"])
    assert "its CUDA code was not checked" in notes and "only `libcuda.so.1` is here" in notes
    assert "which this machine lacks" not in notes


def test_the_gpu_follows_the_environment_from_cell_to_cell(driver, monkeypatch):
    found = []
    for visible in ("0", "1", ""):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        found.append(device.here())
    assert [gpu and gpu[:3] for gpu in found] == [("card 0", 86, (12, 4)), ("card 1", 86, (12, 4)), None]


def test_the_process_that_holds_the_context_is_replaced_with_the_gpu(monkeypatch):
    holders = []
    for visible in ("0", "0", "1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        with runner._pool.borrow(time.monotonic() + 60) as holder:
            holder.revive()
            holders.append(holder._process.pid)
    assert holders[0] == holders[1] != holders[2]
