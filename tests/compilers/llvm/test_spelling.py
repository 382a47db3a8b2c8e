import re
import shutil
import subprocess
import time

import llvmlite.binding as llvm
import numpy as np
import pytest

from qdlab.compilers.mlir import compiler
from qdlab.languages.llvm.spelling import for_llvm_22
from qdlab.languages.mlir import process

RNG = np.random.default_rng(0)
PATTERNS = {
    "f16": np.arange(1 << 16, dtype="<u2"),
    "bf16": np.arange(1 << 16, dtype="<u2"),
    "f32": np.append(RNG.integers(0, 1 << 32, 4000), [0x7F800000, 0xFFC00000, 0x7F800001, 0x3DCCCCCD, 1]).astype("<u4"),
    "f64": np.append(RNG.normal(size=4000), [np.inf, -np.inf, np.nan, 0.1, 5e-324]).view("<u8"),
}


@pytest.mark.parametrize("kind", PATTERNS)
def test_every_float_means_what_llvm_22_itself_would_write(kind):
    translate = shutil.which("mlir-translate-22") or pytest.skip("needs Debian's mlir-22-tools")
    if not process.is_installed():
        pytest.skip(process.MISSING)
    count, data = len(PATTERNS[kind]), PATTERNS[kind].tobytes().hex()
    module = f'llvm.mlir.global @g(dense<"0x{data}"> : tensor<{count}x{kind}>) : !llvm.array<{count} x {kind}>'
    with process.borrow(time.monotonic() + 60) as child:
        new, _ = compiler.ask(child, "translate", module)
    old = subprocess.run([translate, "--mlir-to-llvmir"], input=module, capture_output=True, text=True, check=True)
    ours, theirs = (str(llvm.parse_assembly(text).get_global_variable("g")) for text in (for_llvm_22(new), old.stdout))
    assert ours.split(",") == theirs.split(",")


def test_names_strings_and_integers_are_left_alone():
    text = '%a1.5 = call float @f.1.0(i32 15, float 1.500000e+00) ; 2.5\n@s = constant [3 x i8] c"1.5"'
    assert for_llvm_22(text) == re.sub(r"1\.500000e\+00", "0x3FF8000000000000", text)
