// Dynamic shared memory, a shuffle, a reduction over the block, and libdevice.
func.func @warps(%x: memref<64xf32>, %y: memref<64xf32>) {
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %bytes = arith.constant 256 : i32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%t, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1) dynamic_shared_memory_size %bytes {
    %c0 = arith.constant 0 : index
    %c63 = arith.constant 63 : index
    %one = arith.constant 1 : i32
    %width = arith.constant 32 : i32
    %raw = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %tile = memref.view %raw[%c0][]
      : memref<?xi8, #gpu.address_space<workgroup>> to memref<64xf32, #gpu.address_space<workgroup>>
    %own = memref.load %x[%t] : memref<64xf32>
    memref.store %own, %tile[%t] : memref<64xf32, #gpu.address_space<workgroup>>
    gpu.barrier
    %opposite = arith.subi %c63, %t : index
    %mirrored = memref.load %tile[%opposite] : memref<64xf32, #gpu.address_space<workgroup>>
    %below, %valid = gpu.shuffle up %mirrored, %one, %width : f32
    %moved = arith.select %valid, %below, %own : f32
    %square = arith.mulf %own, %own : f32
    %total = gpu.all_reduce add %square uniform {} : (f32) -> f32
    %scale = math.rsqrt %total : f32
    %result = arith.mulf %moved, %scale : f32
    memref.store %result, %y[%t] : memref<64xf32>
    gpu.terminator
  }
  return
}
