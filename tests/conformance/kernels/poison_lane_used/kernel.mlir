func.func @k(%a: i32, %b: i32) -> i32 {
  %x = vector.from_elements %a, %b : vector<2xi32>
  %y = vector.from_elements %b, %b : vector<2xi32>
  %sum = arith.addi %x, %y overflow<nuw> : vector<2xi32>
  %r = vector.extract %sum[0] : i32 from vector<2xi32>
  return %r : i32
}
