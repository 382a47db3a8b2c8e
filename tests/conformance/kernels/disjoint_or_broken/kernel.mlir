func.func @k(%a: i32, %b: i32) -> i32 {
  %r = llvm.or disjoint %a, %b : i32
  return %r : i32
}
