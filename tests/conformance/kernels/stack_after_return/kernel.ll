define internal ptr @local(i32 %a) {
  %cell = alloca i32
  store i32 %a, ptr %cell
  ret ptr %cell
}

define i32 @k(i32 %a, i32 %b) {
  %cell = call ptr @local(i32 %a)
  %r = load i32, ptr %cell
  ret i32 %r
}
