declare i32 @abs(i32)

define i32 @k(i32 %a, i32 %b) {
  %r = call i32 @abs(i32 %a)
  ret i32 %r
}
