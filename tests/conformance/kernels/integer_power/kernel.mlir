func.func @k(%a: i32, %b: i32) -> i32 {
  %x = arith.sitofp %a : i32 to f32
  %p = math.fpowi %x, %b : f32, i32
  %r = arith.fptosi %p : f32 to i32
  return %r : i32
}
