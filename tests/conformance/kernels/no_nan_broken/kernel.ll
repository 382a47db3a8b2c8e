define float @k(float %a, float %b) {
  %r = fdiv nnan float %a, %b
  ret float %r
}
