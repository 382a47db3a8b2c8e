"""Figures and SASS from NVIDIA's own tools, for the PTX of any compiler."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import qdlab
from qdlab import cli
from qdlab.ir.graph_control import control_graph
from qdlab.ir.graphs import Scene
from qdlab.options import SMS, Options
from qdlab.run.cuda import assembler, occupancy, ptx
from qdlab.views import output

COUNT_DOWN = """
@tile = internal addrspace(3) global [96 x i32] undef
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier0()
define ptx_kernel void @count(ptr %out, i32 %n) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %own = getelementptr i32, ptr addrspace(3) @tile, i32 %t
  store i32 %t, ptr addrspace(3) %own
  call void @llvm.nvvm.barrier0()
  br label %loop
loop:
  %i = phi i32 [ %n, %entry ], [ %next, %loop ]
  %at = getelementptr i32, ptr addrspace(3) @tile, i32 %i
  %next = load i32, ptr addrspace(3) %at
  %done = icmp slt i32 %next, 96
  br i1 %done, label %end, label %loop
end:
  %p = getelementptr i32, ptr %out, i32 %t
  store i32 %next, ptr %p
  ret void
}
"""


def count_down(**options):
    return qdlab.explore(COUNT_DOWN, args=[[0] * 96, 5], block=96, passes="", arch="cpu", **options)


def test_the_trace_gains_figures_and_sass(sass, tmp_path, capsys):
    count_down(sm="sm_90", save=tmp_path / "t.qdtrace", print="last")
    trace = qdlab.load(tmp_path / "t.qdtrace")
    *_, source, machine = trace.kernel().steps
    assert capsys.readouterr().out == source.text and ".target sm_90" in source.text
    assert (machine.language, machine.parent) == ("sass", source.number)
    assert "BAR.SYNC" in machine.text and "STS" in machine.text and "NOP" not in machine.text.partition("EXIT")[2]
    assert not {op.id for op in machine.ops} & {op.id for step in trace.kernel().steps[:-1] for op in step.ops}
    for step in (source, machine):
        graph = control_graph(Scene((), step.parts))
        assert [edge.tail == edge.head for edge in graph.edges if edge.kind == "back"] == [True], step.language
        assert {edge.head for edge in graph.edges} == {node.key for node in graph.nodes[1:]}, step.language

    (function,) = trace.kernel().functions
    assert (function.name, function.target, function.shared, function.spill_stores) == ("count", "sm_90", 384, 0)
    assert (function.threads, function.occupancy, function.seconds) == (96, 63 / 64, None)
    said = f"{function.registers} registers on sm_90, 98% occupancy in blocks of 96, 384 B of shared memory, no spills"
    assert said in output.of(trace).html
    cli.main([str(tmp_path / "t.qdtrace")])
    assert said in capsys.readouterr().out
    cli.main([str(tmp_path / "t.qdtrace"), "--json"])
    assert json.loads(capsys.readouterr().out)["kernels"][0]["functions"][0]["registers"] == function.registers


def test_spills_are_counted(sass):
    count = 60
    loads = "\n".join(
        f"%p{i} = getelementptr i32, ptr %x, i32 {i}\n%v{i} = load volatile i32, ptr %p{i}" for i in range(count)
    )
    stores = "\n".join(f"store volatile i32 %v{i}, ptr %p{i}" for i in range(count))
    text = ptx.compile_module(
        f'define ptx_kernel void @k(ptr %x) "nvvm.maxnreg"="24" {{\n{loads}\n{stores}\nret void\n}}'
    )
    usage = assembler.assemble(assembler.find("ptxas"), text, "sm_80").usage["k"]
    assert usage.registers == 24 and min(usage.spill_stores, usage.spill_loads, usage.stack) >= 4 * (count - 24)


@pytest.mark.parametrize("sm", SMS)
def test_every_target_assembles(sass, sm):
    assert "count" in assembler.assemble(assembler.find("ptxas"), ptx.compile_module(COUNT_DOWN, sm), f"sm_{sm}").usage


@pytest.mark.parametrize("given", ["9.0", 91, "compute_90", "", True])
def test_an_unknown_target_is_refused(given):
    with pytest.raises(qdlab.QdlabError, match="--sm must be one of 75, 80"):
        Options(sm=given)


@pytest.mark.parametrize("tool", ["ptxas", "nvdisasm"])
def test_an_absent_tool_gets_its_install_command(sass, tool, monkeypatch):
    monkeypatch.setenv(f"QDLAB_{tool.upper()}", "no-such-program")
    trace = count_down()
    assert trace.verdict == "agrees" and trace.kernel().steps[-1].language == "ptx"
    assert any(f"`{tool}`; run: pip install 'qdlab[ptx]'" in note for note in trace.notes)


def test_a_refusal_is_a_note_and_is_logged(sass, tmp_path, ptxas_refusals):
    (file := tmp_path / "k.ptx").write_text(ptx.compile_module(COUNT_DOWN).replace("bar.sync", "bar.nonsense"))
    trace = qdlab.explore(COUNT_DOWN, ptx=file)
    assert any("`ptxas` refuses it" in note for note in trace.notes)
    assert "nonsense" in ptxas_refusals.read_text()
    ptxas_refusals.write_text("")


CALCULATOR = """
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
    int sm, warps, kib, threads, registers, shared;
    while (scanf("%d %d %d %d %d %d", &sm, &warps, &kib, &threads, &registers, &shared) == 6) {
        cudaOccDeviceProp card;
        card.computeMajor = sm / 10, card.computeMinor = sm % 10, card.numSms = 1, card.warpSize = 32;
        card.maxThreadsPerBlock = 1024, card.maxThreadsPerMultiprocessor = 32 * warps;
        card.regsPerBlock = card.regsPerMultiprocessor = 65536;
        card.reservedSharedMemPerBlock = sm >= 80 ? 1024 : 0, card.sharedMemPerBlock = 48 << 10;
        card.sharedMemPerMultiprocessor = kib << 10, card.sharedMemPerBlockOptin = (kib - (sm >= 80)) << 10;
        cudaOccFuncAttributes function;
        function.maxThreadsPerBlock = 1024, function.numRegs = registers, function.sharedSizeBytes = 0;
        function.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, function.maxDynamicSharedSizeBytes = shared;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &function, &state, threads, shared)) return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor * ((threads + 31) / 32));
    }
}
"""


def test_occupancy_is_that_of_nvidias_calculator(tmp_path):
    headers = (header for folder in sys.path for header in Path(folder).glob("nvidia/*/include/cuda_occupancy.h"))
    header = next(headers, None) or pytest.skip("needs the extra `test`")
    (tmp_path / "main.cpp").write_text(CALCULATOR)
    subprocess.run(["clang++", "-I", header.parent, "main.cpp"], cwd=tmp_path, check=True)
    cards = [(75, 32, 64), (80, 64, 164), (86, 48, 100), (89, 48, 100), (90, 64, 228), (100, 64, 228), (120, 48, 100)]
    cases = [
        (*card, threads, registers, shared)
        for card in cards
        for threads in (32, 96, 200, 1024)
        for registers in (12, 33, 72, 168)
        for shared in (0, 5000, 48 << 10, 49 << 10, 64 << 10, 99 << 10, 100 << 10, 227 << 10)
    ]
    asked = "\n".join(" ".join(map(str, case)) for case in cases)
    answers = subprocess.run([tmp_path / "a.out"], input=asked, capture_output=True, text=True, check=True).stdout
    assert [round(warps * occupancy.of(sm, *rest)) for sm, warps, _, *rest in cases] == list(map(int, answers.split()))


def test_ptx_that_only_claims_a_newer_version_assembles(sass, ptxas_refusals):
    text = ptx.compile_module(COUNT_DOWN).replace(".version 8.0", ".version 9.9")
    assert "count" in assembler.assemble(assembler.find("ptxas"), text, "sm_80").usage
    with pytest.raises(assembler.AssemblerError, match=r"Unsupported \.version 9\.9"):
        assembler.assemble(assembler.find("ptxas"), text.replace("bar.sync", "bar.newer"), "sm_80")
    ptxas_refusals.write_text("")
