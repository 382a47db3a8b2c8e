func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c40 = arith.constant 40 : index
    %n1 = arith.constant 1 : i32
    %low = arith.cmpi ult, %i, %c40 : index
    scf.if %low {
      gpu.barrier
      memref.store %n1, %out[%i] : memref<64xi32>
    }
    gpu.terminator
  }
  return
}
