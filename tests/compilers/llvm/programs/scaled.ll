@base = global double 0.0
@gain = global float 0.0
@steps = global [4 x i32] zeroinitializer
@nothing = global i32 0

define void @start() {
entry:
  store double 1.1, ptr @base
  %wide = load double, ptr @base
  %narrow = fptrunc double %wide to float
  store float %narrow, ptr @gain
  store i32 0, ptr @nothing
  br label %fill
fill:
  %i = phi i32 [ 0, %entry ], [ %next, %fill ]
  %square = mul i32 %i, %i
  %slot = getelementptr [4 x i32], ptr @steps, i32 0, i32 %i
  store i32 %square, ptr %slot
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, 4
  br i1 %more, label %fill, label %end
end:
  ret void
}

define ptx_kernel void @scale(ptr %out) {
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %slot = getelementptr [4 x i32], ptr @steps, i32 0, i32 %thread
  %step = load i32, ptr %slot
  %zero = load i32, ptr @nothing
  %sum = add i32 %step, %zero
  %real = sitofp i32 %sum to float
  %gain = load float, ptr @gain
  %value = fmul float %real, %gain
  %place = getelementptr float, ptr %out, i32 %thread
  store float %value, ptr %place
  ret void
}
