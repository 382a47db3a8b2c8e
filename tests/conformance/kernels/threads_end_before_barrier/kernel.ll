target triple = "nvptx64-nvidia-cuda"
declare void @llvm.nvvm.barrier0()

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %low = icmp ult i32 %i, 40
  br i1 %low, label %then, label %end
then:
  call void @llvm.nvvm.barrier0()
  %out.i = getelementptr i32, ptr %out, i32 %i
  store i32 1, ptr %out.i
  br label %end
end:
  ret void
}
