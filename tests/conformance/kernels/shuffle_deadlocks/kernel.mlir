func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
  %one = arith.constant 1 : index
  %blocks = arith.constant 1 : index
  %threads = arith.constant 32 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %one, %gz = %one)
             threads(%i, %ty, %tz) in (%sx = %threads, %sy = %one, %sz = %one) {
    %c16 = arith.constant 16 : index
    %n1 = arith.constant 1 : i32
    %n31 = arith.constant 31 : i32
    %n4294967295 = arith.constant 4294967295 : i32
    %own = memref.load %data[%i] : memref<64xi32>
    %low = arith.cmpi ult, %i, %c16 : index
    scf.if %low {
      %v = nvvm.shfl.sync bfly %n4294967295, %own, %n1, %n31 : i32 -> i32
      memref.store %v, %out[%i] : memref<64xi32>
    }
    gpu.barrier
    gpu.terminator
  }
  return
}
