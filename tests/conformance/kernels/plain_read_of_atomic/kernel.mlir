func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c0 = arith.constant 0 : index
    %n1 = arith.constant 1 : i32
    %was = memref.atomic_rmw addi %n1, %data[%c0] : (i32, memref<64xi32>) -> i32
    %v = memref.load %data[%c0] : memref<64xi32>
    memref.store %v, %out[%i] : memref<64xi32>
    gpu.terminator
  }
  return
}
