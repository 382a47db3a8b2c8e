define i32 @k(i32 %a, i32 %b) {
  %first = insertelement <2 x i32> poison, i32 %a, i32 0
  %x = insertelement <2 x i32> %first, i32 %b, i32 1
  %y = shufflevector <2 x i32> %x, <2 x i32> poison, <2 x i32> <i32 1, i32 1>
  %sum = add nuw <2 x i32> %x, %y
  %r = extractelement <2 x i32> %sum, i32 0
  ret i32 %r
}
