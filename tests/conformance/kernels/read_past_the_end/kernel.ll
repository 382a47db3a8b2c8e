target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %next = add i32 %i, 1
  %data.next = getelementptr i32, ptr %data, i32 %next
  %v = load i32, ptr %data.next
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %v, ptr %out.i
  ret void
}
