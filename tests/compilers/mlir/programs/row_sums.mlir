func.func @row_sums(%x: memref<?x?xf32>, %sums: memref<?xf32>) {
  linalg.reduce { arith.addf } ins(%x : memref<?x?xf32>) outs(%sums : memref<?xf32>) dimensions = [1]
  return
}
