func.func @k(%a: f32, %b: f32) -> f32 {
  %r = arith.divf %a, %b fastmath<nnan> : f32
  return %r : f32
}
