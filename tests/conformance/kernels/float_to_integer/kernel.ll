define i32 @k(float %a, float %b) {
  %p = fmul float %a, %b
  %r = fptosi float %p to i32
  ret i32 %r
}
