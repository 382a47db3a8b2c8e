"""What operations compute. The default pipeline also holds each program against MLIR's own lowering of it."""

import math

import numpy as np
import pytest

import qdlab

A = np.array([7, -7, 7, -7, 0, -128, 127, 100], np.int8)
B = np.array([2, 2, -2, -2, 5, 3, 127, 7], np.int8)
WIDE_A, WIDE_B, UNSIGNED_A, UNSIGNED_B = A.astype(int), B.astype(int), A.view(np.uint8), B.view(np.uint8)
GRID = np.arange(12, dtype=np.int32).reshape(3, 4)


def run(signature, body, *arguments, head="", **options):
    result = signature.rpartition("-> ")[2]
    trace = qdlab.explore(
        f"{head}\nfunc.func @f{signature} {{\n{body}\nreturn %r : {result}\n}}", args=arguments, entry="f", **options
    )
    assert trace.verdict == "agrees", trace.message
    return qdlab.results(trace)["result"]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "muli": A * B,
        "divsi": np.trunc(WIDE_A / WIDE_B),
        "divui": UNSIGNED_A // UNSIGNED_B,
        "remsi": np.fmod(A, B),
        "floordivsi": A // B,
        "ceildivsi": -(-WIDE_A // WIDE_B),
        "ceildivui": -(-UNSIGNED_A.astype(int) // UNSIGNED_B),
        "maxui": np.maximum(UNSIGNED_A, UNSIGNED_B),
        "minsi": np.minimum(A, B),
    }.items(),
)
def test_integers(name, expected):
    kind = "vector<8xi8>"
    found = run(f"(%a: {kind}, %b: {kind}) -> {kind}", f"%r = arith.{name} %a, %b : {kind}", A, B)
    np.testing.assert_array_equal(found, expected.astype(int).astype(np.int8))


def test_an_odd_width_wraps_and_is_signed():
    assert run("(%a: i5) -> i5", "%r = arith.addi %a, %a : i5", 9) == -14


def test_wide_integers():
    body = """
      %x = arith.extsi %a : i64 to i128
      %square = arith.muli %x, %x : i128
      %f = arith.sitofp %square : i128 to f64
      %back = arith.fptosi %f : f64 to i128
      %root = arith.divsi %back, %x : i128
      %r = arith.trunci %root : i128 to i64"""
    assert run("(%a: i64) -> i64", body, -3 << 50, passes="canonicalize") == -3 << 50


def test_half_floats_round_as_numpy_does():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    body = "%r = arith.mulf %a, %b : tensor<?xf16>"
    other = np.random.default_rng(1).permutation(every)
    found = run("(%a: tensor<?xf16>, %b: tensor<?xf16>) -> tensor<?xf16>", body, every, other, passes="")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, every * other)


def test_bfloat_ties_go_to_even():
    body = (
        "%h = arith.truncf %a : vector<2xf32> to vector<2xbf16>\n%r = arith.extf %h : vector<2xbf16> to vector<2xf32>"
    )
    assert run("(%a: vector<2xf32>) -> vector<2xf32>", body, [257.0, 259.0]).tolist() == [256, 260]


@pytest.mark.parametrize(("name", "expected"), [("maximumf", [math.nan, 0.0, 2]), ("minnumf", [1, -0.0, -3])])
def test_nan_and_the_sign_of_zero(name, expected):
    kind = "vector<3xf64>"
    body = f"%r = arith.{name} %a, %b : {kind}"
    found = run(f"(%a: {kind}, %b: {kind}) -> {kind}", body, [math.nan, -0.0, 2.0], [1.0, 0.0, -3.0])
    assert str(found.tolist()) == str([float(each) for each in expected])


@pytest.mark.parametrize(("name", "function"), [("erf", math.erf), ("tanh", math.tanh), ("rsqrt", lambda x: x**-0.5)])
def test_math(name, function):
    assert run("(%a: f32) -> f32", f"%r = math.{name} %a : f32", 0.75) == pytest.approx(function(0.75), 1e-6)


@pytest.mark.parametrize("number", [-13, 0, 13])
def test_affine_division_rounds_down_and_up(number):
    body = "%r = affine.apply affine_map<(d) -> (d floordiv 4 * 100 + d ceildiv 4 * 10 + d mod 4)>(%a)"
    assert run("(%a: index) -> index", body, number) == number // 4 * 100 + -(-number // 4) * 10 + number % 4


VECTORS = {
    "vector.transpose %a, [1, 0] : T to vector<4x3xi32>": GRID.T,
    "vector.shuffle %a, %a [5, 0] : T, T": GRID[[2, 0]],
    "vector.broadcast %a : T to vector<2x3x4xi32>": np.stack([GRID] * 2),
    "vector.multi_reduction <add>, %a, %row [0] : T to vector<4xi32>": GRID.sum(0) + GRID[1],
    "vector.outerproduct %row, %row : vector<4xi32>, vector<4xi32>": np.outer(GRID[1], GRID[1]),
    "vector.insert %row, %a[2] : vector<4xi32> into T": GRID[[0, 1, 1]],
    "vector.interleave %row, %row : vector<4xi32> -> vector<8xi32>": GRID[1].repeat(2),
    "vector.bitcast %row : vector<4xi32> to vector<2xi64>": GRID[1].view(np.int64),
    "vector.contract {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>, "
    'affine_map<(i, j) -> (j)>], iterator_types = ["reduction", "parallel"]} %a, %a, %row : T, T into vector<4xi32>': (
        (GRID * GRID).sum(0) + GRID[1]
    ),
}


@pytest.mark.parametrize("operation", VECTORS, ids=lambda text: text.split()[0])
def test_vectors(operation):
    expected = VECTORS[operation]
    result = f"vector<{'x'.join(map(str, expected.shape))}x{'i64' if 'xi64' in operation else 'i32'}>"
    body = f"%row = vector.extract %a[1] : vector<4xi32> from T\n%r = {operation}".replace("T", "vector<3x4xi32>")
    np.testing.assert_array_equal(run(f"(%a: vector<3x4xi32>) -> {result}", body, GRID), expected)


def test_a_transfer_transposes_masks_and_pads():
    body = """
      %c1 = arith.constant 1 : index
      %pad = arith.constant -1 : i32
      %mask = vector.constant_mask [3, 2] : vector<3x4xi1>
      %r = vector.transfer_read %m[%c1, %c1], %pad, %mask {permutation_map = affine_map<(i, j) -> (j, i)>}
        : memref<?x?xi32>, vector<4x3xi32>"""
    expected = np.full((3, 4), -1)
    expected[:2, :2] = GRID[1:, 1:3]
    np.testing.assert_array_equal(run("(%m: memref<?x?xi32>) -> vector<4x3xi32>", body, GRID), expected.T)


def test_views_of_views():
    body = """
      %s = memref.subview %m[1, 0] [1, 2] [1, 2] : memref<3x4xi32> to memref<2xi32, strided<[2], offset: 4>>
      %r = memref.alloc() : memref<2xi32>
      memref.copy %s, %r : memref<2xi32, strided<[2], offset: 4>> to memref<2xi32>"""
    assert run("(%m: memref<3x4xi32>) -> memref<2xi32>", body, GRID).tolist() == [4, 6]


def test_a_tensor_is_a_value_even_in_a_loop():
    body = """
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %r = scf.for %i = %c1 to %c4 step %c1 iter_args(%t = %a) -> tensor<4xi32> {
        %before = arith.subi %i, %c1 : index
        %old = tensor.extract %a[%before] : tensor<4xi32>
        %next = tensor.insert %old into %t[%i] : tensor<4xi32>
        scf.yield %next : tensor<4xi32>
      }"""
    given = np.array([5, 6, 7, 8], np.int32)
    assert run("(%a: tensor<4xi32>) -> tensor<4xi32>", body, given).tolist() == [5, 5, 6, 7]
    assert given.tolist() == [5, 6, 7, 8]


def test_pad_then_pack():
    body = """
      %nine = arith.constant 9 : i32
      %p = tensor.pad %a low[1, 0] high[0, 0] {
      ^bb0(%i: index, %j: index):
        tensor.yield %nine : i32
      } : tensor<3x4xi32> to tensor<4x4xi32>
      %e = tensor.empty() : tensor<2x4x2xi32>
      %r = linalg.pack %p inner_dims_pos = [0] inner_tiles = [2] into %e : tensor<4x4xi32> -> tensor<2x4x2xi32>"""
    expected = np.pad(GRID, ((1, 0), (0, 0)), constant_values=9).reshape(2, 2, 4).transpose(0, 2, 1)
    found = run("(%a: tensor<3x4xi32>) -> tensor<2x4x2xi32>", body, GRID, passes="canonicalize")
    np.testing.assert_array_equal(found, expected)


def test_gather_then_scatter():
    body = """
      %from = arith.constant dense<[[3], [0]]> : tensor<2x1xindex>
      %to = arith.constant dense<[[1], [2]]> : tensor<2x1xindex>
      %g = tensor.gather %a[%from] gather_dims([1]) : (tensor<3x4xi32>, tensor<2x1xindex>) -> tensor<2x3xi32>
      %r = tensor.scatter %g into %a[%to] scatter_dims([1]) unique
        : (tensor<2x3xi32>, tensor<3x4xi32>, tensor<2x1xindex>) -> tensor<3x4xi32>"""
    found = run("(%a: tensor<3x4xi32>) -> tensor<3x4xi32>", body, GRID, passes="canonicalize")
    np.testing.assert_array_equal(found, GRID[:, [0, 3, 0, 3]])


def test_a_kernel_of_ones_own_with_dynamic_shared_memory():
    trace = qdlab.explore(
        """module attributes {gpu.container_module} {
      gpu.module @kernels {
        gpu.func @reverse(%x: memref<8xi32>) kernel {
          %c0 = arith.constant 0 : index
          %c7 = arith.constant 7 : index
          %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
          %shared = memref.view %bytes[%c0][]
            : memref<?xi8, #gpu.address_space<workgroup>> to memref<8xi32, #gpu.address_space<workgroup>>
          %t = gpu.thread_id x
          %mirror = arith.subi %c7, %t : index
          %own = memref.load %x[%t] : memref<8xi32>
          memref.store %own, %shared[%mirror] : memref<8xi32, #gpu.address_space<workgroup>>
          gpu.barrier
          %other = memref.load %shared[%t] : memref<8xi32, #gpu.address_space<workgroup>>
          memref.store %other, %x[%t] : memref<8xi32>
          gpu.printf "%d;", %other : i32
          gpu.return
        }
      }
      func.func @host(%x: memref<8xi32>) {
        %c1 = arith.constant 1 : index
        %c8 = arith.constant 8 : index
        %size = arith.constant 32 : i32
        gpu.launch_func @kernels::@reverse blocks in (%c1, %c1, %c1) threads in (%c8, %c1, %c1)
          dynamic_shared_memory_size %size args(%x : memref<8xi32>)
        return
      }
    }""",
        args=[np.arange(8, dtype=np.int32)],
    )
    assert (trace.verdict, trace.stdout) == ("agrees", "7;6;5;4;3;2;1;0;\nx = [7 6 5 4 3 2 1 0]\n")
    assert ".entry reverse" in trace.kernel().steps[-1].text


def test_forall_writes_its_slices():
    body = """
      %r = scf.forall (%i) in (3) shared_outs(%out = %a) -> tensor<3x4xi32> {
        %from = affine.apply affine_map<(d) -> (2 - d)>(%i)
        %row = tensor.extract_slice %a[%from, 0] [1, 4] [1, 1] : tensor<3x4xi32> to tensor<4xi32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %row into %out[%i, 0] [1, 4] [1, 1] : tensor<4xi32> into tensor<3x4xi32>
        }
      }"""
    np.testing.assert_array_equal(run("(%a: tensor<3x4xi32>) -> tensor<3x4xi32>", body, GRID), GRID[::-1])


def test_recursion_through_basic_blocks():
    head = """func.func private @fib(%n: i32) -> i32 {
      %one = arith.constant 1 : i32
      cf.switch %n : i32, [default: ^more, 0: ^done(%n : i32), 1: ^done(%n : i32)]
    ^done(%v: i32):
      return %v : i32
    ^more:
      %a = arith.subi %n, %one : i32
      %b = arith.subi %a, %one : i32
      %x = call @fib(%a) : (i32) -> i32
      %y = call @fib(%b) : (i32) -> i32
      %s = arith.addi %x, %y : i32
      cf.br ^done(%s : i32)
    }"""
    assert run("(%n: i32) -> i32", "%r = call @fib(%n) : (i32) -> i32", 12, head=head) == 144


def test_warps_shuffle_and_blocks_reduce():
    body = """
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %r = memref.alloc() : memref<64xi32>
      gpu.launch blocks(%x, %y, %z) in (%gx = %c1, %gy = %c1, %gz = %c1)
                 threads(%t, %u, %v) in (%sx = %c64, %sy = %c1, %sz = %c1) {
        %own = arith.index_cast %t : index to i32
        %five = arith.constant 5 : i32
        %width = arith.constant 32 : i32
        %other, %valid = gpu.shuffle xor %own, %five, %width : i32
        %all = gpu.all_reduce add %own uniform {} : (i32) -> i32
        %sum = arith.addi %other, %all : i32
        memref.store %sum, %r[%t] : memref<64xi32>
        gpu.terminator
      }"""
    np.testing.assert_array_equal(run("() -> memref<64xi32>", body), (np.arange(64) ^ 5) + 2016)


def test_a_result_that_a_pass_makes_an_argument():
    body = "%r = memref.alloc() : memref<3x4xi32>\nmemref.copy %m, %r : memref<3x4xi32> to memref<3x4xi32>"
    passes = "buffer-results-to-out-params{modify-public-functions}"
    np.testing.assert_array_equal(run("(%m: memref<3x4xi32>) -> memref<3x4xi32>", body, GRID, passes=passes), GRID)


def test_a_constant_kept_as_a_resource():
    text = """func.func @main() -> tensor<2xi32> {
      %w = arith.constant dense_resource<weights> : tensor<2xi32>
      %r = arith.addi %w, %w : tensor<2xi32>
      return %r : tensor<2xi32>
    }
    {-# dialect_resources: { builtin: { weights: "0x040000000300000005000000" } } #-}"""
    for _ in range(2):
        trace = qdlab.explore(text)
        assert (trace.verdict, trace.stdout) == ("agrees", "[6 10]\n")


def test_a_step_that_mlir_itself_could_not_read_back():
    print_it = "vector.print %a : vector<2xi32>\n%r = vector.extract %a[1] : i32 from vector<2xi32>"
    assert run("(%a: vector<2xi32>) -> i32", print_it, [3, 4], passes="convert-vector-to-scf") == 4


def test_printing():
    trace = qdlab.explore("""
    func.func private @printMemrefF32(memref<*xf32>)
    memref.global "private" @g : memref<2x2xf32> = dense<[[1.0, 2.5], [-3.0, 1.0e+10]]>
    func.func @main() -> (i1, f32) {
      %v = arith.constant dense<[[1, -2], [3, 4]]> : vector<2x2xi8>
      vector.print str "v = "
      vector.print %v : vector<2x2xi8>
      %g = memref.get_global @g : memref<2x2xf32>
      %u = memref.cast %g : memref<2x2xf32> to memref<*xf32>
      call @printMemrefF32(%u) : (memref<*xf32>) -> ()
      %yes = arith.constant true
      %half = arith.constant 0.5 : f32
      return %yes, %half : i1, f32
    }""")
    first, head, *rest = trace.stdout.splitlines()
    assert (trace.verdict, first) == ("agrees", "v = ( ( 1, -2 ), ( 3, 4 ) )")
    assert "rank = 2 offset = 0 sizes = [2, 2] strides = [2, 1]" in head
    assert rest == ["[[1,   2.5], ", " [-3,   1e+10]]", "1 0.5"]
