define i64 @k(i64 %a, i64 %b) {
  %x = sext i64 %a to i128
  %y = sext i64 %b to i128
  %square = mul i128 %x, %x
  %once = sdiv i128 %square, %y
  %twice = udiv i128 %once, %y
  %r = trunc i128 %twice to i64
  ret i64 %r
}
