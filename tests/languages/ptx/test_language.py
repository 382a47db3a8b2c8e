"""Calls, variables and control flow; what is not executed; and what is malformed."""

import re

import llvmlite.binding
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ptx_kernels import FIRST_LINE, both_ways, checked, kernel

import qdlab
from qdlab.errors import CannotRun, SourceError
from qdlab.languages.ptx import parser
from qdlab.languages.ptx.lower import modules
from qdlab.languages.ptx.lower.targets import Mode
from qdlab.run.cpu.sites import Sites

FUNCTIONS = """
.func (.param .b32 r) triangle(.param .b32 n) {
    .reg .b32 %n, %s; .reg .pred %p; .local .align 4 .b8 kept[4];
    ld.param.b32 %n, [n]; st.local.b32 [kept], %n; mov.b32 %s, 0; setp.eq.u32 %p, %n, 0; @%p bra done;
    sub.u32 %n, %n, 1;
    { .param .b32 a; .param .b32 b; st.param.b32 [a], %n; call.uni (b), triangle, (a); ld.param.b32 %s, [b]; }
    done: ld.local.b32 %n, [kept]; add.u32 %s, %s, %n; st.param.b32 [r], %s; ret;
}
.func (.reg .b32 %r) twice(.reg .b32 %n) { shl.b32 %r, %n, 1; ret; }
.func (.param .b32 r) seven(.param .b32 n) { st.param.b32 [r], 7; ret; }
.func leave() { exit; }
.global .u64 table[2] = {triangle, seven};
.const .s16 grid[2][3] = {{1, -2}, {4, 5, 0x6}};
.global .u8 text[] = {37, 100, 32, 37, 46, 49, 102, 10, 0};
.global .u64 link = generic(grid) + 2;
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
"""
CALL = ".param .b32 a; .param .b32 b; st.param.b32 [a], %i;"
RESULTS = {
    "recursion": (f"{{ {CALL} call (b), triangle, (a); ld.param.b32 %r0, [b]; }}", lambda i: i * (i + 1) // 2),
    "registers as parameters": ("call (%r0), twice, (%i);", lambda i: 2 * i),
    "a pointer to a function": (
        f"""and.b32 %r1, %i, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r1, 8, %d0; ld.global.u64 %d1, [%d0];
        {{ {CALL} shape: .callprototype (.param .b32 _) _ (.param .b32 _); call (b), %d1, (a), shape;
        ld.param.b32 %r0, [b]; }}""",
        lambda i: 7 if i % 2 else i * (i + 1) // 2,
    ),
    "exit in a callee": ("mov.b32 %r0, 1; setp.gt.u32 %p0, %i, 4; @%p0 call leave;", lambda i: int(i <= 4)),
    "a table of branches": (
        """rem.u32 %r1, %i, 3; list: .branchtargets a, b, c; brx.idx %r1, list;
        a: add.u32 %r0, %r0, 1; b: add.u32 %r0, %r0, 10; c: add.u32 %r0, %r0, 100;""",
        lambda i: (111, 110, 100)[i % 3],
    ),
    "labels in scopes": (
        "{ bra over; mov.b32 %r0, 9; over: } { add.u32 %r0, %r0, 1; bra over; trap; over: }",
        lambda _: 1,
    ),
    "rows of an initialiser": (
        "ld.const.s16 %r1, [grid+4]; ld.const.s16 %r0, [grid+10]; add.s32 %r0, %r0, %r1;",
        lambda _: 6,
    ),
    "an address in an initialiser": ("ld.global.u64 %d0, [link]; ld.s16 %r0, [%d0];", lambda _: -2),
    "a signed load fills a wide register": ("ld.const.s16 %d0, [grid+2]; mov.b64 {_, %r0}, %d0;", lambda _: -1),
    "carries": ("add.cc.u32 %r1, %i, -60; addc.cc.u32 %r1, 0, -1; addc.u32 %r0, 4, 0;", lambda i: 4 + (i >= 60)),
    "borrows": ("sub.cc.u32 %r1, %i, 3; subc.u32 %r0, 9, 0;", lambda i: 9 - (i < 3)),
    "address spaces": (
        """cvt.u64.u32 %d0, %own; cvta.shared.u64 %d0, %d0; st.b32 [%d0], %i; isspacep.shared %p0, %d0;
        isspacep.global %p1, %data; and.pred %p0, %p0, %p1; @%p0 ld.shared.b32 %r0, [ %own + 0 ];""",
        lambda i: i,
    ),
    "constant expressions": ("mov.b32 %r0, (1 << 4) + 010 * -2 + WARP_SZ;", lambda _: 32),
    "vector registers": (
        "{ .reg .v2 .b32 v; mov.b32 v.x, %i; mov.b32 v.y, 3; mov.b64 %d0, v; mov.b64 {%r1, %r0}, %d0; }",
        lambda _: 3,
    ),
}
PRINTS = """{ .local .align 8 .b8 list[16]; .param .b64 a; .param .b64 b; .param .b32 r;
    st.local.b32 [list], %i; st.local.f64 [list+8], 0d4004000000000000;
    cvta.local.u64 %d0, list; cvta.global.u64 %d1, text;
    st.param.b64 [a], %d1; st.param.b64 [b], %d0; call (r), vprintf, (a, b); }"""


@pytest.mark.parametrize("name", RESULTS)
def test_the_results(name):
    body, model = RESULTS[name]
    assert both_ways(kernel(body, FUNCTIONS)) == list(map(model, range(64)))


def test_printf(capfd):
    text = kernel(PRINTS, FUNCTIONS)
    assert checked(text, block=2)[0].stdout == "0 2.5\n1 2.5\n"
    capfd.readouterr()
    both_ways(text, block=2)
    assert capfd.readouterr().out.endswith("0 2.5\n1 2.5\n")


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("vadd4.u32.u32.u32 %r0, %i, %i, %i;", "`vadd4.u32.u32.u32`"),
        ("mov.u32 %r0, %clock;", "`%clock`"),
        ("mbarrier.init.shared.b64 [tile], 64;", "`mbarrier.init.shared.b64`"),
    ],
)
def test_what_is_not_executed_is_named(body, name):
    trace, _ = checked(kernel(body))
    assert (trace.verdict, trace.message) == (
        "undecided",
        f"qdlab cannot judge it: {name} at line {FIRST_LINE} is not executed.",
    )


def test_a_modifier_that_is_not_known_is_not_ignored(monkeypatch):
    monkeypatch.setenv("QDLAB_PTXAS", "")
    assert "`add.novel.u32`" in checked(kernel("add.novel.u32 %r0, %i, 1;"))[0].message


def test_a_trap_is_no_agreement():
    trace, _ = checked(kernel("setp.eq.u32 %p0, %i, 5; @%p0 trap;"))
    assert trace.verdict == "undecided" and "`trap` at line 10 (thread 5 of block 0)" in trace.message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("add.u32 %r0, %r99, 1;", "`%r99` is not declared"),
        ("add.u32 %r0, %i;", "takes 3 operands"),
        ("add.u64 %r0, %d0, 1;", "`%r0` is a `.b32`"),
        ("mov.b32 %r0, 1", "Expected `,` or `;`"),
        ("bra nowhere;", "no label `nowhere`"),
        ("ad.u32 %r0, %i, 1;", "`ad` is not an instruction"),
        ("ld.global.b32 %r0, %data;", "square brackets"),
        ("mov.b32 %r0, " + "(" * 5000, "nested too deeply"),
        (".local .b8 huge[99999999999]; mov.u64 %d0, huge;", "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_ptx_is_refused_at_its_line(body, words):
    trace, _ = checked(kernel(body))
    assert (trace.verdict, trace.failure.where.line) == ("rejected", FIRST_LINE)
    assert words in trace.message


def test_ptxas_knows_more_ways_to_be_malformed(ptxas_refusals):
    trace, _ = checked(kernel("add.u32 %f0, %i, 1;"))
    ptxas_refusals.write_text("")
    assert (trace.verdict, trace.failure.where.line) == ("rejected", FIRST_LINE)
    assert "`ptxas` refuses it" in trace.message


WHOLE = kernel("\n".join([PRINTS, *(f"{{ {body} }}" for body, _ in RESULTS.values())]), FUNCTIONS)
WORDS = re.findall(r"\s+|[\w%]+|.", WHOLE)
PLACES = st.sampled_from([at for at, word in enumerate(WORDS) if not word.isspace()])


@settings(max_examples=400)
@given(
    st.lists(
        st.tuples(PLACES, st.sampled_from(sorted({*WORDS, "", "\0", "é", '"', "/*", "1e999", "9" * 30}))),
        min_size=1,
        max_size=3,
    )
)
def test_damaged_ptx_is_refused_at_a_line_or_compiles(edits):
    words = list(WORDS)
    for at, word in edits:
        words[at] = word
    text = "".join(words)
    try:
        module = parser.parse(text)
        lowered = [modules.checked(module, each, "k", Mode(), Sites()).text for each in module.entries]
        lowered.append(modules.native(module, "k").text)
    except SourceError as error:
        assert 1 <= error.line <= text.count("\n") + 1
    except CannotRun:
        assert module.address_bits != 64 or "9" * 30 in text
    else:
        for each in lowered:
            llvmlite.binding.parse_assembly(each).verify()


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "k.ptx").write_text(WHOLE + "\n" * (17 << 20))
    with pytest.raises(qdlab.QdlabError, match="more than 16 MiB"):
        qdlab.explore(tmp_path / "k.ptx")


def test_a_parameter_is_chosen_by_its_address_in_32_bits():
    body = """
    and.b32 %r1, %i, 1; setp.ne.b32 %p1, %r1, 0;
    mov.b32 %r2, out; mov.b32 %r3, data; selp.b32 %r4, %r3, %r2, %p1;
    ld.param.b64 %d1, [%r4]; mad.wide.u32 %d1, %i, 4, %d1; ld.global.b32 %r0, [%d1];
    """
    assert both_ways(kernel(body), block=4) == [0, 1, 0, 3]


def test_a_local_address_of_32_bits_is_extended_and_made_generic():
    body = """
    .local .align 4 .b8 depot[8];
    mov.b32 %r1, depot; st.local.b32 [%r1+4], %i;
    cvt.u64.u32 %d1, %r1; cvta.local.u64 %d1, %d1; ld.b32 %r0, [%d1+4];
    """
    assert both_ways(kernel(body), block=3) == [0, 1, 2]


def test_a_register_and_a_range_may_share_a_name():
    body = "{ .reg .b32 a; .reg .b16 a<2>; mov.b32 a, 0x50003; mov.b32 {a0, a1}, a; cvt.u32.u16 %r0, a1; }"
    assert both_ways(kernel(body), block=1) == [5]


def test_halves_are_added_into_a_float_and_a_launch_waits_for_nothing():
    body = """
    .reg .b16 %h; griddepcontrol.wait;
    cvt.rn.f16.u32 %h, %i; mov.f32 %f1, 4096.0; add.rn.f32.f16 %f1, %h, %f1; fma.rn.f32.f16 %f1, %h, %h, %f1;
    cvt.rzi.u32.f32 %r0, %f1;
    """
    text = re.sub(r"sm_\d+", "sm_100", re.sub(r"\.version \S+", ".version 8.8", kernel(body)))
    assert both_ways(text, block=3) == [4096, 4098, 4102]
