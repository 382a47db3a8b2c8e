; `def ramp(a, k): return a * k` for an array of doubles, in Numba's calling convention, with one of its wrappers.
%array = type { ptr, ptr, i64, i64, ptr, [1 x i64], [1 x i64] }

define i32 @_ZN8__main__4rampB2v1E5ArrayIdLi1E1C7mutable7alignedEd(ptr noalias %retptr, ptr noalias %excinfo, ptr %arg.a.0, ptr %arg.a.1, i64 %arg.a.2, i64 %arg.a.3, ptr %arg.a.4, i64 %arg.a.5.0, i64 %arg.a.6.0, double %arg.k) {
entry:
  %is_empty = icmp eq i64 %arg.a.5.0, 0
  br i1 %is_empty, label %raise, label %allocate
raise:
  ret i32 1
allocate:
  %bytes = mul i64 %arg.a.2, %arg.a.3
  %info = call ptr @NRT_MemInfo_alloc_aligned(i64 %bytes, i32 32)
  %field = getelementptr i8, ptr %info, i64 24
  %data = load ptr, ptr %field
  br label %loop
loop:
  %i = phi i64 [ 0, %allocate ], [ %next, %loop ]
  %offset = mul i64 %i, %arg.a.6.0
  %from = getelementptr i8, ptr %arg.a.4, i64 %offset
  %x = load double, ptr %from
  %y = fmul double %x, %arg.k
  %to = getelementptr double, ptr %data, i64 %i
  store double %y, ptr %to
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %arg.a.5.0
  br i1 %more, label %loop, label %done
done:
  %r0 = insertvalue %array zeroinitializer, ptr %info, 0
  %r1 = insertvalue %array %r0, i64 %arg.a.2, 2
  %r2 = insertvalue %array %r1, i64 8, 3
  %r3 = insertvalue %array %r2, ptr %data, 4
  %r4 = insertvalue %array %r3, i64 %arg.a.5.0, 5, 0
  %r5 = insertvalue %array %r4, i64 8, 6, 0
  store %array %r5, ptr %retptr
  ret i32 0
}

define ptr @_ZN7cpython8__main__4rampB2v1E5ArrayIdLi1E1C7mutable7alignedEd(ptr %closure, ptr %args, ptr %keywords) {
  %result = alloca %array
  %status = call i32 @_ZN8__main__4rampB2v1E5ArrayIdLi1E1C7mutable7alignedEd(ptr %result, ptr null, ptr null, ptr null, i64 0, i64 8, ptr null, i64 0, i64 8, double 0.0)
  ret ptr null
}

declare noalias ptr @NRT_MemInfo_alloc_aligned(i64, i32)
