func.func @stencil(%u: memref<?x?xf32>, %out: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tenth = arith.constant 0.1 : f32
  %rows = memref.dim %u, %c0 : memref<?x?xf32>
  %columns = memref.dim %u, %c1 : memref<?x?xf32>
  %last_row = arith.subi %rows, %c1 : index
  %last_column = arith.subi %columns, %c1 : index
  scf.parallel (%i, %j) = (%c1, %c1) to (%last_row, %last_column) step (%c1, %c1) {
    %up = arith.subi %i, %c1 : index
    %down = arith.addi %i, %c1 : index
    %left = arith.subi %j, %c1 : index
    %right = arith.addi %j, %c1 : index
    %n = memref.load %u[%up, %j] : memref<?x?xf32>
    %s = memref.load %u[%down, %j] : memref<?x?xf32>
    %w = memref.load %u[%i, %left] : memref<?x?xf32>
    %e = memref.load %u[%i, %right] : memref<?x?xf32>
    %ns = arith.addf %n, %s : f32
    %we = arith.addf %w, %e : f32
    %sum = arith.addf %ns, %we : f32
    %scaled = arith.mulf %sum, %tenth : f32
    %v = math.exp %scaled : f32
    memref.store %v, %out[%i, %j] : memref<?x?xf32>
    scf.reduce
  }
  return
}
