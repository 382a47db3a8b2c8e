define i32 @k(i32 %a, i32 %b) {
  %x = alloca i64
  %p = getelementptr i8, ptr %x, i32 %b
  store i32 %a, ptr %p, align 4
  %r = load i32, ptr %p, align 1
  ret i32 %r
}
