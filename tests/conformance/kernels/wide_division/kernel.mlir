func.func @k(%a: i64, %b: i64) -> i64 {
  %x = arith.extsi %a : i64 to i128
  %y = arith.extsi %b : i64 to i128
  %square = arith.muli %x, %x : i128
  %once = arith.divsi %square, %y : i128
  %twice = arith.divui %once, %y : i128
  %r = arith.trunci %twice : i128 to i64
  return %r : i64
}
