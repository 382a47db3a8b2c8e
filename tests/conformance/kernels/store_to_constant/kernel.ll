@table = internal constant i32 1

define i32 @k(i32 %a, i32 %b) {
  store i32 %a, ptr @table
  %r = load i32, ptr @table
  ret i32 %r
}
