; The native half of sandbox.py: checked memory, a count of work, and the threads of one block.

; An object is seven words: data, size, mode (0 dead, 1 variable, 2 constant, 3 heap), the one below it on the stack,
; the last site to write it, the last to read it, and the clock when it was made. After the data comes a mark for each
; byte, which is 1 until that is written.

@qd.objects = global ptr null
@qd.newest = global i64 0
@qd.bytes = global i64 0
@qd.top = global i64 0
@qd.depth = global i64 0
@qd.fuel = global i64 0
@qd.junk = global i64 0
@qd.only = global i64 -1
@qd.noted = global ptr null
@qd.units = global i64 0
@qd.random = global i64 0
@qd.registers = global [12 x i32] zeroinitializer
@qd.words = global [256 x i64] zeroinitializer
@qd.python = global ptr null
@qd.writes = global ptr null
; The clock advances whenever another thread takes over. Then its values when the launch, the block and the stretch
; between two barriers began. Host code runs with a launch of 0.
@qd.times = global [4 x i64] zeroinitializer

declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)

; Reasons: 0 a service, 1 the site's own, 2 a bad access, 3 out of fuel, 4 too deep, 5 out of memory, 6 a bad free,
; 7 a race.
define internal i64 @ask(i64 %reason, i64 %site, i64 %pointer, i64 %size) noinline {
  %python = load ptr, ptr @qd.python
  %answer = call i64 %python(i64 %reason, i64 %site, i64 %pointer, i64 %size)
  ret i64 %answer
}

define internal void @stop_if(i1 %bad, i64 %reason, i64 %site, i64 %pointer, i64 %size) alwaysinline {
  br i1 %bad, label %stop, label %go
stop:
  call i64 @ask(i64 %reason, i64 %site, i64 %pointer, i64 %size)
  unreachable
go:
  ret void
}

define internal i64 @add_to(ptr %counter, i64 %amount) alwaysinline {
  %old = load i64, ptr %counter
  %new = add i64 %old, %amount
  store i64 %new, ptr %counter
  ret i64 %new
}

define internal ptr @field(i64 %number, i64 %index) alwaysinline {
  %table = load ptr, ptr @qd.objects
  %field = getelementptr [7 x i64], ptr %table, i64 %number, i64 %index
  ret ptr %field
}

define internal i64 @get(i64 %number, i64 %index) alwaysinline {
  %field = call ptr @field(i64 %number, i64 %index)
  %value = load i64, ptr %field
  ret i64 %value
}

define internal void @set(i64 %number, i64 %index, i64 %value) alwaysinline {
  %field = call ptr @field(i64 %number, i64 %index)
  store i64 %value, ptr %field
  ret void
}

define internal i64 @number_of(i64 %pointer) alwaysinline {
  %high = lshr i64 %pointer, 40
  %number = sub i64 %high, u0x700000
  %known = icmp ult i64 %number, u0x100000
  %safe = select i1 %known, i64 %number, i64 0
  ret i64 %safe
}

define internal ptr @pointer_to(i64 %number) alwaysinline {
  %high = shl i64 %number, 40
  %bits = or i64 %high, u0x7000008000000000
  %pointer = inttoptr i64 %bits to ptr
  ret ptr %pointer
}

define i64 @qd.serve(i64 %site) {
  %answer = call i64 @ask(i64 0, i64 %site, i64 0, i64 0)
  ret i64 %answer
}

define void @qd.put(i64 %index, i64 %word) {
  %slot = getelementptr i64, ptr @qd.words, i64 %index
  store i64 %word, ptr %slot
  ret void
}

define void @qd.require(i1 %bad, i64 %site) {
  call void @stop_if(i1 %bad, i64 1, i64 %site, i64 0, i64 0)
  ret void
}

define void @qd.tick(i64 %site) {
  %left = call i64 @add_to(ptr @qd.fuel, i64 -1)
  %spent = icmp slt i64 %left, 0
  call void @stop_if(i1 %spent, i64 3, i64 %site, i64 0, i64 0)
  ret void
}

; Notes an undefined value, and gives the bits to flip in it.
define i64 @qd.poison(i1 %holds, i64 %site) {
  br i1 %holds, label %note, label %fine
note:
  %noted = load ptr, ptr @qd.noted
  %mark = getelementptr i8, ptr %noted, i64 %site
  store i8 1, ptr %mark
  %only = load i64, ptr @qd.only
  %all = icmp slt i64 %only, 0
  %this = icmp eq i64 %only, %site
  %chosen = or i1 %all, %this
  %junk = load i64, ptr @qd.junk
  %bits = select i1 %chosen, i64 %junk, i64 0
  ret i64 %bits
fine:
  ret i64 0
}

define internal double @wobble(double %value, double %unit) {
  %old = load i64, ptr @qd.random
  %product = mul i64 %old, 6364136223846793005
  %new = add i64 %product, 1442695040888963407
  store i64 %new, ptr @qd.random
  %sign = ashr i64 %new, 63
  %direction = or i64 %sign, 1
  %units = load i64, ptr @qd.units
  %steps = mul i64 %direction, %units
  %count = sitofp i64 %steps to double
  %change = fmul double %count, %unit
  %factor = fadd double %change, 1.0
  %moved = fmul double %value, %factor
  %still = icmp eq i64 %units, 0
  %result = select i1 %still, double %value, double %moved
  ret double %result
}

define double @qd.jitter.double(double %value) {
  %result = call double @wobble(double %value, double 0x3CB0000000000000)
  ret double %result
}

define float @qd.jitter.float(float %value) {
  %wide = fpext float %value to double
  %moved = call double @wobble(double %wide, double 0x3E80000000000000)
  %result = fptrunc double %moved to float
  ret float %result
}

; Numbers go round, so that a stale pointer finds a dead object for as long as possible.
define i64 @qd.create(i64 %size, i64 %mode, i64 %unset, i64 %site) {
entry:
  %total = call i64 @add_to(ptr @qd.bytes, i64 %size)
  %either = or i64 %total, %size
  %huge = icmp uge i64 %either, u0x80000000
  call void @stop_if(i1 %huge, i64 5, i64 %site, i64 0, i64 0)
  br label %search
search:
  %tries = phi i64 [ 0, %entry ], [ %more, %search ]
  %more = add i64 %tries, 1
  %full = icmp ugt i64 %more, u0x100000
  call void @stop_if(i1 %full, i64 5, i64 %site, i64 0, i64 0)
  %next = call i64 @add_to(ptr @qd.newest, i64 1)
  %number = and i64 %next, u0xFFFFF
  %state = call i64 @get(i64 %number, i64 2)
  %taken = icmp ne i64 %state, 0
  %wild = icmp eq i64 %number, 0
  %again = or i1 %taken, %wild
  br i1 %again, label %search, label %found
found:
  %room = add i64 %size, 1
  %data = call ptr @calloc(i64 %room, i64 2)
  %refused = icmp eq ptr %data, null
  call void @stop_if(i1 %refused, i64 5, i64 %site, i64 0, i64 0)
  %marks = getelementptr i8, ptr %data, i64 %size
  %count = mul i64 %size, %unset
  call void @llvm.memset.p0.i64(ptr %marks, i8 1, i64 %count, i1 false)
  %address = ptrtoint ptr %data to i64
  call void @set(i64 %number, i64 0, i64 %address)
  call void @set(i64 %number, i64 1, i64 %size)
  call void @set(i64 %number, i64 2, i64 %mode)
  call void @set(i64 %number, i64 4, i64 %site)
  %now = load i64, ptr @qd.times
  call void @set(i64 %number, i64 6, i64 %now)
  ret i64 %number
}

define internal void @destroy(i64 %number) {
  %address = call i64 @get(i64 %number, i64 0)
  %data = inttoptr i64 %address to ptr
  call void @free(ptr %data)
  %size = call i64 @get(i64 %number, i64 1)
  %less = sub i64 0, %size
  call i64 @add_to(ptr @qd.bytes, i64 %less)
  call void @set(i64 %number, i64 2, i64 0)
  ret void
}

define i64 @qd.enter(i64 %site) {
  call void @qd.tick(i64 %site)
  %depth = call i64 @add_to(ptr @qd.depth, i64 1)
  %deep = icmp sgt i64 %depth, 100000
  call void @stop_if(i1 %deep, i64 4, i64 %site, i64 0, i64 0)
  %top = load i64, ptr @qd.top
  ret i64 %top
}

define void @qd.leave(i64 %frame) {
entry:
  call i64 @add_to(ptr @qd.depth, i64 -1)
  br label %test
test:
  %top = load i64, ptr @qd.top
  %done = icmp eq i64 %top, %frame
  br i1 %done, label %end, label %pop
pop:
  %below = call i64 @get(i64 %top, i64 3)
  store i64 %below, ptr @qd.top
  call void @destroy(i64 %top)
  br label %test
end:
  ret void
}

define ptr @qd.alloca(i64 %size, i64 %site) {
  %number = call i64 @qd.create(i64 %size, i64 1, i64 1, i64 %site)
  %below = load i64, ptr @qd.top
  call void @set(i64 %number, i64 3, i64 %below)
  store i64 %number, ptr @qd.top
  %pointer = call ptr @pointer_to(i64 %number)
  ret ptr %pointer
}

define ptr @qd.malloc(i64 %size, i64 %site) {
  %number = call i64 @qd.create(i64 %size, i64 3, i64 1, i64 %site)
  %pointer = call ptr @pointer_to(i64 %number)
  ret ptr %pointer
}

define ptr @qd.calloc(i64 %count, i64 %each, i64 %site) {
  %size = mul i64 %count, %each
  %number = call i64 @qd.create(i64 %size, i64 3, i64 0, i64 %site)
  %pointer = call ptr @pointer_to(i64 %number)
  ret ptr %pointer
}

define ptr @qd.realloc(i64 %old, i64 %size, i64 %site) {
  %new = call ptr @qd.malloc(i64 %size, i64 %site)
  %number = call i64 @number_of(i64 %old)
  %had = call i64 @get(i64 %number, i64 1)
  %grows = icmp ult i64 %had, %size
  %kept = select i1 %grows, i64 %had, i64 %size
  %source = inttoptr i64 %old to ptr
  call void @qd.copy(ptr %new, ptr %source, i64 %kept, i64 %site)
  call void @qd.free(i64 %old, i64 %site)
  ret ptr %new
}

define void @qd.free(i64 %pointer, i64 %site) {
  %null = icmp eq i64 %pointer, 0
  br i1 %null, label %end, label %release
release:
  %number = call i64 @number_of(i64 %pointer)
  %mode = call i64 @get(i64 %number, i64 2)
  %start = call ptr @pointer_to(i64 %number)
  %bits = ptrtoint ptr %start to i64
  %inner = icmp ne i64 %bits, %pointer
  %other = icmp ne i64 %mode, 3
  %bad = or i1 %inner, %other
  call void @stop_if(i1 %bad, i64 6, i64 %site, i64 0, i64 0)
  call void @destroy(i64 %number)
  br label %end
end:
  ret void
}

; The real address of an access, and that of its marks. `%modes` has the bits of which the object needs one.
define internal { ptr, ptr } @find(ptr %pointer, i64 %count, i64 %modes, i64 %site) alwaysinline {
  %bits = ptrtoint ptr %pointer to i64
  %number = call i64 @number_of(i64 %bits)
  %low = and i64 %bits, u0xFFFFFFFFFF
  %offset = sub i64 %low, u0x8000000000
  %size = call i64 @get(i64 %number, i64 1)
  %mode = call i64 @get(i64 %number, i64 2)
  %allowed = and i64 %mode, %modes
  %barred = icmp eq i64 %allowed, 0
  %starts_out = icmp ugt i64 %offset, %size
  %room = sub i64 %size, %offset
  %ends_out = icmp ugt i64 %count, %room
  %out = or i1 %starts_out, %ends_out
  %bad = or i1 %out, %barred
  call void @stop_if(i1 %bad, i64 2, i64 %site, i64 %bits, i64 %count)
  %reads = icmp eq i64 %modes, 3
  %record = select i1 %reads, i64 5, i64 4
  call void @set(i64 %number, i64 %record, i64 %site)
  %address = call i64 @get(i64 %number, i64 0)
  %data = inttoptr i64 %address to ptr
  %real = getelementptr i8, ptr %data, i64 %offset
  %marks = getelementptr i8, ptr %real, i64 %size
  %half = insertvalue { ptr, ptr } poison, ptr %real, 0
  %both = insertvalue { ptr, ptr } %half, ptr %marks, 1
  ret { ptr, ptr } %both
}

; A table, by pointer, of when each was last written, and when a thread read that with no barrier between.
define internal void @watch(ptr %pointer, i1 %writes, i64 %site) alwaysinline {
  %table = load ptr, ptr @qd.writes
  %times = load [4 x i64], ptr @qd.times
  %now = extractvalue [4 x i64] %times, 0
  %launch = extractvalue [4 x i64] %times, 1
  %off = icmp eq ptr %table, null
  %on_host = icmp eq i64 %launch, 0
  %skip = or i1 %off, %on_host
  br i1 %skip, label %end, label %look
look:
  %address = ptrtoint ptr %pointer to i64
  %mixed = mul i64 %address, 6364136223846793005
  %index = lshr i64 %mixed, 44
  %row = getelementptr [3 x i64], ptr %table, i64 %index
  %when_field = getelementptr i64, ptr %row, i64 1
  %seen_field = getelementptr i64, ptr %row, i64 2
  %held = load i64, ptr %row
  %same = icmp eq i64 %held, %address
  %seen = load i64, ptr %seen_field
  br i1 %writes, label %write, label %read
write:
  %by_us = icmp eq i64 %seen, %now
  %lost = and i1 %same, %by_us
  call void @stop_if(i1 %lost, i64 7, i64 %site, i64 0, i64 0)
  store i64 %address, ptr %row
  store i64 %now, ptr %when_field
  store i64 0, ptr %seen_field
  br label %end
read:
  %when = load i64, ptr %when_field
  %block = extractvalue [4 x i64] %times, 2
  %stretch = extractvalue [4 x i64] %times, 3
  %number = call i64 @number_of(i64 %address)
  %born = call i64 @get(i64 %number, i64 6)
  %since = call i64 @llvm.umax.i64(i64 %born, i64 %launch)
  %this_launch = icmp uge i64 %when, %since
  %earlier_block = icmp ult i64 %when, %block
  %no_barrier = icmp uge i64 %when, %stretch
  %unordered = or i1 %earlier_block, %no_barrier
  %other = icmp ne i64 %when, %now
  %foreign = and i1 %same, %other
  %concurrent = and i1 %this_launch, %unordered
  %racy = and i1 %foreign, %concurrent
  %noted = select i1 %racy, i64 %now, i64 %seen
  store i64 %noted, ptr %seen_field
  br label %end
end:
  ret void
}

define ptr @qd.read(ptr %pointer, i64 %count, i64 %site) {
entry:
  %is_fresh = alloca i1
  store i1 false, ptr %is_fresh
  %both = call { ptr, ptr } @find(ptr %pointer, i64 %count, i64 3, i64 %site)
  %real = extractvalue { ptr, ptr } %both, 0
  %marks = extractvalue { ptr, ptr } %both, 1
  br label %test
test:
  %at = phi i64 [ 0, %entry ], [ %next, %look ], [ %next, %spoil ]
  %done = icmp eq i64 %at, %count
  br i1 %done, label %end, label %look
look:
  %next = add i64 %at, 1
  %place = getelementptr i8, ptr %marks, i64 %at
  %mark = load i8, ptr %place
  %written = icmp eq i8 %mark, 0
  br i1 %written, label %test, label %spoil
spoil:
  %junk = call i64 @qd.poison(i1 true, i64 %site)
  %byte = trunc i64 %junk to i8
  %target = getelementptr i8, ptr %real, i64 %at
  store i8 %byte, ptr %target
  store i1 true, ptr %is_fresh
  br label %test
end:
  %fresh = load i1, ptr %is_fresh
  br i1 %fresh, label %leave, label %shared
shared:
  call void @watch(ptr %pointer, i1 false, i64 %site)
  br label %leave
leave:
  ret ptr %real
}

define ptr @qd.write(ptr %pointer, i64 %count, i64 %site) {
  %both = call { ptr, ptr } @find(ptr %pointer, i64 %count, i64 1, i64 %site)
  %real = extractvalue { ptr, ptr } %both, 0
  %marks = extractvalue { ptr, ptr } %both, 1
  call void @llvm.memset.p0.i64(ptr %marks, i8 0, i64 %count, i1 false)
  call void @watch(ptr %pointer, i1 true, i64 %site)
  ret ptr %real
}

define void @qd.fill(ptr %pointer, i64 %word, i64 %count, i64 %site) {
  %none = icmp eq i64 %count, 0
  br i1 %none, label %end, label %fill
fill:
  %real = call ptr @qd.write(ptr %pointer, i64 %count, i64 %site)
  %byte = trunc i64 %word to i8
  call void @llvm.memset.p0.i64(ptr %real, i8 %byte, i64 %count, i1 false)
  br label %end
end:
  ret void
}

define void @qd.copy(ptr %target, ptr %source, i64 %count, i64 %site) {
  %none = icmp eq i64 %count, 0
  br i1 %none, label %end, label %copy
copy:
  %from = call { ptr, ptr } @find(ptr %source, i64 %count, i64 3, i64 %site)
  %to = call { ptr, ptr } @find(ptr %target, i64 %count, i64 1, i64 %site)
  %from_data = extractvalue { ptr, ptr } %from, 0
  %to_data = extractvalue { ptr, ptr } %to, 0
  call void @llvm.memmove.p0.p0.i64(ptr %to_data, ptr %from_data, i64 %count, i1 false)
  %from_marks = extractvalue { ptr, ptr } %from, 1
  %to_marks = extractvalue { ptr, ptr } %to, 1
  call void @llvm.memmove.p0.p0.i64(ptr %to_marks, ptr %from_marks, i64 %count, i1 false)
  br label %end
end:
  ret void
}

define i32 @qd.register(i64 %index) {
  %slot = getelementptr i32, ptr @qd.registers, i64 %index
  %value = load i32, ptr %slot
  ret i32 %value
}

; Runs threads to their ends, one after another. `%places` holds the x, y and z of each.
define void @qd.threads(ptr %thread, ptr %places, i64 %count) {
entry:
  br label %run
run:
  %at = phi i64 [ 0, %entry ], [ %next, %run ]
  %place = getelementptr [3 x i32], ptr %places, i64 %at
  call void @llvm.memmove.p0.p0.i64(ptr @qd.registers, ptr %place, i64 12, i1 false)
  call i64 @add_to(ptr @qd.times, i64 1)
  call void %thread()
  %next = add i64 %at, 1
  %done = icmp eq i64 %next, %count
  br i1 %done, label %end, label %run
end:
  ret void
}
