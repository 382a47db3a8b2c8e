func.func @k(%a: i32, %b: i32) -> i32 {
  %r = "llvm.intr.abs"(%a) <{is_int_min_poison = true}> : (i32) -> i32
  return %r : i32
}
