target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %was = atomicrmw add ptr %data, i32 1 monotonic
  %v = load i32, ptr %data
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %v, ptr %out.i
  ret void
}
