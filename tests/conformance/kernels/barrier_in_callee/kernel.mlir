module attributes {gpu.container_module} {
  gpu.module @device {
    func.func private @wait() {
      gpu.barrier
      return
    }
    gpu.func @reverse(%out: memref<64xi32>, %data: memref<64xi32>)
        workgroup(%tile : memref<64xi32, #gpu.address_space<workgroup>>) kernel {
      %c63 = arith.constant 63 : index
      %i = gpu.thread_id x
      %own = memref.load %data[%i] : memref<64xi32>
      memref.store %own, %tile[%i] : memref<64xi32, #gpu.address_space<workgroup>>
      func.call @wait() : () -> ()
      %mirror = arith.subi %c63, %i : index
      %v = memref.load %tile[%mirror] : memref<64xi32, #gpu.address_space<workgroup>>
      memref.store %v, %out[%i] : memref<64xi32>
      gpu.return
    }
  }
  func.func @k(%out: memref<64xi32>, %data: memref<64xi32>) {
    %one = arith.constant 1 : index
    %threads = arith.constant 64 : index
    gpu.launch_func @device::@reverse blocks in (%one, %one, %one) threads in (%threads, %one, %one)
      args(%out : memref<64xi32>, %data : memref<64xi32>)
    return
  }
}
