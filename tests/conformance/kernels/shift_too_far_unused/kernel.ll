define i32 @k(i32 %a, i32 %b) {
  %fits = icmp slt i32 %b, 32
  %shifted = shl i32 %a, %b
  %r = select i1 %fits, i32 %shifted, i32 %a
  ret i32 %r
}
