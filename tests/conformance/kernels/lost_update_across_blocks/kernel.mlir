func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 2 : index
  %threads = arith.constant 1 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%t, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c0 = arith.constant 0 : index
    %n1 = arith.constant 1 : i32
    %first = arith.muli %bx, %sx : index
    %i = arith.addi %first, %t : index
    %old = memref.load %out[%c0] : memref<64xi32>
    %new = arith.addi %old, %n1 : i32
    memref.store %new, %out[%c0] : memref<64xi32>
    gpu.terminator
  }
  return
}
