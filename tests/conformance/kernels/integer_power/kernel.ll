define i32 @k(i32 %a, i32 %b) {
  %x = sitofp i32 %a to float
  %p = call float @llvm.powi.f32.i32(float %x, i32 %b)
  %r = fptosi float %p to i32
  ret i32 %r
}
