target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %out.i = getelementptr i32, ptr %out, i32 %i
  %pair = insertelement <2 x i32> <i32 0, i32 99>, i32 %i, i32 0
  store <2 x i32> %pair, ptr %out.i, align 4
  ret void
}
