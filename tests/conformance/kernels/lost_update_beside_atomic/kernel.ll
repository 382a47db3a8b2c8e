target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %old = load i32, ptr %out
  %new = add i32 %old, 1
  store i32 %new, ptr %out
  %was = atomicrmw add ptr %data, i32 1 monotonic
  ret void
}
