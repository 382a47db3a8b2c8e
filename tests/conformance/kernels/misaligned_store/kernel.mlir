func.func @k(%a: i32, %b: i32) -> i32 {
  %one = llvm.mlir.constant(1 : i64) : i64
  %x = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  %p = llvm.getelementptr %x[%b] : (!llvm.ptr, i32) -> !llvm.ptr, i8
  llvm.store %a, %p {alignment = 4} : i32, !llvm.ptr
  %r = llvm.load %p {alignment = 1} : !llvm.ptr -> i32
  return %r : i32
}
