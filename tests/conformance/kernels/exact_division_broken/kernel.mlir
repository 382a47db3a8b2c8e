func.func @k(%a: i32, %b: i32) -> i32 {
  %r = llvm.sdiv exact %a, %b : i32
  return %r : i32
}
