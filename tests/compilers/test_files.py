"""Files as they come: binary, through pipes, from a crash, and from a framework."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from programs import need_program

import qdlab
from qdlab.errors import QdlabError

pytest.importorskip("torch_mlir")

LLVM = "define i32 @twice(i32 %x) {\n  %y = mul i32 %x, 2\n  ret i32 %y\n}\n"
MLIR = "func.func @twice(%x: i32) -> i32 {\n  %y = arith.addi %x, %x : i32\n  return %y : i32\n}\n"
REPRODUCER = '{{-#\n  external_resources: {{\n    mlir_reproducer: {{\n      pipeline: "{}"\n    }}\n  }}\n#-}}\n'


def binary(text):
    command = ["opt-22", "-f"] if text is LLVM else ["mlir-opt-22", "--emit-bytecode"]
    return subprocess.run([need_program(command[0]), command[1]], input=text.encode(), capture_output=True).stdout


def names(trace):
    return [step.name for step in trace.kernel().steps]


@pytest.mark.parametrize(("text", "name"), [(LLVM, "m.bc"), (MLIR, "m.mlirbc"), (LLVM, "m.o"), (MLIR, "m.mlir")])
def test_binary_forms(text, name, tmp_path):
    (tmp_path / name).write_bytes(data := binary(text))
    trace = qdlab.explore(tmp_path / name, args=[21])
    assert (trace.verdict, trace.stdout) == ("agrees", "42\n") and "@twice" in trace.sources[name]
    (tmp_path / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(QdlabError, match="cannot be read as"):
        qdlab.explore(tmp_path / name)


@pytest.mark.parametrize("make", [LLVM.encode, MLIR.encode, lambda: binary(LLVM)], ids=["llvm", "mlir", "bitcode"])
def test_a_pipe(make):
    reading, writing = os.pipe()
    os.write(writing, make())
    os.close(writing)
    assert qdlab.explore(f"/dev/fd/{reading}", args=[21]).stdout == "42\n"
    os.close(reading)


def test_standard_input():
    command = [sys.executable, "-m", "qdlab", "-", "--args", "21", "--json"]
    assert json.loads(subprocess.run(command, input=LLVM.encode(), capture_output=True).stdout)["stdout"] == "42\n"
    empty = subprocess.run(command, input=b"", capture_output=True)
    assert (empty.returncode, empty.stderr) == (2, b"qdlab: Nothing came through <stdin>.\n")


def test_a_reproducer_brings_its_pipeline():
    text = MLIR + REPRODUCER.format("builtin.module(func.func(cse),canonicalize{max-iterations=1})")
    assert names(qdlab.explore(text)) == ["parse", "cse", "canonicalize"]
    assert names(qdlab.explore(text, passes="sccp")) == ["parse", "sccp"]


def test_a_reproducer_may_not_write_a_file(tmp_path):
    with pytest.raises(QdlabError, match="give it with --passes"):
        qdlab.explore(MLIR + REPRODUCER.format(f"builtin.module(snapshot-op-locations{{filename={tmp_path}/x}})"))


def test_a_run_line_is_offered():
    text = "// RUN: mlir-opt %s -split-input-file -cse \\\n// RUN:  | mlir-opt -sccp -o %t | FileCheck %s\n" + MLIR
    assert any("`cse,sccp`; --passes run" in note for note in qdlab.explore(text, no_check=True).notes)
    assert names(qdlab.explore(text, passes="run")) == ["parse", "cse", "sccp"]


@pytest.mark.parametrize(
    "flags",
    [
        "--split-input-file --cse --verify-each --allow-unregistered-dialect --sccp --mlir-print-ir-after-all",
        "mlir-opt bug.mlir --verify-each=0 --pass-pipeline 'builtin.module(cse,sccp)' -o out.mlir",
    ],
)
def test_a_reporters_flags_are_no_passes(flags):
    assert names(qdlab.explore(MLIR, passes=flags)) == ["parse", "cse", "sccp"]


TORCH = """
!matrix = !torch.vtensor<[2,2],f32>
func.func @f(%a: !matrix, %b: !matrix) -> !matrix {
  %product = torch.aten.mm %a, %b : !matrix, !matrix -> !matrix
  %positive = torch.aten.relu %product : !matrix -> !matrix
  %axis = torch.constant.int 1
  %none = torch.constant.none
  %sums = torch.aten.cumsum %positive, %axis, %none : !matrix, !torch.int, !torch.none -> !matrix
  return %sums : !matrix
}
"""
STABLEHLO = """
func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %product = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %size = stablehlo.abs %product : tensor<2x2xf32>
  return %size : tensor<2x2xf32>
}
"""  # noqa: E501


@pytest.mark.parametrize(
    ("text", "conversion", "finish"),
    [
        (TORCH, "convert-torch-to-linalg", lambda x: x.clip(0).cumsum(1)),
        (STABLEHLO, "stablehlo-legalize-to-linalg", abs),
    ],
    ids=["torch", "stablehlo"],
)
def test_a_frameworks_dialect_goes_down_to_linalg(text, conversion, finish):
    a, b = np.float32([[1, 2], [3, -4]]), np.float32([[5, 6], [7, 1]])
    trace = qdlab.explore(text, args=[a, b])
    assert (trace.verdict, trace.complete) == ("agrees", False) and "were not judged" in trace.message
    assert "linalg.matmul" in trace.kernel().steps[names(trace).index(conversion)].text
    np.testing.assert_array_equal(qdlab.results(trace)["result"], finish(a @ b))
