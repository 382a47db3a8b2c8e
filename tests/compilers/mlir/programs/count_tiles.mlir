// How many tiles of 4 does it take to cover n items?
func.func @count_tiles(%n: index) -> i32 {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %tiles = scf.for %i = %c0 to %n step %c4 iter_args(%count = %zero) -> i32 {
    %more = arith.addi %count, %one : i32
    scf.yield %more : i32
  }
  return %tiles : i32
}
