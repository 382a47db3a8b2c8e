func.func @k(%a: i32, %b: i32) -> i32 {
  %r = arith.subi %a, %b overflow<nuw> : i32
  return %r : i32
}
