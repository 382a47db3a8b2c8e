define float @k(float %a, float %b) {
  %narrow = fptrunc float %a to half
  %r = fpext half %narrow to float
  ret float %r
}
