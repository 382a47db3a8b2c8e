target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %first = mul i32 %block, 32
  %i = add i32 %first, %t
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %own, ptr %out.i
  ret void
}
