func.func @k(%a: f32, %b: f32) -> f32 {
  %narrow = arith.truncf %a : f32 to f16
  %r = arith.extf %narrow : f16 to f32
  return %r : f32
}
