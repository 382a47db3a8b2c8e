func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c32 = arith.constant 32 : index
    %n1 = arith.constant 1 : i32
    %n2 = arith.constant 2 : i32
    %low = arith.cmpi ult, %i, %c32 : index
    scf.if %low {
      gpu.barrier
      memref.store %n1, %out[%i] : memref<64xi32>
    } else {
      memref.store %n2, %out[%i] : memref<64xi32>
      gpu.barrier
    }
    gpu.terminator
  }
  return
}
