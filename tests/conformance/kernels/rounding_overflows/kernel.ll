define i32 @k(float %a, float %b) {
  %r = call i32 @llvm.lround.i32.f32(float %a)
  ret i32 %r
}
