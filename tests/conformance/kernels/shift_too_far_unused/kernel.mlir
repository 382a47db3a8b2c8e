func.func @k(%a: i32, %b: i32) -> i32 {
  %width = arith.constant 32 : i32
  %fits = arith.cmpi slt, %b, %width : i32
  %shifted = arith.shli %a, %b : i32
  %r = arith.select %fits, %shifted, %a : i32
  return %r : i32
}
