"""The NVVM steps and their LLVM IR run over the whole grid, so that the verdict covers them."""

import re

import numpy as np
import pytest

import qdlab
from qdlab.languages import emulator

ROWS = np.arange(192, dtype=np.int32).reshape(3, 64) ** 2


def block_sums(programs, **options):
    return qdlab.explore(programs / "block_sums.mlir", args=[ROWS, np.zeros(3, np.int32)], arch="cpu", **options)


def faulty_opt(mlir_opt_22, tmp_path, edit):
    wrapper = tmp_path / "opt"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in\n*convert-gpu-to-nvvm*) {mlir_opt_22} "$@" | sed \'{edit}\' ;;\n'
        f'*) exec {mlir_opt_22} "$@" ;;\nesac\n'
    )
    wrapper.chmod(0o755)
    return wrapper


def test_shuffles_reductions_and_dynamic_shared_memory(programs):
    x, y = np.linspace(1, 5, 64, dtype=np.float32), np.zeros(64, np.float32)
    trace = qdlab.explore(programs / "warps.mlir", args=[x, y], arch="cpu")
    *checked, ptx = trace.kernel().steps
    assert (trace.verdict, trace.ran_on) == ("agrees", "cpu (emulating the GPU grid)")
    assert {step.check for step in checked} == {"same"} and checked[-1].executed
    moved = np.where(np.arange(64) % 32, np.roll(x[::-1], 1), x)
    np.testing.assert_allclose(y, moved / np.linalg.norm(x), rtol=1e-5)
    assert re.search(r"\.extern \.shared .*\[\]", ptx.text)
    assert trace.kernel().function("warps_kernel").dynamic_shared == 256


def test_more_dynamic_shared_memory_than_the_default_limit(programs, sass):
    text = (programs / "warps.mlir").read_text().replace("256 : i32", "65536 : i32")
    text = text.replace("%c0 = arith.constant 0", "%c0 = arith.constant 65280")
    trace = qdlab.explore(text, args=[np.ones(64, np.float32), np.zeros(64, np.float32)], arch="cpu", sm=80)
    function = trace.kernel().function("warps_kernel")
    assert (trace.verdict, function.dynamic_shared, function.occupancy) == ("agrees", 65536, 2 * 2 / 64)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ("s/sreg.ctaid.x/sreg.ctaid.y/", "sums[1]: 605536 before, 0 after"),
        ("/nvvm.barrier/d", "has a data race"),
        ("s/array<64 x i32>/array<32 x i32>/", "writes out of bounds at line 13"),
    ],
)
def test_a_fault_in_the_conversion_to_nvvm_is_blamed(programs, mlir_opt_22, tmp_path, edit, words):
    trace = block_sums(programs, mlir_opt=faulty_opt(mlir_opt_22, tmp_path, edit))
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "convert-gpu-to-nvvm")
    assert words in trace.message


def test_a_lost_barrier_is_blamed_though_one_order_hides_it(mlir_opt_22, tmp_path):
    text = """func.func @shift(%x: memref<8xi32>, %y: memref<8xi32>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      gpu.launch blocks(%a, %b, %c) in (%gx = %c1, %gy = %c1, %gz = %c1)
                 threads(%t, %u, %w) in (%sx = %c8, %sy = %c1, %sz = %c1) {
        %own = arith.index_cast %t : index to i32
        memref.store %own, %x[%t] : memref<8xi32>
        gpu.barrier
        %first = memref.load %x[%c0] : memref<8xi32>
        memref.store %first, %y[%t] : memref<8xi32>
        gpu.terminator
      }
      return
    }"""
    trace = qdlab.explore(text, mlir_opt=faulty_opt(mlir_opt_22, tmp_path, "/nvvm.barrier/d"), arch="cpu")
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "convert-gpu-to-nvvm")
    assert "data race" in trace.message


def test_the_same_build_without_the_fault_agrees_down_to_llvm_ir(programs, mlir_opt_22):
    trace = block_sums(programs, mlir_opt=mlir_opt_22)
    assert (trace.verdict, trace.kernel().steps[-2].language, trace.kernel().steps[-2].check) == (
        "agrees",
        "llvm",
        "same",
    )


def test_a_fault_in_the_translation_to_llvm_ir_is_blamed(programs, tamper):
    def faulty(request, answer):
        return [text.replace("= add i32", "= sub i32") for text in answer] if "translate" in request else answer

    tamper(faulty)
    trace = block_sums(programs)
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "mlir-to-llvmir")
    assert f"sums[0]: {ROWS[0].sum()} before" in trace.message


@pytest.mark.parametrize("options", ["use-bare-ptr-memref-call-conv", "index-bitwidth=32"])
def test_other_calling_conventions(programs, options):
    passes = f"gpu-kernel-outlining,convert-scf-to-cf,gpu.module(convert-gpu-to-nvvm{{{options}}}),canonicalize"
    trace = block_sums(programs, passes=passes)
    assert (trace.verdict, trace.kernel().steps[-2].check) == ("agrees", "same")


def test_the_host_decides_between_launches(programs):
    x = np.full(40, 20, np.float32)
    trace = qdlab.explore(programs / "halve.mlir", args=[x, 3.0], arch="cpu")
    assert (trace.verdict, trace.kernel().steps[-2].check) == ("agrees", "same")
    assert (qdlab.results(trace)["result"], set(x)) == (3, {2.5})


def test_a_kernel_that_prints():
    trace = qdlab.explore(
        """func.func @f(%v: f32) {
          %c1 = arith.constant 1 : index
          %c2 = arith.constant 2 : index
          gpu.launch blocks(%x, %y, %z) in (%gx = %c1, %gy = %c1, %gz = %c1)
                     threads(%t, %u, %w) in (%sx = %c2, %sy = %c1, %sz = %c1) {
            gpu.printf "%ld: %.2f\\n", %t, %v : index, f32
            gpu.terminator
          }
          return
        }""",
        args=[1.5],
        arch="cpu",
    )
    assert (trace.verdict, trace.stdout, trace.kernel().steps[-2].check) == ("agrees", "0: 1.50\n1: 1.50\n", "same")


def test_what_is_too_slow_to_emulate_is_named_and_no_doubt(programs, monkeypatch):
    monkeypatch.setattr(emulator, "BUDGET", 50_100)
    trace = qdlab.explore(programs / "block_sums.mlir", arch="cpu")
    assert trace.verdict == "agrees" and "the PTX were not executed: its launches would take too long" in trace.message
