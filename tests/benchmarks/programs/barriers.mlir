// 16 blocks of 256 threads. Four times over, each thread adds its neighbour's value, between two barriers.
func.func @k(%out: memref<4096xi32>, %data: memref<4096xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c16 = arith.constant 16 : index
  %c256 = arith.constant 256 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c16, %gy = %c1, %gz = %c1)
             threads(%t, %ty, %tz) in (%sx = %c256, %sy = %c1, %sz = %c1)
             workgroup(%tile : memref<256xi32, #gpu.address_space<workgroup>>) {
    %first = arith.muli %bx, %c256 : index
    %i = arith.addi %first, %t : index
    %after = arith.addi %t, %c1 : index
    %neighbour = arith.remui %after, %c256 : index
    %given = memref.load %data[%i] : memref<4096xi32>
    %total = scf.for %round = %c0 to %c4 step %c1 iter_args(%own = %given) -> i32 {
      memref.store %own, %tile[%t] : memref<256xi32, #gpu.address_space<workgroup>>
      gpu.barrier
      %other = memref.load %tile[%neighbour] : memref<256xi32, #gpu.address_space<workgroup>>
      gpu.barrier
      %sum = arith.addi %own, %other : i32
      scf.yield %sum : i32
    }
    memref.store %total, %out[%i] : memref<4096xi32>
    gpu.terminator
  }
  return
}
