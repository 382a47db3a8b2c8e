target triple = "nvptx64-nvidia-cuda"
@tile = internal addrspace(3) global [64 x i32] undef
declare void @llvm.nvvm.barrier0()

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %tile.i = getelementptr i32, ptr addrspace(3) @tile, i32 %i
  store i32 %own, ptr addrspace(3) %tile.i
  call void @llvm.nvvm.barrier0()
  %mirror = sub i32 63, %i
  %tile.mirror = getelementptr i32, ptr addrspace(3) @tile, i32 %mirror
  %v = load i32, ptr addrspace(3) %tile.mirror
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %v, ptr %out.i
  ret void
}
