target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %first = mul i32 %block, 1
  %i = add i32 %first, %t
  %old = load i32, ptr %out
  %new = add i32 %old, 1
  store i32 %new, ptr %out
  ret void
}
