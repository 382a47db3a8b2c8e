target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %mirror = sub i32 63, %i
  %data.mirror = getelementptr i32, ptr %data, i32 %mirror
  %v = load i32, ptr %data.mirror
  %data.i = getelementptr i32, ptr %data, i32 %i
  store i32 %v, ptr %data.i
  ret void
}
