; c += a * b, for row-major matrices of doubles. Unlike a step, this is compiled with optimisation.

define void @qd.multiply(ptr noalias %a, ptr noalias %b, ptr noalias %c, i64 %rows, i64 %columns, i64 %depth) {
entry:
  %by_fours = and i64 %columns, -4
  %count = mul i64 %rows, %depth
  br label %element

element:  ; of a, which scales one row of b into one row of c
  %at = phi i64 [0, %entry], [%next_at, %done]
  %row = udiv i64 %at, %depth
  %k = urem i64 %at, %depth
  %in_a = getelementptr double, ptr %a, i64 %at
  %x = load double, ptr %in_a, align 1
  %one_x = insertelement <4 x double> poison, double %x, i64 0
  %xs = shufflevector <4 x double> %one_x, <4 x double> poison, <4 x i32> zeroinitializer
  %b_start = mul i64 %k, %columns
  %b_row = getelementptr double, ptr %b, i64 %b_start
  %c_start = mul i64 %row, %columns
  %c_row = getelementptr double, ptr %c, i64 %c_start
  br label %fours

fours:
  %i = phi i64 [0, %element], [%next_i, %four]
  %has_four = icmp ult i64 %i, %by_fours
  br i1 %has_four, label %four, label %ones

four:
  %in_bs = getelementptr double, ptr %b_row, i64 %i
  %in_cs = getelementptr double, ptr %c_row, i64 %i
  %ys = load <4 x double>, ptr %in_bs, align 1
  %olds = load <4 x double>, ptr %in_cs, align 1
  %products = fmul <4 x double> %xs, %ys
  %sums = fadd <4 x double> %olds, %products
  store <4 x double> %sums, ptr %in_cs, align 1
  %next_i = add i64 %i, 4
  br label %fours

ones:
  %j = phi i64 [%by_fours, %fours], [%next_j, %one]
  %has_one = icmp ult i64 %j, %columns
  br i1 %has_one, label %one, label %done

one:
  %in_b = getelementptr double, ptr %b_row, i64 %j
  %in_c = getelementptr double, ptr %c_row, i64 %j
  %y = load double, ptr %in_b, align 1
  %old = load double, ptr %in_c, align 1
  %product = fmul double %x, %y
  %sum = fadd double %old, %product
  store double %sum, ptr %in_c, align 1
  %next_j = add i64 %j, 1
  br label %ones

done:
  %next_at = add i64 %at, 1
  %has_more = icmp ult i64 %next_at, %count
  br i1 %has_more, label %element, label %exit

exit:
  ret void
}
