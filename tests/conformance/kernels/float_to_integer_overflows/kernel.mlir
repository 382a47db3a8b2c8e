func.func @k(%a: f32, %b: f32) -> i32 {
  %p = arith.mulf %a, %b : f32
  %r = arith.fptosi %p : f32 to i32
  return %r : i32
}
