target triple = "nvptx64-nvidia-cuda"

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %low = icmp ult i32 %i, 16
  br i1 %low, label %then, label %end
then:
  %v = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 65535, i32 %own, i32 16, i32 31)
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %v, ptr %out.i
  br label %end
end:
  ret void
}
