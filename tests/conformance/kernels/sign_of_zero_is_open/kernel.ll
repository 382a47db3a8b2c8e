define float @k(float %a, float %b) {
  %p = fmul nnan nsz float %a, 0.0
  %r = call float @llvm.copysign.f32(float %b, float %p)
  ret float %r
}
