"""What each line of PTX and SASS carries: its source line, its live registers, and whether it uses local memory."""

import re
import subprocess

import pytest

import qdlab
from qdlab.languages.ptx import pressure
from qdlab.languages.steps import Steps
from qdlab.run.cpu import assembly
from qdlab.run.cuda import assembler, line_info, ptx

LOOP = """\
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 p)
{
    .reg .pred %p<2>;
    .reg .b32 %r<9>;
    .reg .b64 %rd<3>;
    ld.param.u64 %rd1, [p];          // 2
    mov.u32 %r1, 0;                  // 3
    mov.u32 %r2, 7;                  // 4
    mov.u32 %r3, 1;                  // 5
again:
    setp.eq.u32 %p1, %r1, 3;         // 5
    @%p1 mov.u32 %r3, 2;             // 5, since it may keep its value
    ld.global.v2.u32 {%r4, %r5}, [%rd1];  // 7, with one that is never read
    add.u32 %r1, %r1, %r4;           // 6
    setp.lt.u32 %p1, %r1, %r2;       // 5
    @%p1 bra again;                  // 5
    { .reg .b64 wide; cvt.u64.u32 wide, %r3; st.global.u64 [%rd1], wide; }  // 5
    ret;                             // 0
}
"""
HALVES = """
define internal float @half(float %v) {
  %h = fmul float %v, 0.5
  ret float %h
}
define ptx_kernel void @k(ptr %x, i32 %n) {
  %v = load float, ptr %x
  switch i32 %n, label %end [
    i32 1, label %one
  ]
one:
  %h = call float @half(float %v)
  store float %h, ptr %x
  br label %end
end:
  ret void
}
define ptx_kernel void @other(ptr %y) {
  %old = atomicrmw add ptr %y, i32 1 monotonic
  ret void
}
"""


def crowded(count=40):
    """More values than registers, and an array that is indexed by a variable."""
    loads = "".join(f"    ld.volatile.global.u32 %r{at}, [%rd1+{4 * at}];\n" for at in range(count))
    stores = "".join(f"    st.volatile.global.u32 [%rd1], %r{at};\n" for at in reversed(range(count)))
    return f""".version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 p) .maxnreg 24
{{
    .local .align 4 .b8 depot[4096];
    .reg .b32 %r<{count + 1}>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [p];
    ld.volatile.global.u64 %rd2, [%rd1];
    mov.u64 %rd3, depot;
    add.u64 %rd3, %rd3, %rd2;
    st.local.u32 [%rd3], 1;
{loads}{stores}    ld.local.u32 %r{count}, [%rd3+4];
    st.global.u32 [%rd1], %r{count};
    ret;
}}
"""


def test_live_registers_of_ptx_are_counted_in_words_around_a_loop():
    step = Steps("k.ptx").add_ptx(LOOP, "nvptx")
    expected = [int(found[1]) if (found := re.search(r"// (\d+)", line)) else -1 for line in step.lines]
    assert list(pressure.live(step.lines, step.ops)) == expected


def test_spills_and_local_memory_are_marked_and_sass_has_the_lines_of_its_ptx(sass):
    *_, source, machine = qdlab.explore(crowded(), no_check=True).kernel().steps
    assert [source.lines[at].split()[0] for at in source.local] == ["st.local.u32", "ld.local.u32"]
    assert set(source.local.values()) == {"local"} and max(source.live) == 40 + 4
    assert sorted(machine.local) == [at for at, line in enumerate(machine.lines) if re.search("STL|LDL", line)]
    assert list(machine.local.values()).count("local") == 2 and "spill" in machine.local.values()
    assert len(machine.live) == len(machine.lines) and 20 <= max(machine.live) <= 24 and machine.seconds > 0
    loads = [source.lines[op.where.line - 1] for op in machine.ops if op.form.kind == "LDG"]
    assert len(set(loads)) == 41 and all("ld.volatile.global" in line for line in loads)


@pytest.mark.parametrize("sm", [80, 100])
def test_the_cubins_table_of_lines_is_read_as_nvdisasm_reads_it(sass, sm, tmp_path):
    made = assembler.assemble(assembler.find("ptxas"), ptx.compile_module(HALVES, sm), f"sm_{sm}")
    (tmp_path / "cubin").write_bytes(made.cubin)
    command = [assembler.find("nvdisasm"), "--print-code", "--print-line-info-ptx", tmp_path / "cubin"]
    theirs, row = [], None
    for line in subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\n"):
        if found := re.search(r"//## File .*, line (\d+)", line):
            row = int(found[1]) - 1
        elif re.match(r" +/\*\w+\*/(?!.*(?:NOP|BRA))", line):
            theirs.append(row)
    lines = assembler.disassemble(assembler.find("nvdisasm"), made.cubin)
    assert [line.row for line in lines if re.match(r" +/\*\w+\*/(?!.*(?:NOP|BRA))", line.text)] == theirs
    assert len(set(theirs)) > 5


def test_ptx_is_traced_to_its_llvm_instructions_and_is_the_same_for_that():
    lines = ["define void @host() {", "  ret void", "}", *HALVES.split("\n")]
    text, origins = line_info.traced(ptx.compile_module(HALVES, located=True), lines, lines)
    assert text.rstrip() == ptx.compile_module(HALVES).rstrip()
    origin_of = {line.strip(): origin for line, origin in zip(text.splitlines(), origins, strict=True) if origin}
    found = [origin_of[name].split("=")[-1].split()[0] for name in origin_of if re.match(r"mul|st\.|atom|red", name)]
    assert found == ["fmul", "store", "atomicrmw"]


def test_a_cpus_spills_are_marked():
    loads = "".join(f"%v{at} = load volatile double, ptr %x\n" for at in range(40))
    stores = "".join(f"store volatile double %v{at}, ptr %x\n" for at in range(40))
    text, _ = assembly.timed(f"define void @f(ptr %x) {{\n{loads}{stores}ret void\n}}")
    lines = text.split("\n")
    marks = pressure.local(lines)
    assert set(marks.values()) == {"spill"} and len(marks) >= 2 * (40 - 32)
    assert all("sp" in lines[at].partition("#")[0] for at in marks)
