; What Quadrants' steps need beside the machine's runtime: their own addressing, random numbers and dual numbers.
; `runtime.py` adds the globals, which are all i64, and copies them in from the arena and back. It also fills in each
; upper-case name. An address is an offset into the arena.

define internal ptr @at(i64 %address) {
  %base = load i64, ptr @arena
  %sum = add i64 %base, %address
  %pointer = inttoptr i64 %sum to ptr
  ret ptr %pointer
}

define internal i1 @is_set(ptr %global) {
  %value = load i64, ptr %global
  %set = icmp ne i64 %value, 0
  ret i1 %set
}

define internal i64 @advance(ptr %global, i64 %amount) {
  %old = load i64, ptr %global
  %new = add i64 %old, %amount
  store i64 %new, ptr %global
  ret i64 %old
}

; Keeps the first operation of which something was true. Operations are stored plus one, so that 0 means none.
define internal void @remember(ptr %global, i1 %happened, i64 %op) {
  %old = load i64, ptr %global
  %empty = icmp eq i64 %old, 0
  %first = and i1 %empty, %happened
  %mark = add i64 %op, 1
  %new = select i1 %first, i64 %mark, i64 %old
  store i64 %new, ptr %global
  ret void
}

; ---- Parallel loops

define i64 @iteration(i64 %op, i64 %turn, i64 %count) {
  %index = call i64 @qd.iteration(i64 %op, i64 %turn, i64 %count)
  %watches = call i1 @qd.is_watching()
  %flag = zext i1 %watches to i64
  store i64 %flag, ptr @watching
  %key = shl i64 %index, 32
  store i64 %key, ptr @own_stream
  ret i64 %index
}

; A GPU's thread begins an iteration.
define void @stride_to(i64 %op, i64 %index) {
  call void @qd.tick(i64 %op)
  %key = shl i64 %index, 32
  store i64 %key, ptr @own_stream
  ret void
}

define void @enter_thread() {
  %watches = call i1 @qd.is_watching()
  %flag = zext i1 %watches to i64
  store i64 %flag, ptr @watching
  ret void
}

define void @join(i64 %op) {
  call void @qd.join(i64 %op)
  call void @leave_loop()
  ret void
}

define void @leave_loop() {
  store i64 0, ptr @watching
  store i64 -4294967296, ptr @own_stream
  ret void
}

; The real address of an element's cell in the race detector. Elements of each size have a plane of their own.
define internal i64 @cell_of(i64 %address, i64 %log_size) {
  %span = load i64, ptr @span
  %twice = shl i64 %span, 1
  %rest = lshr i64 %twice, %log_size
  %plane = sub i64 %twice, %rest
  %within = sub i64 %address, $SHADOWED
  %element = lshr i64 %within, %log_size
  %index = add i64 %plane, %element
  %offset = mul i64 %index, $CELL
  %past = add i64 %offset, %span
  %place = add i64 %past, $SHADOWED
  %base = load i64, ptr @arena
  %cell = add i64 %base, %place
  ret i64 %cell
}

define internal ptr @check_read(i64 %address, i64 %log_size, i64 %op, i64 %manner) {
  %cell = call i64 @cell_of(i64 %address, i64 %log_size)
  %base = load i64, ptr @arena
  %real = add i64 %base, %address
  %size = shl i64 1, %log_size
  %source = call i64 @qd.check_read(i64 %op, i64 %cell, i64 %real, i64 %size, i64 %manner, i64 0)
  %pointer = inttoptr i64 %source to ptr
  ret ptr %pointer
}

define internal i1 @check_write(i64 %address, i64 %log_size, i64 %op, i64 %manner, i1 %changes) {
  %cell = call i64 @cell_of(i64 %address, i64 %log_size)
  %base = load i64, ptr @arena
  %real = add i64 %base, %address
  %size = shl i64 1, %log_size
  %contended = call i1 @qd.check_write(i64 %op, i64 %cell, i64 %real, i64 %size, i64 %manner, i64 0, i1 %changes)
  ret i1 %contended
}

; ---- Memory. Each of these gives the pointer for an access.

; For memory whose races are watched elsewhere.
define ptr @reaching(i64 %address, i1 %inside, i64 %op) alwaysinline {
  br i1 %inside, label %good, label %bad
bad:
  call void @qd.require(i64 %op, i1 false, i64 $OUT_OF_BOUNDS, i64 0)
  unreachable
good:
  %pointer = call ptr @at(i64 %address)
  ret ptr %pointer
}

define ptr @reading(i64 %address, i1 %inside, i64 %log_size, i64 %op) {
  %pointer = call ptr @reaching(i64 %address, i1 %inside, i64 %op)
  %watched = call i1 @is_set(ptr @watching)
  br i1 %watched, label %check, label %done
check:
  %source = call ptr @check_read(i64 %address, i64 %log_size, i64 %op, i64 $PLAIN)
  ret ptr %source
done:
  ret ptr %pointer
}

; A read that another thread's write may be meant for. What that thread did before a fence is then in the past.
define ptr @acquiring(i64 %address, i1 %inside, i64 %log_size, i64 %op) {
  %pointer = call ptr @reaching(i64 %address, i1 %inside, i64 %op)
  call void @qd.poll(i64 %op)
  %watched = call i1 @is_set(ptr @watching)
  br i1 %watched, label %check, label %done
check:
  %source = call ptr @check_read(i64 %address, i64 %log_size, i64 %op, i64 $ACQUIRING)
  ret ptr %source
done:
  ret ptr %pointer
}

define ptr @writing(i64 %address, i1 %inside, i64 %log_size, i64 %op, i64 %bits) {
  %pointer = call ptr @reaching(i64 %address, i1 %inside, i64 %op)
  %watched = call i1 @is_set(ptr @watching)
  br i1 %watched, label %check, label %done
check:
  %word = load i64, ptr %pointer, align 1
  %changed = xor i64 %word, %bits
  %width = shl i64 8, %log_size
  %excess = sub i64 64, %width
  %ours = shl i64 %changed, %excess
  %changes = icmp ne i64 %ours, 0
  call i1 @check_write(i64 %address, i64 %log_size, i64 %op, i64 $PLAIN, i1 %changes)
  br label %done
done:
  ret ptr %pointer
}

define ptr @updating(i64 %address, i1 %inside, i64 %log_size, i64 %op, i1 %order_shows) {
  %pointer = call ptr @reaching(i64 %address, i1 %inside, i64 %op)
  %watched = call i1 @is_set(ptr @watching)
  br i1 %watched, label %check, label %done
check:
  %contended = call i1 @check_write(i64 %address, i64 %log_size, i64 %op, i64 $ATOMIC, i1 true)
  %shows = and i1 %contended, %order_shows
  call void @remember(ptr @ordered, i1 %shows, i64 %op)
  br label %done
done:
  ret ptr %pointer
}

define void @note_order(i64 %op) {
  call void @remember(ptr @ordered, i1 true, i64 %op)
  ret void
}

; Zeroed room for an entry of an autodiff stack.
define ptr @allocate(i64 %size, i64 %op) {
  %used = call i64 @advance(ptr @heap_used, i64 %size)
  %end = add i64 %used, %size
  %fits = icmp ule i64 %end, $HEAP_SIZE
  call void @qd.require(i64 %op, i1 %fits, i64 $NO_ROOM, i64 0)
  %address = add i64 %used, $HEAP
  %pointer = call ptr @at(i64 %address)
  call void @llvm.memset.p0.i64(ptr %pointer, i8 0, i64 %size, i1 false)
  ret ptr %pointer
}

define i64 @heap_mark() {
  %used = load i64, ptr @heap_used
  ret i64 %used
}

define void @heap_release(i64 %mark) {
  store i64 %mark, ptr @heap_used
  ret void
}

; ---- Values that the language leaves open.

; Each statement counts its own draws, so a pass that removes an unused one changes no other.
define i64 @random(ptr %draws, i64 %op) {
  call void @remember(ptr @drew, i1 true, i64 %op)
  %by_iteration = call i1 @is_set(ptr @own_streams)
  %counter = select i1 %by_iteration, ptr @own_stream, ptr %draws
  %count = call i64 @advance(ptr %counter, i64 1)
  %key = add i64 %op, 1
  %stream = call i64 @qd.mix(i64 %key)
  %seed = add i64 %stream, %count
  %bits = call i64 @qd.mix(i64 %seed)
  ret i64 %bits
}

define i64 @poison_if(i1 %bad, i64 %value, i1 %customary, i64 %op) {
  br i1 %bad, label %poison, label %fine
fine:
  ret i64 %value
poison:
  %kind = select i1 %customary, ptr @customary_poison, ptr @poison
  call void @remember(ptr %kind, i1 true, i64 %op)
  %flips = call i64 @qd.poison(i64 0, i1 true)
  %result = xor i64 %value, %flips
  ret i64 %result
}

; A cast to an integer type that holds the values from `%least` to just below `%beyond`. Outside them, it gives what
; x86 does, whose conversions are 32 bits wide (`%narrow`) or 64.
define i64 @to_integer(double %value, double %least, double %beyond, i1 %narrow, i64 %op) {
  %whole = call double @llvm.trunc.f64(double %value)
  %low = fcmp ult double %whole, %least
  %high = fcmp uge double %whole, %beyond
  %bad = or i1 %low, %high
  %signed = call i64 @llvm.fptosi.sat.i64.f64(double %whole)
  %unsigned = call i64 @llvm.fptoui.sat.i64.f64(double %whole)
  %negative = fcmp olt double %whole, 0.0
  %exact = select i1 %negative, i64 %signed, i64 %unsigned
  %size = call double @llvm.fabs.f64(double %whole)
  %limit = select i1 %narrow, double 0x41E0000000000000, double 0x43E0000000000000
  %huge = fcmp uge double %size, %limit
  %lost = and i1 %bad, %huge
  %indefinite = select i1 %narrow, i64 -2147483648, i64 -9223372036854775808
  %usual = select i1 %lost, i64 %indefinite, i64 %exact
  %result = call i64 @poison_if(i1 %bad, i64 %usual, i1 true, i64 %op)
  ret i64 %result
}

; The minimum or maximum of +0 and -0 may be either.
define void @note_tie(double %a, double %b, i64 %op) {
  %equal = fcmp oeq double %a, %b
  %a_bits = bitcast double %a to i64
  %b_bits = bitcast double %b to i64
  %distinct = icmp ne i64 %a_bits, %b_bits
  %tie = and i1 %equal, %distinct
  call void @remember(ptr @tie, i1 %tie, i64 %op)
  ret void
}

; The true result is `%wide` plus `%error`, and the plain one `%rounded`. One that is exact stays, unless `%always`.
define double @jitter(double %wide, double %error, double %rounded, double %unit, i64 %most, i1 %always) {
  %lost = fcmp one double %wide, %rounded
  %left = fcmp one double %error, 0.0
  %rough = or i1 %lost, %left
  %inexact = or i1 %rough, %always
  %zero = fsub double %rounded, %rounded
  %finite = fcmp ord double %zero, %error
  %moves = and i1 %inexact, %finite
  br i1 %moves, label %move, label %stay
stay:
  ret double %rounded
move:
  %moved = call double @qd.jitter(double %wide, double %error, double %unit, i64 %most, i1 true)
  ret double %moved
}

define internal double @sum_error(double %a, double %b, double %sum) {
  %b_part = fsub double %sum, %a
  %a_part = fsub double %sum, %b_part
  %a_error = fsub double %a, %a_part
  %b_error = fsub double %b, %b_part
  %error = fadd double %a_error, %b_error
  ret double %error
}

define internal float @jittered_f32(double %wide, double %error, float %rounded) {
  %plain = fpext float %rounded to double
  %moved = call double @jitter(double %wide, double %error, double %plain, double 0x3E80000000000000, i64 1, i1 false)
  %kept = call double @qd.flush(double %moved, double 0x3810000000000000)
  %result = fptrunc double %kept to float
  ret float %result
}

define internal double @jittered_f64(double %rounded, double %error) {
  %moved = call double @jitter(double %rounded, double %error, double %rounded, double 0x3CB0000000000000, i64 1, i1 false)
  %result = tail call double @qd.flush(double %moved, double 0x0010000000000000)
  ret double %result
}

define float @jittered_sum_f32(float %a, float %b) {
  %rounded = fadd float %a, %b
  %wide_a = fpext float %a to double
  %wide_b = fpext float %b to double
  %wide = fadd double %wide_a, %wide_b
  %error = call double @sum_error(double %wide_a, double %wide_b, double %wide)
  %result = tail call float @jittered_f32(double %wide, double %error, float %rounded)
  ret float %result
}

define float @jittered_product_f32(float %a, float %b) {
  %rounded = fmul float %a, %b
  %wide_a = fpext float %a to double
  %wide_b = fpext float %b to double
  %exact = fmul double %wide_a, %wide_b
  %result = tail call float @jittered_f32(double %exact, double 0.0, float %rounded)
  ret float %result
}

define double @jittered_sum_f64(double %a, double %b) {
  %rounded = fadd double %a, %b
  %error = call double @sum_error(double %a, double %b, double %rounded)
  %result = tail call double @jittered_f64(double %rounded, double %error)
  ret double %result
}

define double @jittered_product_f64(double %a, double %b) {
  %rounded = fmul double %a, %b
  %negated = fneg double %rounded
  %error = call double @llvm.fma.f64(double %a, double %b, double %negated)
  %result = tail call double @jittered_f64(double %rounded, double %error)
  ret double %result
}

; ---- Tangents of the floats in shared memory, for dual numbers.

define internal ptr @plane(i64 %address, i64 %start, i64 %size) {
  %span = load i64, ptr @span
  %spans = add i64 %start, $SHADOW_BYTES
  %before = mul i64 %span, %spans
  %within = sub i64 %address, $SHADOWED
  %element = lshr i64 %within, 1
  %offset = mul i64 %element, %size
  %past = add i64 %before, %offset
  %place = add i64 %past, $SHADOWED
  %pointer = call ptr @at(i64 %place)
  ret ptr %pointer
}

; Marks an access. Reverse mode is wrong if the element already has one of the marks in `%forbidden`.
define ptr @tangent_of(i64 %address, i1 %inside, i8 %mark, i8 %forbidden, i64 %op) {
  store i64 0, ptr @scratch
  br i1 %inside, label %good, label %none
good:
  %marks = call ptr @plane(i64 %address, i64 5, i64 1)
  %old = load i8, ptr %marks
  %new = or i8 %old, %mark
  store i8 %new, ptr %marks
  %clash = and i8 %old, %forbidden
  %broken = icmp ne i8 %clash, 0
  call void @remember(ptr @overwrite, i1 %broken, i64 %op)
  %differentiable = trunc i8 %old to i1
  br i1 %differentiable, label %has_one, label %none
has_one:
  %tangent = call ptr @plane(i64 %address, i64 1, i64 8)
  ret ptr %tangent
none:
  ret ptr @scratch
}

; What does not vary adds nothing, even where the slope is infinite.
define double @chain(double %tangent, double %slope) {
  %still = fcmp oeq double %tangent, 0.0
  %product = fmul double %tangent, %slope
  %result = select i1 %still, double 0.0, double %product
  ret double %result
}

; The function has two slopes if `%a` equals `%b` and their tangents differ.
define void @note_kink(double %a, double %b, double %a_tangent, double %b_tangent, i64 %op) {
  %meet = fcmp ueq double %a, %b
  %part = fcmp une double %a_tangent, %b_tangent
  %kink = and i1 %meet, %part
  call void @remember(ptr @kink, i1 %kink, i64 %op)
  ret void
}

; ---- Powers with a whole exponent, by squaring, as `demote_operations` has them.

define i64 @integer_power(i64 %base, i64 %exponent) {
  br label %loop
loop:
  %factor = phi i64 [%base, %0], [%squared, %loop]
  %left = phi i64 [%exponent, %0], [%halved, %loop]
  %so_far = phi i64 [1, %0], [%result, %loop]
  %odd = trunc i64 %left to i1
  %product = mul i64 %so_far, %factor
  %result = select i1 %odd, i64 %product, i64 %so_far
  %squared = mul i64 %factor, %factor
  %halved = lshr i64 %left, 1
  %more = icmp ne i64 %halved, 0
  br i1 %more, label %loop, label %done
done:
  ret i64 %result
}
