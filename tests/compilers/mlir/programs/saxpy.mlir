#same = affine_map<(i) -> (i)>
func.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>) {
  linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%x : memref<?xf32>) outs(%y : memref<?xf32>) {
  ^bb0(%u: f32, %v: f32):
    %scaled = arith.mulf %a, %u : f32
    %sum = arith.addf %scaled, %v : f32
    linalg.yield %sum : f32
  }
  return
}
