target triple = "nvptx64-nvidia-cuda"
declare void @llvm.nvvm.barrier0()

define ptx_kernel void @k(ptr %out, ptr %data) {
  %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %p = getelementptr i32, ptr %out, i32 %i
  %low = icmp ult i32 %i, 32
  br i1 %low, label %then, label %else
then:
  call void @llvm.nvvm.barrier0()
  store i32 1, ptr %p
  br label %end
else:
  store i32 2, ptr %p
  call void @llvm.nvvm.barrier0()
  br label %end
end:
  ret void
}
