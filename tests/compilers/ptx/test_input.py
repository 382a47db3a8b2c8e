"""PTX files and cells: their options, their parameters, and the forms that they come in."""

import json
import subprocess

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from ptx_kernels import kernel

import qdlab
from qdlab import QdlabError, cli

SOURCE = """
#include <__clang_cuda_builtin_vars.h>
#define KERNEL extern "C" __attribute__((global)) void
struct Scaling { int count; double factor; float *values; };
KERNEL scale(Scaling s) { if (threadIdx.x < s.count) s.values[threadIdx.x] *= s.factor; }
KERNEL shift(char *text, long offset) { text[offset + threadIdx.x] += 1; }
KERNEL mirror(float *out, const float *in, int n) {
    __attribute__((shared)) float tile[32];
    tile[threadIdx.x] = in[threadIdx.x];
    if (threadIdx.x < n) out[threadIdx.x] = tile[31 - threadIdx.x];
}
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    (folder / "kernels.cu").write_text(SOURCE)
    flags = [
        "-x",
        "cuda",
        "--cuda-device-only",
        "-nocudainc",
        "-nocudalib",
        "--cuda-gpu-arch=sm_80",
        "-O2",
        "-gline-tables-only",
        "-S",
    ]
    try:
        subprocess.run(
            ["clang", *flags, folder / "kernels.cu", "-o", "k.ptx"], cwd=folder, check=True, capture_output=True
        )
    except FileNotFoundError:
        pytest.skip("needs clang")
    return folder / "k.ptx"


def test_a_struct_is_given_member_by_member(compiled):
    values = np.ones(4, np.float32)
    trace = qdlab.explore(compiled, entry="scale", args=[3, 2.5, values], block=4, arch="cpu")
    assert (trace.verdict, trace.ran_on, values.tolist()) == (
        "agrees",
        "cpu (emulating the GPU grid)",
        [2.5, 2.5, 2.5, 1],
    )


def test_a_number_that_is_added_to_a_pointer_is_no_pointer(compiled, capfd):
    cli.main([str(compiled), "--entry", "shift", "--args", "[1,2,3],1", "--block", "2", "--json"])
    assert json.loads(capfd.readouterr().out)["stdout"] == "param_0 = [1 3 4]\n"


def test_each_kernel_gets_a_verdict_on_made_up_arguments_and_a_fault_has_its_source_line(compiled):
    trace = qdlab.explore(compiled, block=32, arch="cpu")
    assert [each.verdict for each in trace.kernels] == ["agrees", "agrees", "user-error"]
    assert "from line 10 of kernels.cu" in trace.message
    assert str(compiled.parent) not in trace.sources["k.ptx"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"entry": "other"}, "no kernel called 'other'; it has scale, shift, mirror"),
        ({"args": [1]}, "Choose the kernel to run with --entry"),
        ({"entry": "mirror", "args": [1]}, "%param_0: a pointer to .f32, %param_1: a pointer to .f32, %param_2: .u32"),
        ({"shared": "-1"}, "--shared must be a number of bytes"),
        ({"passes": "dce"}, "--passes is for MLIR and LLVM programs"),
    ],
)
def test_a_wrong_call(compiled, options, words):
    with pytest.raises(QdlabError, match=words):
        qdlab.explore(compiled, **options)


def test_an_entry_goes_by_its_name_in_the_source(compiled):
    text = compiled.read_text().replace("shift", "_Z5shiftPcl")
    qdlab.explore(text, entry="shift", args=[letters := np.int8([1, 2]), 1], block=1, arch="cpu")
    assert letters.tolist() == [1, 3]


def test_numpy_s_default_floats_are_not_taken_for_pairs_of_narrower_ones():
    text = """
        .version 7.0
        .target sm_80
        .address_size 64
        .entry negate(.param .u64 .ptr p) {
            .reg .u64 at; .reg .f32 x;
            ld.param.u64 at, [p]; ld.global.f32 x, [at]; neg.f32 x, x; st.global.f32 [at], x;
        }
    """
    with pytest.raises(QdlabError, match="float64, though the kernel has no such floats"):
        qdlab.explore(text, args=[np.ones(2)], arch="cpu")


def test_the_block_that_a_kernel_requires():
    text = kernel("mov.u32 %r0, %ntid.x;").replace("data) {", "data) .reqntid 3 {")
    assert qdlab.explore(text, args=[[0] * 3, [0] * 3], grid=1, arch="cpu").stdout == "out = [3 3 3]\n"
    with pytest.raises(QdlabError, match="needs --block 3"):
        qdlab.explore(text, block=4)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode() + b"\0",
    ],
)
def test_files_as_they_are_saved(saved, tmp_path):
    (tmp_path / "k.ptx").write_bytes(saved("// größe\n" + kernel("mov.b32 %r0, %i;")))
    assert qdlab.explore(tmp_path / "k.ptx", args=[[9, 9], [0, 0]], block=2, arch="cpu").stdout == "out = [0 1]\n"


def test_a_cubin_is_named(tmp_path):
    (tmp_path / "k.ptx").write_bytes(b"\x7fELF\x02")
    with pytest.raises(QdlabError, match="a cubin"):
        qdlab.explore(tmp_path / "k.ptx")


def test_a_cell_updates_the_notebooks_arrays_and_its_trace_is_kept(tmp_path):
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "qdlab")
    shell.user_ns["y"] = y = np.zeros(4, np.int32)
    shell.run_cell_magic(
        "qdptx", f"--args y,y --block 4 --arch cpu --save {tmp_path}/k.qdtrace", kernel("mov.b32 %r0, %i;")
    )
    assert y.tolist() == [0, 1, 2, 3]
    assert qdlab.load(tmp_path / "k.qdtrace").verdict == "agrees"
