"""What a pass may and may not do to a function. Each case is a function, an edit of its text, and the verdict."""

import numpy as np
import pytest

from qdlab.checks.verdict import judge_texts
from qdlab.options import Options

DECLARED = """
declare void @use(i32)
declare void @use_lanes(<2 x i32>)
declare void @look(ptr)
declare ptr @malloc(i64)
declare i32 @next()
declare i32 @pure(i32) memory(none) nounwind willreturn speculatable
declare void @panic() noreturn
@counter = global i32 0
@table = external global [4 x i32]
!0 = !{i32 0, i32 10}
!1 = !{}
"""
LARGEST = 2**31 - 1


def judged(head, body, old, new, args=None):
    text = f"define {head} {{\n{body.replace('; ', chr(10))}\n}}\n{DECLARED}"
    old, new = old.replace("; ", "\n"), new.replace("; ", "\n")
    assert old in text
    return judge_texts("llvm", [("parse", text), ("pass", text.replace(old, new, 1))], Options(args=args))


def one(instruction, kind="i32", result=None):
    """A function of `%x` and `%y` that returns what one instruction gives."""
    return f"{result or kind} @f({kind} %x, {kind} %y)", f"%r = {instruction}; ret {result or kind} %r"


PROMISES = {
    "nsw": (*one("add i32 %x, %y"), "add", "add nsw", [LARGEST, 1], [1, 1]),
    "nuw": (*one("sub i8 %x, %y", "i8"), "sub", "sub nuw", [1, 2], [2, 1]),
    "shl nsw": (*one("shl i32 %x, %y"), "shl", "shl nsw", [1, 31], [-1, 31]),
    "exact": (*one("ashr i32 %x, %y"), "ashr", "ashr exact", [5, 1], [4, 1]),
    "disjoint": (*one("or i32 %x, %y"), " or ", " or disjoint ", [3, 1], [2, 1]),
    "samesign": (*one("icmp slt i32 %x, %y", result="i1"), "icmp", "icmp samesign", [-1, 1], [-2, -1]),
    "nneg": (*one("zext i32 %x to i64", result="i64"), "zext", "zext nneg", [-1, 0], [1, 0]),
    "trunc nuw": (*one("trunc i32 %x to i8", result="i8"), "trunc", "trunc nuw", [256, 0], [255, 0]),
    "trunc nsw": (*one("trunc i32 %x to i8", result="i8"), "trunc", "trunc nsw", [128, 0], [-128, 0]),
    "nnan": (*one("fadd float %x, %y", "float"), "fadd", "fadd nnan", [np.nan, 1], [1, 1]),
    "ninf": (*one("fcmp olt float %x, %y", "float", "i1"), "fcmp", "fcmp ninf", [np.inf, 1], [2, 1]),
    "ctlz": (*one("call i32 @llvm.ctlz(i32 %x, i1 false)"), "false", "true", [0, 0], [1, 0]),
    "range of a call": (*one("call i32 @llvm.ctpop(i32 %x)"), "call", "call range(i32 1, 33)", [0, 0], [7, 0]),
    "range of a parameter": (*one("and i32 %x, 0"), "i32 %x,", "i32 range(i32 -2, 3) %x,", [3, 0], [-2, 0]),
    "nofpclass": (*one("fneg float %x", "float"), "define", "define nofpclass(nzero inf)", [0.0, 0], [-0.0, 0]),
    "range of a load": (
        "i32 @f(ptr %p)",
        "%r = load i32, ptr %p; ret i32 %r",
        "ptr %p; ret",
        "ptr %p, !range !0; ret",
        [[10]],
        [[9]],
    ),
    "inbounds": (
        "i1 @f(ptr %p, i64 %i)",
        "%q = getelementptr i32, ptr %p, i64 %i; %v = load i32, ptr %p; %r = icmp eq ptr %q, null; ret i1 %r",
        "getelementptr",
        "getelementptr inbounds",
        [[1, 2], 3],
        [[1, 2], 2],
    ),
    "gep nuw": (
        "i32 @f(ptr %p, i64 %i)",
        "%m = getelementptr i8, ptr %p, i64 4; "
        "%q = getelementptr i32, ptr %m, i64 %i; %r = load i32, ptr %q; ret i32 %r",
        "getelementptr i32",
        "getelementptr nuw i32",
        [[1, 2], -1],
        [[1, 2], 0],
    ),
    "nonnull": (
        "void @f(i1 %c)",
        "%p = select i1 %c, ptr @counter, ptr null; call void @look(ptr %p); ret void",
        "(ptr %p)",
        "(ptr nonnull %p)",
        [False],
        [True],
    ),
    "noundef": (
        "void @f(i32 %x)",
        "%y = add nsw i32 %x, 1; call void @use(i32 %y); ret void",
        "(i32 %y)",
        "(i32 noundef %y)",
        [LARGEST],
        [0],
    ),
    "assume": (*one("icmp eq i32 %x, %y", result="i1"), "ret", "call void @llvm.assume(i1 %r); ret", [1, 2], [1, 1]),
}


@pytest.mark.parametrize("name", PROMISES)
def test_a_promise_that_a_pass_adds_must_hold(name):
    *case, breaking, keeping = PROMISES[name]
    assert (judged(*case, breaking).verdict, judged(*case, keeping).verdict) == ("miscompiled", "agrees")


GUARDED = "%s = add nsw i32 %x, 1; %b = icmp sgt i32 %s, 0; %c = icmp ne i32 %x, 2147483647; "
LANES = "%s = add nuw <2 x i32> %a, splat (i32 1); "
MASKED = "%r = call <2 x i32> @llvm.masked.load(ptr align 4 %p, <2 x i1> <i1 1, i1 0>, <2 x i32> splat (i32 7)); "
LOCAL = "%p = alloca i32; store i32 %x, ptr %p; "
EDITS = {
    "select hides poison, and does not": (
        "i1 @f(i32 %x)",
        GUARDED + "%r = select i1 %c, i1 %b, i1 false; ret i1 %r",
        "select i1 %c, i1 %b, i1 false",
        "and i1 %c, %b",
        None,
        "miscompiled",
    ),
    "freeze stops poison": (
        "i1 @f(i32 %x)",
        GUARDED + "%r = select i1 %c, i1 %b, i1 false; ret i1 %r",
        "%r = select i1 %c, i1 %b, i1 false",
        "%z = freeze i1 %b; %r = and i1 %c, %z",
        None,
        "agrees",
    ),
    "a frozen value may be any": (
        "i1 @f(i32 %x)",
        "%s = add nsw i32 %x, 1; %z = freeze i32 %s; %r = icmp eq i32 %z, 77; ret i1 %r",
        "ret i1 %r",
        "ret i1 true",
        [LARGEST],
        "undecided",
    ),
    "a branch on poison": (
        "i32 @f(i32 %x)",
        GUARDED + "br label %e; e:; ret i32 %x",
        "br label %e",
        "br i1 %b, label %e, label %e",
        [LARGEST],
        "miscompiled",
    ),
    "poison through memory and a call": (
        "i32 @f(i32 %x)",
        "%s = add i32 %x, 1; %p = alloca i32; store i32 %s, ptr %p; %r = call i32 @g(ptr %p); ret i32 %r; }; "
        "define internal i32 @g(ptr %p) {; %v = load i32, ptr %p; %z = mul i32 %v, 0; ret i32 %z",
        "add",
        "add nsw",
        [LARGEST],
        "miscompiled",
    ),
    "undef is no poison": (
        "i32 @f(i32 %x)",
        "%z = and i32 0, 0; ret i32 %z",
        "and i32 0",
        "and i32 undef",
        [1],
        "agrees",
    ),
    "a lane of poison may be refined": (
        "<2 x i32> @f(<2 x i32> %a)",
        LANES + "call void @use_lanes(<2 x i32> %s); ret <2 x i32> %s",
        "add nuw <2 x i32> %a, splat (i32 1)",
        "add <2 x i32> %a, <i32 9, i32 1>",
        [[-1, 5]],
        "agrees",
    ),
    "the lane beside it may not": (
        "void @f(<2 x i32> %a)",
        LANES + "call void @use_lanes(<2 x i32> %s); ret void",
        "splat (i32 1)",
        "<i32 1, i32 9>",
        [-1, 5],
        "miscompiled",
    ),
    "a shuffle leaves a lane out": (
        "<2 x i32> @f(<2 x i32> %a)",
        "%r = shufflevector <2 x i32> %a, <2 x i32> poison, <2 x i32> <i32 1, i32 0>; ret <2 x i32> %r",
        "i32 0>",
        "i32 poison>",
        [3, 3],
        "miscompiled",
    ),
    "a mask is dropped": (
        "<2 x i32> @f(ptr %p)",
        MASKED + "ret <2 x i32> %r",
        "i1 0>",
        "i1 1>",
        [[4]],
        "miscompiled",
    ),
    "a call is dropped": (
        "void @f(i32 %x)",
        "call void @use(i32 %x); ret void",
        "call void @use(i32 %x)",
        "",
        [1],
        "miscompiled",
    ),
    "calls trade places": (
        "void @f(i32 %x)",
        "call void @use(i32 %x); call void @look(ptr null); ret void",
        "call void @use(i32 %x); call void @look(ptr null)",
        "call void @look(ptr null); call void @use(i32 %x)",
        [1],
        "miscompiled",
    ),
    "calls with effects are merged": (
        "i32 @f(i32 %x)",
        "%a = call i32 @next(); %b = call i32 @next(); %r = sub i32 %a, %b; ret i32 %r",
        "%b = call i32 @next()",
        "%b = add i32 %a, 0",
        None,
        "miscompiled",
    ),
    "pure calls are merged": (
        "i32 @f(i32 %x)",
        "%a = call i32 @pure(i32 %x); call void @use(i32 %a); %b = call i32 @pure(i32 %x); ret i32 %b",
        "%b = call i32 @pure(i32 %x)",
        "%b = add i32 %a, 0",
        None,
        "agrees",
    ),
    "a pure call gets another argument": (*one("call i32 @pure(i32 %x)"), "(i32 %x)", "(i32 %y)", None, "miscompiled"),
    "a store that a callee reads is dropped": (
        "void @f(i32 %x)",
        LOCAL + "call void @look(ptr %p); ret void",
        "store i32 %x, ptr %p",
        "",
        [0],
        "miscompiled",
    ),
    "what a callee sees through poison does not count": (
        "void @f(ptr noalias %p, i32 %x)",
        "%i = mul nsw i32 %x, 2; %q = getelementptr i32, ptr %p, i32 %i; call void @look(ptr %q); ret void",
        "i32 %i; call",
        "i32 9999; call",
        [[1, 2], -(2**31)],
        "agrees",
    ),
    "a local moves": (
        "i32 @f(i32 %x)",
        "%p = alloca i32; call void @look(ptr %p); %r = load i32, ptr %p; ret i32 %r",
        "%p = alloca i32",
        "%spare = alloca i8; %p = alloca [9 x i32]",
        [5],
        "agrees",
    ),
    "a store sinks past a call": (
        "void @f(i32 %x)",
        "store i32 %x, ptr @counter; call void @use(i32 0); ret void",
        "store i32 %x, ptr @counter; call void @use(i32 0)",
        "call void @use(i32 0); store i32 %x, ptr @counter",
        [5],
        "miscompiled",
    ),
    "a global is a result": (
        "void @f(i32 %x)",
        "store i32 %x, ptr @counter; ret void",
        "i32 %x, ptr",
        "i32 1, ptr",
        None,
        "miscompiled",
    ),
    "another module's global is read elsewhere": (
        "i32 @f(i32 %x)",
        "%p = getelementptr i32, ptr @table, i64 1; %r = load i32, ptr %p; ret i32 %r",
        "i64 1",
        "i64 2",
        None,
        "miscompiled",
    ),
    "a pointer is a result": (
        "ptr @f(ptr %p)",
        "%r = getelementptr i8, ptr %p, i64 1; ret ptr %r",
        "i64 1",
        "i64 2",
        None,
        "miscompiled",
    ),
    "so is the heap behind it": (
        "ptr @f(i32 %x)",
        "%p = call ptr @malloc(i64 8); store i32 %x, ptr %p; ret ptr %p",
        "store i32 %x",
        "store i32 0",
        [3],
        "miscompiled",
    ),
    "pointers are taken not to overlap": (
        "i32 @f(ptr %a, ptr %b)",
        "store i32 1, ptr %a; store i32 2, ptr %b; %r = load i32, ptr %a; ret i32 %r",
        "ret i32 %r",
        "ret i32 1",
        None,
        "miscompiled",
    ),
    "which noalias allows": (
        "i32 @f(ptr noalias %a, ptr %b)",
        "store i32 1, ptr %a; store i32 2, ptr %b; %r = load i32, ptr %a; ret i32 %r",
        "ret i32 %r",
        "ret i32 1",
        None,
        "agrees",
    ),
    "a null pointer": (
        "i1 @f(ptr %p)",
        "%r = icmp eq ptr %p, null; ret i1 %r",
        "ret i1 %r",
        "ret i1 false",
        "null",
        "miscompiled",
    ),
    "a wide integer as one number": (*one("lshr i128 %x, 1", "i128"), "lshr", "ashr", [-(2**100), 0], "miscompiled"),
    "a pointer to pointers": (
        "i32 @f(ptr %p)",
        "%q = load ptr, ptr %p; %r = load i32, ptr %q; ret i32 %r",
        "ret i32 %r",
        "ret i32 99",
        None,
        "miscompiled",
    ),
    "a panic is brought in": (
        "i32 @f(i32 %x)",
        "%c = icmp ult i32 %x, 0; br i1 %c, label %bad, label %good; "
        "bad:; call void @panic(); unreachable; good:; ret i32 %x",
        "%x, 0",
        "%x, 2",
        None,
        "miscompiled",
    ),
    "a loop that never ends": (
        "void @f()",
        "e:; br label %l; l:; %i = phi i32 [0, %e], [%n, %l]; call void @use(i32 %i); %n = add i32 %i, 1; br label %l",
        "%i, 1",
        "%i, 2",
        None,
        "miscompiled",
    ),
    "the high word of a wide integer": (*one("lshr i128 %x, 1", "i128"), "lshr", "ashr", None, "miscompiled"),
    "addresses are the compiler's choice": (
        "i64 @f(i32 %x)",
        "%p = alloca i32; %r = ptrtoint ptr %p to i64; ret i64 %r",
        "%p = alloca i32",
        "%spare = alloca i8; %p = alloca i32",
        [0],
        "undecided",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit(name):
    *case, verdict = EDITS[name]
    kernel = judged(*case)
    assert kernel.verdict == verdict, kernel.message


def test_a_fault_that_a_made_up_result_causes_is_not_the_programs():
    body = "%a = call i32 @next(); %z = and i32 %a, 0; %r = udiv i32 %x, %z; ret i32 %r"
    assert judged("i32 @f(i32 %x)", body, "udiv", "sdiv", [1]).verdict == "undecided"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "agrees"), (987654321, "undecided")])
def test_made_up_data_that_break_a_promise_are_no_fault_of_the_program(factor, verdict):
    body = f"%v = load i32, ptr %p; %m = mul i32 %v, {factor}; ret i32 %m"
    assert judged("range(i32 7000, 7001) i32 @f(ptr %p)", body, "ret", "%s = add i32 1, 1; ret").verdict == verdict
