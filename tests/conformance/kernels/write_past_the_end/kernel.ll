target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %next = add i32 %i, 1
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %out.next = getelementptr i32, ptr %out, i32 %next
  store i32 %own, ptr %out.next
  ret void
}
