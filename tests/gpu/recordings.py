"""What the GPU tests need of a few traces, in a form that NumPy alone can read.

`python tests/gpu/recordings.py` makes them anew, on a machine with the extra `mlir`. Each has a module's PTX and plan,
one call of it, and the launches of that call with the results that the emulated grid gave.
"""

import base64
import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from qdlab.plan import Instruction, Parameter, Plan
from qdlab.run.launch import Launch, Link, Region

FOLDER = Path(__file__).with_name("recorded")
NAMES = ("saxpy", "axpy", "matmul", "stencil", "block_sums", "warps")


def _decoded(item):
    if item.keys() == {"bytes"}:
        return base64.b64decode(item["bytes"])
    return np.array(item["array"], item["dtype"]) if "array" in item else item


def _encoded(item):
    if isinstance(item, bytes):
        return {"bytes": base64.b64encode(item).decode()}
    return {"array": item.tolist(), "dtype": item.dtype.name}


def _regions(rows):
    return [Region(data, tuple(Link(*link) for link in links)) for data, links, _ in rows]


def read(name):
    stored = json.loads(gzip.decompress((FOLDER / f"{name}.json.gz").read_bytes()), object_hook=_decoded)
    parameters, code, _ = stored["plan"]
    stored["plan"] = Plan(tuple(Parameter(*row) for row in parameters), tuple(Instruction(*row) for row in code))
    stored["launches"] = [
        (Launch(kernel, tuple(grid), tuple(block), shared, _regions(given), _regions(buffers)), _regions(after))
        for (kernel, grid, block, shared, given, buffers, _), after in stored["launches"]
    ]
    return SimpleNamespace(**stored)


def _record():
    import qdlab
    from qdlab.languages.llvm import spelling
    from qdlab.languages.llvm.emulator import Emulator

    generator, launches, emulate = np.random.default_rng(0), [], Emulator.__call__

    def floats(*shape):
        return generator.uniform(0.5, 2, shape).astype(np.float32)

    def watched(self, launch):
        result = emulate(self, launch)
        launches.append((launch, result.buffers))
        return result

    Emulator.__call__ = watched
    calls = {
        "saxpy": [2.5, floats(200), floats(200)],
        "axpy": [-1.5, floats(390)[::-3], floats(130)],
        "matmul": [floats(17, 5), floats(5, 18)],
        "stencil": [floats(19, 35), floats(19, 35)],
        "block_sums": [generator.integers(-99, 99, (3, 64), np.int32), np.zeros(3, np.int32)],
        "warps": [floats(64), floats(64)],
    }
    FOLDER.mkdir(exist_ok=True)
    for name in NAMES:
        launches.clear()
        arguments = [np.copy(each) if isinstance(each, np.ndarray) else each for each in calls[name]]
        program = Path(__file__).parents[1] / "compilers" / "mlir" / "programs" / f"{name}.mlir"
        trace = qdlab.explore(program, args=calls[name], arch="cpu", sm=75)
        assert trace.verdict == "agrees" and launches, trace.message
        texts = {step.language: step.text for step in trace.kernel().steps}
        stored = {"ptx": texts["ptx"], "llvm": spelling.for_llvm_22(texts["llvm"]), "plan": trace.kernel().plans[name]}
        stored |= {"arguments": arguments, "results": qdlab.results(trace), "launches": launches}
        (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(stored, default=_encoded).encode(), mtime=0))
        if name == "saxpy":
            qdlab.save(trace, FOLDER / "saxpy.qdtrace", no_arrays=True)


if __name__ == "__main__":
    _record()
