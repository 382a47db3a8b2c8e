define i32 @k(i32 %a, i32 %b) {
  %x = alloca i32
  %y = alloca i32
  store i32 %a, ptr %y
  %p = getelementptr i8, ptr %x, i32 %b
  %r = load i32, ptr %p
  ret i32 %r
}
