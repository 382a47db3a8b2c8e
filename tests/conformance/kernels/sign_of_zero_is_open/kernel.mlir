func.func @k(%a: f32, %b: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %p = arith.mulf %a, %zero fastmath<nnan,nsz> : f32
  %r = math.copysign %b, %p : f32
  return %r : f32
}
