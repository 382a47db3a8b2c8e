func.func private @local(%a: i32) -> memref<1xi32> {
  %c0 = arith.constant 0 : index
  %cell = memref.alloca() : memref<1xi32>
  memref.store %a, %cell[%c0] : memref<1xi32>
  return %cell : memref<1xi32>
}

func.func @k(%a: i32, %b: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %cell = call @local(%a) : (i32) -> memref<1xi32>
  %r = memref.load %cell[%c0] : memref<1xi32>
  return %r : i32
}
