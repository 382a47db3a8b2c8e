func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 2 : index
  %threads = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%t, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c0 = arith.constant 0 : index
    %first = arith.muli %bx, %sx : index
    %i = arith.addi %first, %t : index
    %own = memref.load %data[%i] : memref<64xi32>
    %was = memref.atomic_rmw addi %own, %out[%c0] : (i32, memref<64xi32>) -> i32
    gpu.terminator
  }
  return
}
