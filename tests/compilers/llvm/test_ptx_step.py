"""The PTX that is made of a module is executed, and so is the PTX inside one."""

import numpy as np
import pytest

import qdlab

TILE = """
@tile = internal addrspace(3) global [8 x float] undef
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier0()
declare float @llvm.sin.f32(float)
define ptx_kernel void @k(ptr %x, ptr %y) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %own = getelementptr float, ptr %x, i32 %t
  %value = load float, ptr %own
  %slot = getelementptr float, ptr addrspace(3) @tile, i32 %t
  store float %value, ptr addrspace(3) %slot
  call void @llvm.nvvm.barrier0()
  %mirror = sub i32 7, %t
  %other = getelementptr float, ptr addrspace(3) @tile, i32 %mirror
  %moved = load float, ptr addrspace(3) %other
  %sine = call float @llvm.sin.f32(float %moved)
  %square = fmul contract float %sine, %sine
  %rest = fsub contract float %square, %value
  store float %rest, ptr %own
  ret void
}
"""


def with_ptx(tamper, old, new):
    def changed(request, answer):
        if request[0] != "compile_or_explain":
            return answer
        assert old in answer[0]
        return answer[0].replace(old, new), ""

    tamper(changed)


def test_libdevice_and_fused_products_are_no_fault():
    trace = qdlab.explore(TILE, block=8, arch="cpu")
    ptx = trace.kernel().steps[-1]
    assert (trace.verdict, ptx.name, ptx.check, "fma.rn" in ptx.text) == ("agrees", "nvptx", "same", True)
    assert "not executed" not in trace.message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("bar.sync", "// ", "data race"),
        ("tile[32]", "tile[16]", "out of bounds at line"),
        ("sub.rn.f32", "add.rn.f32", "x[0]"),
    ],
)
def test_wrong_ptx_is_blamed_on_the_back_end(tamper, old, new, words):
    with_ptx(tamper, old, new)
    trace = qdlab.explore(TILE.replace(" contract", ""), block=8, arch="cpu")
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "nvptx")
    assert words in trace.message


def test_ptx_that_is_not_executed_leaves_the_verdict_open(tamper):
    with_ptx(tamper, "%tid.x", "%clock")
    trace = qdlab.explore(TILE, block=8, arch="cpu")
    assert trace.verdict == "undecided" and "`%clock` at line" in trace.message


def test_the_back_end_may_rely_on_noalias():
    text = """define ptx_kernel void @k(ptr noalias %a, ptr noalias %b) {
      store i32 1, ptr %a
      store i32 2, ptr %b
      %v = load i32, ptr %a
      %next = getelementptr i32, ptr %b, i32 1
      store i32 %v, ptr %next
      ret void
    }"""
    x = np.zeros(2, np.int32)
    trace = qdlab.explore(text, args=[x, x], passes="", arch="cpu")
    assert trace.verdict == "undecided" and "`nvptx` changes the results only because of a promise" in trace.message


def test_when_the_ptx_is_right_a_wrong_card_points_at_ptxas(cpu_card):
    cpu_card.append(("fsub", "fadd"))
    trace = qdlab.explore(TILE.replace(" contract", "").replace("llvm.sin", "llvm.fabs"), block=8, passes="")
    assert trace.verdict == "backend" and "`ptxas` or the driver" in trace.message


@pytest.mark.parametrize(
    ("code", "model"),
    [
        ('%r = call i32 asm "mad.lo.s32 $0, $1, $2, $0;", "=r,r,n,0"(i32 %t, i32 3, i32 100)', lambda t: 3 * t + 100),
        (
            '%two = call {i32, float} asm "{ .reg .pred %p;\\0A setp.lt.u32 %p, $2, 2; selp.b32 $0, 5, 6, %p; '
            'cvt.rn.f32.u32 $1, $2; }", "=r,=f,r"(i32 %t)\n%r = extractvalue {i32, float} %two, 0',
            lambda t: 5 + (t >= 2),
        ),
        (
            "%slot = getelementptr i32, ptr addrspace(3) @tile, i32 %t\n"
            "%short = ptrtoint ptr addrspace(3) %slot to i32\n"
            'call void asm sideeffect "st.shared.b32 [ $0 + 0 ], { $1 }; bar.sync 0;", '
            '"r,r,~{memory}"(i32 %short, i32 %t)\n'
            "%r = load i32, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @tile, i32 3)",
            lambda _: 3,
        ),
        ("%r = call i32 @llvm.nvvm.prmt(i32 %t, i32 0, i32 4096)", lambda t: t * 0x010101),
        ("%r = call i32 @llvm.nvvm.redux.sync.umax(i32 %t, i32 15)", lambda _: 3),
    ],
)
def test_inline_assembly_and_intrinsics(code, model):
    text = f"""@tile = internal addrspace(3) global [4 x i32] undef
    define ptx_kernel void @k(ptr %out) {{
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      {code}
      %own = getelementptr i32, ptr %out, i32 %t
      store i32 %r, ptr %own
      ret void
    }}"""
    out = np.zeros(4, np.int32)
    trace = qdlab.explore(text, args=[out], block=4, arch="cpu")
    assert (trace.verdict, out.tolist()) == ("agrees", list(map(model, range(4)))), trace.message
    assert trace.kernel().steps[0].executed and trace.kernel().steps[-1].executed


def test_assembly_for_another_machine_is_not_guessed_at():
    trace = qdlab.explore('define i32 @f(i32 %x) {\n%r = call i32 asm "bswap $0", "=r,0"(i32 %x)\nret i32 %r\n}')
    assert trace.verdict == "undecided" and "inline assembly at line 2" in trace.message


def test_inline_assembly_in_mlir():
    text = """func.func @f(%x: i32) -> i32 {
      %r = llvm.inline_asm "brev.b32 $0, $1;", "=r,r" %x : (i32) -> i32
      return %r : i32
    }"""
    trace = qdlab.explore(text, args=[1 << 30], passes="cse")
    assert (trace.verdict, trace.stdout) == ("agrees", "2\n")
