func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c1 = arith.constant 1 : index
    %next = arith.addi %i, %c1 : index
    %v = memref.load %data[%next] : memref<64xi32>
    memref.store %v, %out[%i] : memref<64xi32>
    gpu.terminator
  }
  return
}
