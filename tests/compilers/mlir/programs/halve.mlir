// The host reads what each launch leaves, and launches again until the first element is at most the limit.
func.func @halve(%x: memref<40xf32>, %limit: f32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c40 = arith.constant 40 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %half = arith.constant 0.5 : f32
  %rounds = scf.while (%done = %zero) : (i32) -> i32 {
    %first = memref.load %x[%c0] : memref<40xf32>
    %above = arith.cmpf ogt, %first, %limit : f32
    scf.condition(%above) %done : i32
  } do {
  ^bb0(%done: i32):
    scf.parallel (%i) = (%c0) to (%c40) step (%c1) {
      %old = memref.load %x[%i] : memref<40xf32>
      %new = arith.mulf %old, %half : f32
      memref.store %new, %x[%i] : memref<40xf32>
      scf.reduce
    }
    %more = arith.addi %done, %one : i32
    scf.yield %more : i32
  }
  return %rounds : i32
}
