// Each block of 64 threads adds up its row in shared memory, halving the active threads each round.
func.func @block_sums(%x: memref<3x64xi32>, %sums: memref<3xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c6 = arith.constant 6 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c3, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1)
             workgroup(%shared : memref<64xi32, #gpu.address_space<workgroup>>) {
    %own = memref.load %x[%bx, %tx] : memref<3x64xi32>
    memref.store %own, %shared[%tx] : memref<64xi32, #gpu.address_space<workgroup>>
    scf.for %round = %c0 to %c6 step %c1 {
      gpu.barrier
      %half = arith.shrui %c32, %round : index
      %active = arith.cmpi ult, %tx, %half : index
      scf.if %active {
        %partner = arith.addi %tx, %half : index
        %a = memref.load %shared[%tx] : memref<64xi32, #gpu.address_space<workgroup>>
        %b = memref.load %shared[%partner] : memref<64xi32, #gpu.address_space<workgroup>>
        %sum = arith.addi %a, %b : i32
        memref.store %sum, %shared[%tx] : memref<64xi32, #gpu.address_space<workgroup>>
      }
    }
    %first = arith.cmpi eq, %tx, %c0 : index
    scf.if %first {
      %total = memref.load %shared[%c0] : memref<64xi32, #gpu.address_space<workgroup>>
      memref.store %total, %sums[%bx] : memref<3xi32>
    }
    gpu.terminator
  }
  return
}
