; What lowered steps call: checked memory, race detection, loop limits, random numbers and rounding noise.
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

; ---- Faults. The first one is kept, and takes the fuel away, so that every loop ends.

define void @fail_if(i1 %bad, i64 %kind, i64 %op) {
  br i1 %bad, label %check, label %done
check:
  %already = call i1 @is_set(ptr @fault)
  br i1 %already, label %done, label %keep
keep:
  store i64 %kind, ptr @fault
  store i64 %op, ptr @fault_op
  store i64 0, ptr @fuel
  br label %done
done:
  ret void
}

define i1 @tick(i64 %op) {
  %fuel = load i64, ptr @fuel
  %left = icmp sgt i64 %fuel, 0
  br i1 %left, label %go, label %stop
go:
  %less = sub i64 %fuel, 1
  store i64 %less, ptr @fuel
  ret i1 true
stop:
  call void @fail_if(i1 true, i64 $ENDLESS, i64 %op)
  ret i1 false
}

; Keeps a value as it was when the fault happened.
define void @witness(ptr %slot, i64 %value) {
  %frozen = call i1 @is_set(ptr @fault)
  %old = load i64, ptr %slot
  %new = select i1 %frozen, i64 %old, i64 %value
  store i64 %new, ptr %slot
  ret void
}

; ---- Parallel loops. Each iteration has a stamp that no other has had, so the shadow never needs clearing.

define i64 @iteration(i64 %turn, i64 %count) {
  %order = load i64, ptr @order
  switch i64 %order, label %shuffled [i64 0, label %chosen  i64 1, label %backwards]
backwards:
  %from_end = sub i64 %count, %turn
  %reversed = sub i64 %from_end, 1
  br label %chosen
shuffled:
  %shifted = add i64 %turn, %order
  %spread = mul i64 %shifted, 2654435761  ; a prime above any count, so this is a permutation
  %mixed = urem i64 %spread, %count
  br label %chosen
chosen:
  %index = phi i64 [%turn, %0], [%reversed, %backwards], [%mixed, %shuffled]
  %start = load i64, ptr @stamps
  %last = add i64 %start, %count
  %fits = icmp ult i64 %last, 4294967295
  %wanted = call i1 @is_set(ptr @races)
  %stamped = and i1 %fits, %wanted
  %before = add i64 %start, %index
  %stamp = add i64 %before, 1
  %mine = select i1 %stamped, i64 %stamp, i64 0
  store i64 %mine, ptr @me
  %key = shl i64 %index, 32
  store i64 %key, ptr @own_stream
  ret i64 %index
}

define void @leave(i64 %count) {
  call i64 @advance(ptr @stamps, i64 %count)
  store i64 0, ptr @me
  store i64 -4294967296, ptr @own_stream
  ret void
}

; An element's shadow holds the first iteration to write it, to read it, and to update it atomically.
; Elements of each size have a plane of their own.
define internal ptr @shadow_of(i64 %address, i64 %log_size) {
  %span = load i64, ptr @span
  %twice = shl i64 %span, 1
  %rest = lshr i64 %twice, %log_size
  %plane = sub i64 %twice, %rest
  %within = sub i64 %address, $SHADOWED
  %element = lshr i64 %within, %log_size
  %index = add i64 %plane, %element
  %offset = mul i64 %index, 12
  %past = add i64 %offset, %span
  %place = add i64 %past, $SHADOWED
  %pointer = call ptr @at(i64 %place)
  ret ptr %pointer
}

; Stamps one of the three marks, unless this loop has done so already. Gives the marks, of those in `%against`, that
; another iteration of this loop has left, as bits.
define internal i64 @touch(i64 %address, i64 %log_size, i64 %mark, i64 %against) {
  %me = load i64, ptr @me
  %serial = icmp eq i64 %me, 0
  br i1 %serial, label %alone, label %look
alone:
  ret i64 0
look:
  %start = load i64, ptr @stamps
  %shadow = call ptr @shadow_of(i64 %address, i64 %log_size)
  br label %each
each:
  %which = phi i64 [0, %look], [%next, %each]
  %so_far = phi i64 [0, %look], [%others, %each]
  %place = getelementptr i32, ptr %shadow, i64 %which
  %short = load i32, ptr %place
  %stamp = zext i32 %short to i64
  %current = icmp ugt i64 %stamp, %start
  %foreign = icmp ne i64 %stamp, %me
  %other = and i1 %current, %foreign
  %flag = zext i1 %other to i64
  %bit = shl i64 %flag, %which
  %others = or i64 %so_far, %bit
  %not_ours = icmp ne i64 %which, %mark
  %leave_alone = or i1 %current, %not_ours
  %new = select i1 %leave_alone, i64 %stamp, i64 %me
  %new_short = trunc i64 %new to i32
  store i32 %new_short, ptr %place
  %next = add i64 %which, 1
  %more = icmp ult i64 %next, 3
  br i1 %more, label %each, label %done
done:
  %found = and i64 %others, %against
  ret i64 %found
}

; Two iterations have met at one element. That is a fault if `%certain`, or in a run that is to explain an overlap.
define internal void @collide(i64 %marks, i1 %certain, i64 %address, i64 %log_size, i64 %op) {
  %met = icmp ne i64 %marks, 0
  br i1 %met, label %note, label %done
note:
  call void @remember(ptr @overlap, i1 true, i64 %op)
  %strict = call i1 @is_set(ptr @strict)
  %fatal = or i1 %certain, %strict
  br i1 %fatal, label %fail, label %done
fail:
  %shadow = call ptr @shadow_of(i64 %address, i64 %log_size)
  %which = call i64 @llvm.cttz.i64(i64 %marks, i1 true)
  %place = getelementptr i32, ptr %shadow, i64 %which
  %short = load i32, ptr %place
  %other = zext i32 %short to i64
  %me = load i64, ptr @me
  %start = load i64, ptr @stamps
  %first = sub i64 %other, %start
  %second = sub i64 %me, %start
  call void @witness(ptr @first_iteration, i64 %first)
  call void @witness(ptr @second_iteration, i64 %second)
  call void @witness(ptr @first_access, i64 %which)
  %kind = select i1 %certain, i64 $RACE, i64 $OVERLAP
  call void @fail_if(i1 true, i64 %kind, i64 %op)
  br label %done
done:
  ret void
}

; ---- Memory. An access that is out of bounds goes to a scratch word.

define internal ptr @refuse(i64 %op) {
  call void @fail_if(i1 true, i64 $OUT_OF_BOUNDS, i64 %op)
  ret ptr @scratch
}

; For memory whose races are watched elsewhere.
define ptr @reaching(i64 %address, i1 %inside, i64 %op) {
  br i1 %inside, label %good, label %bad
bad:
  %nowhere = call ptr @refuse(i64 %op)
  ret ptr %nowhere
good:
  %pointer = call ptr @at(i64 %address)
  ret ptr %pointer
}

define ptr @reading(i64 %address, i1 %inside, i64 %log_size, i64 %op) {
  br i1 %inside, label %good, label %bad
bad:
  %nowhere = call ptr @refuse(i64 %op)
  ret ptr %nowhere
good:
  %marks = call i64 @touch(i64 %address, i64 %log_size, i64 1, i64 5)
  call void @collide(i64 %marks, i1 false, i64 %address, i64 %log_size, i64 %op)
  %pointer = call ptr @at(i64 %address)
  ret ptr %pointer
}

define ptr @writing(i64 %address, i1 %inside, i64 %log_size, i64 %op, i64 %bits) {
  br i1 %inside, label %good, label %bad
bad:
  %nowhere = call ptr @refuse(i64 %op)
  ret ptr %nowhere
good:
  %pointer = call ptr @at(i64 %address)
  %marks = call i64 @touch(i64 %address, i64 %log_size, i64 0, i64 7)
  %word = load i64, ptr %pointer, align 1
  %changed = xor i64 %word, %bits
  %width = shl i64 8, %log_size
  %excess = sub i64 64, %width
  %ours = shl i64 %changed, %excess
  %differs = icmp ne i64 %ours, 0
  %written = trunc i64 %marks to i1
  %certain = and i1 %written, %differs
  ; Many iterations may store one value.
  %weighed = select i1 %certain, i64 7, i64 6
  %others = and i64 %marks, %weighed
  call void @collide(i64 %others, i1 %certain, i64 %address, i64 %log_size, i64 %op)
  ret ptr %pointer
}

define ptr @updating(i64 %address, i1 %inside, i64 %log_size, i64 %op, i1 %order_shows) {
  br i1 %inside, label %good, label %bad
bad:
  %nowhere = call ptr @refuse(i64 %op)
  ret ptr %nowhere
good:
  %marks = call i64 @touch(i64 %address, i64 %log_size, i64 2, i64 7)
  %plain = and i64 %marks, 3
  call void @collide(i64 %plain, i1 false, i64 %address, i64 %log_size, i64 %op)
  %contended = icmp uge i64 %marks, 4
  %shows = and i1 %contended, %order_shows
  call void @remember(ptr @ordered, i1 %shows, i64 %op)
  %pointer = call ptr @at(i64 %address)
  ret ptr %pointer
}

; Zeroed room for an entry of an autodiff stack.
define ptr @allocate(i64 %size, i64 %op) {
  %used = call i64 @advance(ptr @heap_used, i64 %size)
  %end = add i64 %used, %size
  %full = icmp ugt i64 %end, $HEAP_SIZE
  call void @fail_if(i1 %full, i64 $NO_ROOM, i64 %op)
  %offset = select i1 %full, i64 0, i64 %used
  %address = add i64 %offset, $HEAP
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

; A value that `print` shows, with the number of its type. Past the log's end, only the count goes on.
define void @show(i64 %type, i64 %bits) {
  %count = call i64 @advance(ptr @shown, i64 1)
  %index = call i64 @llvm.umin.i64(i64 %count, i64 $LOG_ENTRIES)
  %log = call ptr @at(i64 $LOG)
  %entry = getelementptr [2 x i64], ptr %log, i64 %index
  %value = getelementptr i64, ptr %entry, i64 1
  store i64 %type, ptr %entry
  store i64 %bits, ptr %value
  ret void
}

define void @digest(ptr %sum, i64 %bits) {
  %mixed = call i64 @mix(i64 %bits)
  call i64 @advance(ptr %sum, i64 %mixed)
  ret void
}

; ---- Values that the language leaves open.

define internal i64 @mix(i64 %seed) {
  %a = mul i64 %seed, -7046029254386353131
  %b = lshr i64 %a, 31
  %c = xor i64 %a, %b
  %d = mul i64 %c, -4658895280553007687
  %e = lshr i64 %d, 29
  %f = xor i64 %d, %e
  %g = mul i64 %f, -7723592293110705685
  %h = lshr i64 %g, 32
  %mixed = xor i64 %g, %h
  ret i64 %mixed
}

; Each statement counts its own draws, so a pass that removes an unused one changes no other.
define i64 @random(ptr %draws, i64 %op) {
  call void @remember(ptr @drew, i1 true, i64 %op)
  %by_iteration = call i1 @is_set(ptr @own_streams)
  %counter = select i1 %by_iteration, ptr @own_stream, ptr %draws
  %count = call i64 @advance(ptr %counter, i64 1)
  %key = add i64 %op, 1
  %stream = call i64 @mix(i64 %key)
  %seed = add i64 %stream, %count
  %bits = call i64 @mix(i64 %seed)
  ret i64 %bits
}

define i64 @poison_if(i1 %bad, i64 %value, i1 %customary, i64 %op) {
  br i1 %bad, label %poison, label %fine
fine:
  ret i64 %value
poison:
  %kind = select i1 %customary, ptr @customary_poison, ptr @poison
  call void @remember(ptr %kind, i1 true, i64 %op)
  %junk = load i64, ptr @junk
  %inverse = xor i64 %value, -1
  %scrambled = call i64 @mix(i64 %inverse)
  %is_first = icmp eq i64 %junk, 1
  %other = select i1 %is_first, i64 %inverse, i64 %scrambled
  %is_plain = icmp eq i64 %junk, 0
  %result = select i1 %is_plain, i64 %value, i64 %other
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

; Rounds at random, with no bias: the true result is `%wide` plus `%error`, and the plain one `%rounded`.
; A result that is exact stays, unless `%always`. It moves by at most `%most` units, each `%unit` times its size.
define double @blur(double %wide, double %error, double %rounded, double %unit, i64 %most, i1 %always) {
  %fits = fcmp oeq double %wide, %rounded
  %whole = fcmp oeq double %error, 0.0
  %exact = and i1 %fits, %whole
  %spared = select i1 %always, i1 false, i1 %exact
  %zero = fsub double %rounded, %rounded
  %infinite = fcmp uno double %zero, %error
  %stays = or i1 %spared, %infinite
  %count = load i64, ptr @noise
  %next = add i64 %count, 1
  store i64 %next, ptr @noise
  br i1 %stays, label %stay, label %move
stay:
  ret double %rounded
move:
  %bits = call i64 @mix(i64 %count)
  %signed = sitofp i64 %bits to double
  %fraction = fmul double %signed, 0x3C00000000000000
  %jitter = load i64, ptr @jitter
  %units = call i64 @llvm.umin.i64(i64 %jitter, i64 %most)
  %amplitude = sitofp i64 %units to double
  %scale = fmul double %amplitude, %unit
  %relative = fmul double %fraction, %scale
  %step = fmul double %relative, %wide
  %shift = fadd double %step, %error
  %moved = fadd double %wide, %shift
  ret double %moved
}

; Chooses between two ways of rounding: always the second in the runs that are blurred most, and at random in others.
define i1 @either_way() {
  %count = call i64 @advance(ptr @noise, i64 1)
  %bits = call i64 @mix(i64 %count)
  %heads = icmp slt i64 %bits, 0
  %jitter = load i64, ptr @jitter
  %most = icmp uge i64 %jitter, 16
  %second = or i1 %heads, %most
  ret i1 %second
}

; A number below `%least` may become zero.
define double @flush(double %value, double %least) {
  %size = call double @llvm.fabs.f64(double %value)
  %small = fcmp olt double %size, %least
  br i1 %small, label %choose, label %keep
keep:
  ret double %value
choose:
  %flushes = call i1 @either_way()
  %zero = call double @llvm.copysign.f64(double 0.0, double %value)
  %result = select i1 %flushes, double %zero, double %value
  ret double %result
}

define internal double @sum_error(double %a, double %b, double %sum) {
  %b_part = fsub double %sum, %a
  %a_part = fsub double %sum, %b_part
  %a_error = fsub double %a, %a_part
  %b_error = fsub double %b, %b_part
  %error = fadd double %a_error, %b_error
  ret double %error
}

define internal float @blurred_f32(double %wide, double %error, float %rounded) {
  %plain = fpext float %rounded to double
  %moved = call double @blur(double %wide, double %error, double %plain, double 0x3E80000000000000, i64 1, i1 false)
  %kept = call double @flush(double %moved, double 0x3810000000000000)
  %result = fptrunc double %kept to float
  ret float %result
}

define internal double @blurred_f64(double %rounded, double %error) {
  %moved = call double @blur(double %rounded, double %error, double %rounded, double 0x3CB0000000000000, i64 1, i1 false)
  %result = tail call double @flush(double %moved, double 0x0010000000000000)
  ret double %result
}

define float @blurred_sum_f32(float %a, float %b) {
  %rounded = fadd float %a, %b
  %wide_a = fpext float %a to double
  %wide_b = fpext float %b to double
  %wide = fadd double %wide_a, %wide_b
  %error = call double @sum_error(double %wide_a, double %wide_b, double %wide)
  %result = tail call float @blurred_f32(double %wide, double %error, float %rounded)
  ret float %result
}

define float @blurred_product_f32(float %a, float %b) {
  %rounded = fmul float %a, %b
  %wide_a = fpext float %a to double
  %wide_b = fpext float %b to double
  %exact = fmul double %wide_a, %wide_b
  %result = tail call float @blurred_f32(double %exact, double 0.0, float %rounded)
  ret float %result
}

define double @blurred_sum_f64(double %a, double %b) {
  %rounded = fadd double %a, %b
  %error = call double @sum_error(double %a, double %b, double %rounded)
  %result = tail call double @blurred_f64(double %rounded, double %error)
  ret double %result
}

define double @blurred_product_f64(double %a, double %b) {
  %rounded = fmul double %a, %b
  %negated = fneg double %rounded
  %error = call double @llvm.fma.f64(double %a, double %b, double %negated)
  %result = tail call double @blurred_f64(double %rounded, double %error)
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
