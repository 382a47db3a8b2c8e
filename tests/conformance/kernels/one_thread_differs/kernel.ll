target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %odd = icmp eq i32 %i, 5
  %v = select i1 %odd, i32 2, i32 1
  store i32 %v, ptr %out
  ret void
}
