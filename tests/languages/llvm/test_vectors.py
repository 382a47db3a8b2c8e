"""The intrinsics that the vectorisers emit, against values worked out from LLVM's reference manual."""

import numpy as np
import pytest

import qdlab

V, M = "<4 x i32>", "<4 x i1> <i1 1, i1 0, i1 1, i1 0>"
A, B = f"{V} <i32 1, i32 2, i32 3, i32 4>", f"{V} <i32 5, i32 6, i32 7, i32 8>"
PLACES = f"%at = getelementptr inbounds i32, ptr %p, {V} <i32 3, i32 2, i32 0, i32 1>\n"
GIVEN = {
    f"call {V} @llvm.masked.load(ptr %p, {M}, {B})": "10 6 30 8",
    f"call {V} @llvm.masked.expandload(ptr %p, {M}, {B})": "10 6 20 8",
    f"call {V} @llvm.masked.gather(<4 x ptr> %at, {M}, {B})": "40 6 10 8",
    f"call {V} @llvm.vector.reverse({A})": "4 3 2 1",
    f"call {V} @llvm.vector.splice.left({A}, {B}, i32 1)": "2 3 4 5",
    f"call {V} @llvm.vector.splice.right({A}, {B}, i32 1)": "4 5 6 7",
    f"call <8 x i32> @llvm.vector.interleave2({A}, {B})": "1 5 2 6 3 7 4 8",
    f"call {{ <2 x i32>, <2 x i32> }} @llvm.vector.deinterleave2({A})": "1 3 2 4",
    f"call <2 x i32> @llvm.vector.extract({A}, i64 2)": "3 4",
    f"call {V} @llvm.vector.insert({A}, <2 x i32> <i32 9, i32 0>, i64 2)": "1 2 9 0",
    f"call <2 x i32> @llvm.vector.partial.reduce.add(<2 x i32> splat (i32 10), {A})": "14 16",
    "call <4 x i1> @llvm.get.active.lane.mask(i64 -3, i64 -1)": "1 1 0 0",
    "call i64 @llvm.experimental.cttz.elts(<4 x i1> <i1 0, i1 0, i1 1, i1 poison>, i1 true)": "2",
    f"call i32 @llvm.experimental.vector.extract.last.active({B}, {M}, i32 0)": "7",
    f"call {V} @llvm.vp.merge({M}, {A}, {B}, i32 2)": "1 6 7 8",
    f"call <4 x i8> @llvm.scmp({A}, {V} splat (i32 2))": "-1 0 1 1",
    f"call i32 @llvm.vector.reduce.mul({A})": "24",
}
STORED = {
    f"masked.store({A}, ptr %p, {M})": [1, 20, 3, 40],
    f"masked.compressstore({A}, ptr %p, {M})": [1, 3, 30, 40],
    f"masked.scatter({A}, <4 x ptr> %at, {M})": [3, 20, 30, 1],
    f"vp.store({A}, ptr %p, <4 x i1> splat (i1 1), i32 3)": [1, 2, 3, 40],
}


def run(result, body):
    data = np.array([10, 20, 30, 40], np.int32)
    trace = qdlab.explore(f"define {result} @f(ptr %p) {{\n{PLACES}{body}\n}}", args=[data], passes="")
    assert trace.verdict == "agrees", trace.message
    return trace.stdout.strip(), data.tolist()


def name_of(call):
    return call.split("llvm.")[-1].partition("(")[0]


@pytest.mark.parametrize("call", GIVEN, ids=name_of)
def test_what_it_gives(call):
    result = call.removeprefix("call ").partition(" @")[0]
    assert run(result, f"%r = {call}\nret {result} %r")[0] == GIVEN[call]


@pytest.mark.parametrize("call", STORED, ids=name_of)
def test_what_it_stores(call):
    assert run("void", f"call void @llvm.{call}\nret void")[1] == STORED[call]


def test_a_scalable_vector_has_twice_its_least_length():
    body = "%v = load <vscale x 2 x i32>, ptr %p\n%r = call i32 @llvm.vector.reduce.add(<vscale x 2 x i32> %v)\n"
    assert run("i32", body + "ret i32 %r")[0] == "100"
