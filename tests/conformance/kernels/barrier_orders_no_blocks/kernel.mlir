func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 2 : index
  %threads = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%t, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c63 = arith.constant 63 : index
    %first = arith.muli %bx, %sx : index
    %i = arith.addi %first, %t : index
    %own = memref.load %data[%i] : memref<64xi32>
    memref.store %own, %out[%i] : memref<64xi32>
    gpu.barrier
    %mirror = arith.subi %c63, %i : index
    %v = memref.load %out[%mirror] : memref<64xi32>
    memref.store %v, %data[%i] : memref<64xi32>
    gpu.terminator
  }
  return
}
