target triple = "nvptx64-nvidia-cuda"
declare void @llvm.nvvm.barrier0()

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %data.i = getelementptr i32, ptr %data, i32 %i
  %own = load i32, ptr %data.i
  %low = icmp ult i32 %i, 16
  br i1 %low, label %then, label %end
then:
  %v = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %own, i32 1, i32 31)
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 %v, ptr %out.i
  br label %end
end:
  call void @llvm.nvvm.barrier0()
  ret void
}
