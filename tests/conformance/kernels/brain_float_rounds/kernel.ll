define float @k(float %a, float %b) {
  %narrow = fptrunc float %a to bfloat
  %r = fpext bfloat %narrow to float
  ret float %r
}
