; Asynchronous copies. The bytes move at once, but their cells are stamped as in flight, with the
; copy's thread and group. They count as written when that thread has waited for that group.

@committed = internal global [$THREADS x i64] zeroinitializer ; each thread's groups so far
@awaited = internal global [$THREADS x i64] zeroinitializer
@landings = internal global [$THREADS x [64 x i64]] zeroinitializer ; the stamps of the last waits

; Takes `given` bytes, and fills the rest with zeros. The read has the site after the write's.
define void @emulator_copy(ptr %to, ptr %from, i64 %size, i32 %given, i64 %site) #0 {
entry:
  %target = call ptr @emulator_access(ptr %to, i64 %size, i64 %size, i32 $COPY, i64 %site)
  call void @llvm.memset.p0.i64(ptr %target, i8 0, i64 %size, i1 false)
  %none = icmp eq i32 %given, 0
  br i1 %none, label %end, label %read
read:
  %bytes = zext i32 %given to i64
  %next = add i64 %site, 1
  %source = call ptr @emulator_access(ptr %from, i64 %bytes, i64 %size, i32 $LOAD, i64 %next)
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  br label %end
end:
  ret void
}

define void @emulator_commit() #0 {
  %t = load i64, ptr @thread
  %at = getelementptr i64, ptr @committed, i64 %t
  %groups = load i64, ptr %at
  %more = add i64 %groups, 1
  store i64 %more, ptr %at
  ret void
}

; Waits for all but the thread's `left` latest groups.
define void @emulator_await(i64 %left) #0 {
entry:
  %t = load i64, ptr @thread
  %stamp = call i64 @stamp()
  %committed.at = getelementptr i64, ptr @committed, i64 %t
  %awaited.at = getelementptr i64, ptr @awaited, i64 %t
  %committed = load i64, ptr %committed.at
  %first = load i64, ptr %awaited.at
  %last = sub i64 %committed, %left
  br label %test
test:
  %group = phi i64 [%first, %entry], [%group.next, %land]
  %more = icmp slt i64 %group, %last
  br i1 %more, label %land, label %end
land:
  %landing = call ptr @landing_of(i64 %t, i64 %group)
  store i64 %stamp, ptr %landing
  %group.next = add i64 %group, 1
  br label %test
end:
  store i64 %group, ptr %awaited.at
  ret void
}

define internal ptr @landing_of(i64 %t, i64 %group) alwaysinline #0 {
  %slot = and i64 %group, 63
  %at = getelementptr [64 x i64], ptr @landings, i64 %t, i64 %slot
  ret ptr %at
}

define internal i64 @in_flight() alwaysinline #0 {
  %t = load i64, ptr @thread
  %at = getelementptr i64, ptr @committed, i64 %t
  %group = load i64, ptr %at
  %above = mul i64 %group, $THREADS
  %both = or i64 %above, %t
  %stamp = or i64 %both, $IN_FLIGHT_BIT
  ret i64 %stamp
}

; What a copy's stamp has become: itself, that of the wait for it, or 0 if that was long ago.
define internal i64 @landed(i64 %copy) alwaysinline #0 {
  %t = and i64 %copy, $LAST_THREAD
  %both = xor i64 %copy, $IN_FLIGHT_BIT
  %group = udiv i64 %both, $THREADS
  %awaited.at = getelementptr i64, ptr @awaited, i64 %t
  %awaited = load i64, ptr %awaited.at
  %age = sub i64 %awaited, %group
  %at = call ptr @landing_of(i64 %t, i64 %group)
  %landing = load i64, ptr %at
  %old = icmp sgt i64 %age, 64
  %known = select i1 %old, i64 0, i64 %landing
  %done = icmp sgt i64 %age, 0
  %stamp = select i1 %done, i64 %known, i64 %copy
  ret i64 %stamp
}
