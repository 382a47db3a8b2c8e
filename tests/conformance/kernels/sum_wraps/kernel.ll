define i32 @k(i32 %a, i32 %b) {
  %r = add i32 %a, %b
  ret i32 %r
}
