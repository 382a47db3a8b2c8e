declare ptr @malloc(i64)
declare void @free(ptr)

define i32 @k(i32 %a, i32 %b) {
  %cell = call ptr @malloc(i64 4)
  store i32 %a, ptr %cell
  %r = load i32, ptr %cell
  call void @free(ptr %cell)
  call void @free(ptr %cell)
  ret i32 %r
}
