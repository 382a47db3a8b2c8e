func.func @k(%a: i32, %b: i32) -> i32 {
  %one = llvm.mlir.constant(1 : i64) : i64
  %x = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  %y = llvm.alloca %one x i32 : (i64) -> !llvm.ptr
  llvm.store %a, %y : i32, !llvm.ptr
  %p = llvm.getelementptr %x[%b] : (!llvm.ptr, i32) -> !llvm.ptr, i8
  %r = llvm.load %p : !llvm.ptr -> i32
  return %r : i32
}
