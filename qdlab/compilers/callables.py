"""Find a function's plan and PTX in a trace, and load them on the GPU."""

import importlib

from qdlab.errors import QdlabError
from qdlab.plan import Plan
from qdlab.run.cuda import cuda_errors, device, runner
from qdlab.run.cuda.calling import DeviceCallable
from qdlab.trace import Kernel, Trace


def load(trace: Trace, wanted: str | None) -> DeviceCallable:
    kernel, name, plan = _find(trace, wanted)
    ptx = next((step.text for step in kernel.steps if step.language == "ptx"), "")
    if plan.obstacle:
        raise QdlabError(f"`{name}` cannot be called on CuPy arrays: {plan.obstacle}.")
    if (gpu := device.here()) is None:
        raise QdlabError("qdlab.kernel needs an NVIDIA GPU, and none was found; see qdlab doctor.")
    if not runner.has_cupy():
        raise QdlabError(f"qdlab.kernel needs CuPy; run: {runner.install_command(gpu.driver)}")
    if obstacle := cuda_errors.obstacle(ptx, gpu):
        raise QdlabError(f"`{name}` cannot be loaded: {obstacle}.")
    try:
        return DeviceCallable(name, plan, ptx, importlib.import_module(runner.LAYER).CupyDevice(ptx))
    except Exception as error:
        raise QdlabError(f"`{name}` cannot be loaded: {cuda_errors.explained(error)}.") from None


def _find(trace: Trace, wanted: str | None) -> tuple[Kernel, str, Plan]:
    if trace.compiler == "quadrants":
        raise QdlabError("A Quadrants kernel's PTX runs only inside Quadrants' runtime; call the kernel itself.")
    found = [(kernel, name, plan) for kernel in trace.kernels for name, plan in kernel.plans.items()]
    if not found:
        raise QdlabError("The trace has no GPU kernel to call: nothing was offloaded, or an older qdlab saved it.")
    for kernel, name, plan in found:
        launched = {each.text for each in plan.code if each.verb == "launch"}
        if wanted in (None, name) or launched == {wanted} or (wanted == kernel.label and len(kernel.plans) == 1):
            return kernel, name, plan
    known = ", ".join(dict.fromkeys(name for _, name, _ in found))
    raise QdlabError(f"The trace has no GPU function called {wanted!r}; it has {known}.")
