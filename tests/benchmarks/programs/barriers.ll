; The kernel of barriers.mlir, for 16 blocks of 256 threads.
target triple = "nvptx64-nvidia-cuda"
@tile = internal addrspace(3) global [256 x i32] undef
declare void @llvm.nvvm.barrier0()

define ptx_kernel void @k(ptr %out, ptr %data) {
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %first = mul i32 %block, 256
  %i = add i32 %first, %t
  %after = add i32 %t, 1
  %neighbour = urem i32 %after, 256
  %from = getelementptr i32, ptr %data, i32 %i
  %given = load i32, ptr %from
  %mine = getelementptr i32, ptr addrspace(3) @tile, i32 %t
  %theirs = getelementptr i32, ptr addrspace(3) @tile, i32 %neighbour
  br label %loop
loop:
  %round = phi i32 [ 0, %entry ], [ %next, %loop ]
  %own = phi i32 [ %given, %entry ], [ %sum, %loop ]
  store i32 %own, ptr addrspace(3) %mine
  call void @llvm.nvvm.barrier0()
  %other = load i32, ptr addrspace(3) %theirs
  call void @llvm.nvvm.barrier0()
  %sum = add i32 %own, %other
  %next = add i32 %round, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %loop, label %end
end:
  %to = getelementptr i32, ptr %out, i32 %i
  store i32 %sum, ptr %to
  ret void
}
