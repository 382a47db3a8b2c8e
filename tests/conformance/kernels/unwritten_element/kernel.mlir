func.func @k(%a: i32, %b: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %pair = memref.alloca() : memref<2xi32>
  memref.store %a, %pair[%c0] : memref<2xi32>
  %at = arith.index_cast %b : i32 to index
  %r = memref.load %pair[%at] : memref<2xi32>
  return %r : i32
}
