"""Recorded PTX and launches, with only NumPy, llvmlite and CuPy.

Most also run on `cpu_card`, so that the tests themselves are known to be right before a GPU sees them.
"""

import importlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu import recordings

from qdlab.errors import QdlabError
from qdlab.run.cuda import cuda_errors, device, occupancy, runner
from qdlab.run.cuda.calling import DeviceCallable
from qdlab.run.cuda.cupy_device import CupyDevice
from qdlab.run.launch import Link, Region

gpu = pytest.mark.gpu


@pytest.fixture
def cupy():
    if device.here() is None:
        pytest.skip("needs an NVIDIA GPU")
    return pytest.importorskip("cupy")


@pytest.fixture(params=[pytest.param("gpu", marks=gpu), "cpu_card"])
def load(request, monkeypatch, tmp_path_factory):
    """Gives a recording, with the functions that put an array on the device and take it off."""
    if request.param == "gpu":
        cupy = request.getfixturevalue("cupy")
        put, take = cupy.asarray, cupy.asnumpy
    else:
        import cpu_card

        monkeypatch.setenv("CPU_CARD_FOLDER", str(tmp_path_factory.getbasetemp()))
        monkeypatch.setattr(runner, "LAYER", "cpu_card")
        put, take = cpu_card.array, np.asarray

    def load(name):
        recording = recordings.read(name)
        recording.put, recording.take = put, take
        if request.param != "gpu":
            cpu_card.file_for(recording.ptx).write_text(recording.llvm)
        return recording

    return load


def session(ptx):
    return runner.session(ptx, time.monotonic() + 120)


def launches_match(recording):
    dtype = np.int32 if "sums" in recording.results else np.float32
    with session(recording.ptx) as run:
        for launch, expected in recording.launches:
            for actual, wanted in zip(run(launch).buffers, expected, strict=True):
                np.testing.assert_allclose(np.frombuffer(actual.data, dtype), np.frombuffer(wanted.data, dtype), 1e-5)
    return run


def call_matches(recording, name):
    function = DeviceCallable(
        name, recording.plan, recording.ptx, importlib.import_module(runner.LAYER).CupyDevice(recording.ptx)
    )
    arguments = [recording.put(each) if isinstance(each, np.ndarray) else each for each in recording.arguments]
    values = {"result": function(*arguments)} | {
        each.name: value for each, value in zip(recording.plan.parameters, arguments, strict=True)
    }
    for result, expected in recording.results.items():
        np.testing.assert_allclose(recording.take(values[result]), expected, 1e-5)


@pytest.mark.parametrize("name", recordings.NAMES[:-1])
def test_launches_give_what_the_emulated_grid_gave(load, name):
    run = launches_match(load(name))
    assert all(first.measured.seconds > 0 and first.measured.registers > 0 for first in run.firsts.values())


@pytest.mark.parametrize("name", recordings.NAMES[:-1])
def test_the_callable_gives_the_recorded_results(load, name):
    call_matches(load(name), name)


def test_an_illegal_address_is_named_and_ends_only_the_child(load):
    recording = load("saxpy")
    mine, (launch, _) = recording.put(np.arange(4)), recording.launches[0]
    wild = [Region(each.data, (Link(0, 0, 1 << 44),)) if each.links else each for each in launch.parameters]
    words = "SIGSEGV" if runner.LAYER == "cpu_card" else "illegal address"
    with pytest.raises(runner.LaunchFailed, match=f"`saxpy_kernel` failed on the GPU: .*{words}"):  # noqa: SIM117
        with session(recording.ptx) as run:
            run(launch._replace(parameters=wild))
    assert recording.take(mine + 1).tolist() == [1, 2, 3, 4]
    launches_match(recording)


def test_parameters_that_the_ptx_does_not_declare_are_not_launched(load):
    recording = load("saxpy")
    launch, _ = recording.launches[0]
    with pytest.raises(runner.Unavailable, match="its PTX declares"), session(recording.ptx) as run:
        run(launch._replace(parameters=launch.parameters[1:]))


@gpu
def test_shuffles_and_dynamic_shared_memory(cupy):
    recording = recordings.read("warps")
    recording.put, recording.take = cupy.asarray, cupy.asnumpy
    launches_match(recording)
    call_matches(recording, "warps")


@gpu
def test_more_shared_memory_than_the_default_limit(cupy):
    recording = recordings.read("warps")
    recording.launches = [(launch._replace(shared=60 << 10), after) for launch, after in recording.launches]
    assert all(first.measured.occupancy > 0 for first in launches_match(recording).firsts.values())


@gpu
def test_a_callable_in_a_fresh_thread_and_on_the_last_gpu(cupy):
    recording = recordings.read("axpy")
    axpy = DeviceCallable("axpy", recording.plan, recording.ptx, CupyDevice(recording.ptx))
    with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
        x, y = cupy.ones(8, "float32"), cupy.ones(8, "float32")
    with ThreadPoolExecutor(1) as fresh:
        fresh.submit(axpy, 2.0, x, y).result()
    assert y.tolist() == [3.0] * 8


@gpu
def test_the_probe_and_the_calculator_agree_with_the_driver(cupy):
    here, known = device.here(), cupy.cuda.runtime.getDeviceProperties(0)
    assert (here.name, here.sm) == (known["name"].decode(), 10 * known["major"] + known["minor"])
    assert 1000 * here.driver[0] + 10 * here.driver[1] == cupy.cuda.runtime.driverGetVersion()
    for name in ("matmul", "block_sums"):
        for block, shared, measured in launches_match(recordings.read(name)).firsts.values():
            expected = occupancy.of(here.sm, int(np.prod(block)), measured.registers, measured.shared + shared)
            assert expected in (None, measured.occupancy)


@gpu
def test_a_launch_that_cuda_refuses(cupy):
    recording = recordings.read("saxpy")
    with pytest.raises(runner.LaunchFailed, match="refuses its grid, its block"), session(recording.ptx) as run:
        run(recording.launches[0][0]._replace(block=(2048, 1, 1)))
    launches_match(recording)


@gpu
def test_running_out_of_memory(cupy):
    with pytest.raises(RuntimeError) as raised:
        CupyDevice(recordings.read("saxpy").ptx).allocate(1 << 44)
    assert "out of memory" in cuda_errors.explained(raised.value)


@gpu
def test_ptx_that_is_newer_than_the_driver(cupy):
    ptx = recordings.read("saxpy").ptx.replace(".version 8.0", ".version 9.9")
    assert "too old" in cuda_errors.obstacle(ptx, device.here())
    with pytest.raises(runner.Unavailable, match=r"too old|refuses the PTX"), session(ptx):
        pass


@gpu
def test_a_callable_uses_the_current_stream_and_copies_nothing(cupy):
    recording = recordings.read("axpy")
    axpy = DeviceCallable("axpy", recording.plan, recording.ptx, CupyDevice(recording.ptx))
    with cupy.cuda.Stream(non_blocking=True):
        x, y = cupy.arange(3 << 20, dtype="float32"), cupy.ones(1 << 20, "float32")
        held = cupy.get_default_memory_pool().used_bytes()
        axpy(2.0, x[::-3], y)
        assert cupy.get_default_memory_pool().used_bytes() == held
        assert bool((y == 2 * x[::-3] + 1).all())
    with pytest.raises(QdlabError, match="`y` must be a CuPy array"):
        axpy(2.0, x, np.ones(4, np.float32))
