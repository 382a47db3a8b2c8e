func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c63 = arith.constant 63 : index
    %mirror = arith.subi %c63, %i : index
    %v = memref.load %data[%mirror] : memref<64xi32>
    memref.store %v, %data[%i] : memref<64xi32>
    gpu.terminator
  }
  return
}
