define i32 @k(i32 %a, i32 %b) {
  %pair = alloca [2 x i32]
  store i32 %a, ptr %pair
  %at = getelementptr i32, ptr %pair, i32 %b
  %r = load i32, ptr %at
  ret i32 %r
}
