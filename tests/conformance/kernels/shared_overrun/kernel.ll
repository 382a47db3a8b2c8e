target triple = "nvptx64-nvidia-cuda"
@tile = internal addrspace(3) global [64 x i32] undef

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %next = add i32 %i, 1
  %tile.next = getelementptr i32, ptr addrspace(3) @tile, i32 %next
  store i32 %own, ptr addrspace(3) %tile.next
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %own, ptr %out.i
  ret void
}
