func.func @axpy(%a: f32, %x: memref<?xf32, strided<[?], offset: ?>>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %y, %c0 : memref<?xf32>
  affine.parallel (%i) = (0) to (symbol(%n)) {
    %u = affine.load %x[%i] : memref<?xf32, strided<[?], offset: ?>>
    %v = affine.load %y[%i] : memref<?xf32>
    %w = math.fma %a, %u, %v : f32
    affine.store %w, %y[%i] : memref<?xf32>
  }
  return
}
