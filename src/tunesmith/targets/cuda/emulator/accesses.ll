; The checks that stand before each load and store. Each returns the host's address to use.

define ptr @emulator_access(ptr %pointer, i64 %size, i64 %align, i32 %kind, i64 %site) #0 {
entry:
  %made = load i64, ptr @accesses
  %made.next = add i64 %made, 1
  store i64 %made.next, ptr @accesses
  %address = ptrtoint ptr %pointer to i64
  %centred = add i64 %address, $HALF_REGION
  %number = lshr i64 %centred, $REGION_BITS
  %first = shl i64 %number, $REGION_BITS
  %offset = sub i64 %address, %first
  %count = load i64, ptr @region_count
  %known = icmp ult i64 %number, %count
  br i1 %known, label %bounds, label %fault
bounds:
  %regions = load ptr, ptr @regions
  %region.at = getelementptr %Region, ptr %regions, i64 %number
  %region = load %Region, ptr %region.at
  %bytes = extractvalue %Region %region, 1
  %end = add i64 %offset, %size
  %after.start = icmp sge i64 %offset, 0
  %before.end = icmp sle i64 %end, %bytes
  %inside = and i1 %after.start, %before.end
  br i1 %inside, label %alignment, label %fault
alignment:
  %memory = extractvalue %Region %region, 0
  %host = getelementptr i8, ptr %memory, i64 %offset
  %host.address = ptrtoint ptr %host to i64
  %low.bits = sub i64 %align, 1
  %excess = and i64 %host.address, %low.bits
  %aligned = icmp eq i64 %excess, 0
  br i1 %aligned, label %counting, label %fault
counting:
  %drain = load ptr, ptr @drain
  %quiet = icmp eq ptr %drain, null
  br i1 %quiet, label %rights, label %note
note:
  call void @note(ptr %drain, i64 %site, ptr %pointer)
  br label %rights
rights:
  %cells = extractvalue %Region %region, 2
  %read.only = icmp eq ptr %cells, null
  %reads = icmp eq i32 %kind, $LOAD
  br i1 %read.only, label %constant, label %variable
constant:
  br i1 %reads, label %pass, label %fault
variable:
  %volatile = icmp eq i32 %kind, $VOLATILE
  br i1 %volatile, label %pass, label %races
races:
  %plain = icmp ule i32 %kind, $STORE
  %shift = extractvalue %Region %region, 3
  %from = lshr i64 %offset, %shift
  %to = lshr i64 %end, %shift
  %stamp = call i64 @stamp()
  br label %cell
cell:
  %n = phi i64 [%from, %races], [%n.next, %next]
  %cell.at = getelementptr %Cell, ptr %cells, i64 %n
  %writer = load i64, ptr %cell.at
  %unmarked = icmp ult i64 %writer, $UPDATE_BIT
  %usual = and i1 %plain, %unmarked
  br i1 %usual, label %quick, label %slow
quick:
  %found = call i64 @visit(ptr %cell.at, i64 %writer, i64 %stamp, i1 %reads)
  br label %judge
slow:
  %found.slowly = call i64 @visit_marked(ptr %cell.at, i64 %stamp, i32 %kind)
  br label %judge
judge:
  %rival = phi i64 [%found, %quick], [%found.slowly, %slow]
  %alone = icmp eq i64 %rival, 0
  br i1 %alone, label %next, label %fault
next:
  %n.next = add i64 %n, 1
  %more = icmp ult i64 %n.next, %to
  br i1 %more, label %cell, label %pass
pass:
  ret ptr %host
fault:
  %cause = phi i32 [$OUTSIDE, %entry], [$OUTSIDE, %bounds], [$MISALIGNED, %alignment],
                   [$READ_ONLY, %constant], [$RACE, %judge]
  %other = phi i64 [0, %entry], [0, %bounds], [0, %alignment], [0, %constant], [%rival, %judge]
  call void @fail(i32 %cause, i64 %site, i64 %address, i64 %other)
  ret ptr @nowhere
}

; For a thread's own array, which lies from `first` to `end` and starts at a multiple of `aligned`.
define ptr @emulator_local(
    ptr %pointer, i64 %size, i64 %align, i64 %site, ptr %first, ptr %end, i64 %aligned) #0 {
entry:
  %address = ptrtoint ptr %pointer to i64
  %first.address = ptrtoint ptr %first to i64
  %offset = sub i64 %address, %first.address
  %last = getelementptr i8, ptr %pointer, i64 %size
  %after.start = icmp uge ptr %pointer, %first
  %before.end = icmp ule ptr %last, %end
  %inside = and i1 %after.start, %before.end
  %unknown = or i64 %offset, %aligned
  %low.bits = sub i64 %align, 1
  %excess = and i64 %unknown, %low.bits
  %even = icmp eq i64 %excess, 0
  %sound = and i1 %inside, %even
  br i1 %sound, label %pass, label %fault
pass:
  ret ptr %pointer
fault:
  %cause = select i1 %inside, i32 $MISALIGNED, i32 $OUTSIDE
  call void @fail(i32 %cause, i64 %site, i64 %offset, i64 0)
  ret ptr @nowhere
}

define internal i64 @stamp() alwaysinline #0 {
  %clock = load i64, ptr @clock
  %thread = load i64, ptr @thread
  %stamp = or i64 %clock, %thread
  ret i64 %stamp
}

; Notes an access in a cell. Returns the stamp of one that it races with, negated for a read, or 0.
define internal i64 @visit(ptr %cell, i64 %writer, i64 %stamp, i1 %reads) alwaysinline #0 {
entry:
  %one.at = getelementptr %Cell, ptr %cell, i64 0, i32 1
  %two.at = getelementptr %Cell, ptr %cell, i64 0, i32 2
  %one = load i64, ptr %one.at
  %with.writer = call i1 @unordered(i64 %writer, i64 %stamp)
  %with.one = call i1 @unordered(i64 %one, i64 %stamp)
  %rival = select i1 %with.writer, i64 %writer, i64 0
  br i1 %reads, label %read, label %write
read:
  ; Whichever thread writes later, one of two unordered readers is another's.
  %free.at = select i1 %with.one, ptr %two.at, ptr %one.at
  store i64 %stamp, ptr %free.at
  ret i64 %rival
write:
  store i64 %stamp, ptr %cell
  %two = load i64, ptr %two.at
  %with.two = call i1 @unordered(i64 %two, i64 %stamp)
  %with.reader = or i1 %with.one, %with.two
  %reader = select i1 %with.one, i64 %one, i64 %two
  %negated = sub i64 0, %reader
  %either = select i1 %with.reader, i64 %negated, i64 %rival
  ret i64 %either
}

; The same where the access or the last write is an asynchronous copy or an atomic update.
;
; Updates do not race with each other, so one stands for those before it too. If one of those was
; of another thread, the stamp gets a bit; and if of another block, that one's stamp stays instead.
define internal i64 @visit_marked(ptr %cell, i64 %stamp, i32 %kind) #0 {
entry:
  %last = load i64, ptr %cell
  %copied = icmp uge i64 %last, $IN_FLIGHT_BIT
  br i1 %copied, label %copy, label %other
copy:
  %landed = call i64 @landed(i64 %last)
  br label %check
other:
  %bare = and i64 %last, $STAMP_BITS
  %updated = icmp ne i64 %bare, %last
  %crowd = and i64 %last, $CROWD_BIT
  %crowded = icmp ne i64 %crowd, 0
  %as.mine = icmp eq i64 %bare, %stamp
  %hides = and i1 %crowded, %as.mine
  %someone = or i64 %bare, $CROWD_BIT
  %named = select i1 %hides, i64 %someone, i64 %bare
  br label %check
check:
  %writer = phi i64 [%landed, %copy], [%named, %other]
  %was.update = phi i1 [false, %copy], [%updated, %other]
  %updates = icmp eq i32 %kind, $UPDATE
  %joins = and i1 %updates, %was.update
  %opponent = select i1 %joins, i64 0, i64 %writer
  %reads = icmp eq i32 %kind, $LOAD
  %rival = call i64 @visit(ptr %cell, i64 %opponent, i64 %stamp, i1 %reads)
  switch i32 %kind, label %end [i32 $COPY, label %start i32 $UPDATE, label %update]
start:
  %flying = call i64 @in_flight()
  store i64 %flying, ptr %cell
  br label %end
update:
  %with.others = call i1 @unordered(i64 %writer, i64 %stamp)
  %difference = xor i64 %writer, %stamp
  %far = icmp uge i64 %difference, $FIRST_BLOCK
  %stranger = and i1 %with.others, %far
  %own = select i1 %with.others, i64 $CROWD_BIT, i64 0
  %mine = or i64 %stamp, %own
  %kept = select i1 %stranger, i64 %writer, i64 %mine
  %marked = or i64 %kept, $UPDATE_BIT
  store i64 %marked, ptr %cell
  br label %end
end:
  ret i64 %rival
}

define internal i1 @unordered(i64 %earlier, i64 %stamp) alwaysinline #0 {
  %difference = xor i64 %earlier, %stamp
  %less = sub i64 %difference, 1
  %neighbour = icmp ult i64 %less, $LAST_THREAD
  %stranger = icmp uge i64 %difference, $FIRST_BLOCK
  %happened = icmp ne i64 %earlier, 0
  %other.block = and i1 %stranger, %happened
  %either = or i1 %neighbour, %other.block
  ret i1 %either
}

define internal void @note(ptr %drain, i64 %site, ptr %pointer) #0 {
entry:
  %round = load i64, ptr @round
  %thread = load i64, ptr @thread
  %entry.0 = insertvalue %Entry poison, i64 %round, 0
  %entry.1 = insertvalue %Entry %entry.0, i64 %thread, 1
  %entry.2 = insertvalue %Entry %entry.1, i64 %site, 2
  %entry.3 = insertvalue %Entry %entry.2, ptr %pointer, 3
  %logged = load i64, ptr @logged
  %at = getelementptr %Entry, ptr @log, i64 %logged
  store %Entry %entry.3, ptr %at
  %logged.next = add i64 %logged, 1
  store i64 %logged.next, ptr @logged
  %full = icmp eq i64 %logged.next, $LOG_ENTRIES
  br i1 %full, label %empty, label %end
empty:
  call void %drain()
  store i64 0, ptr @logged
  br label %end
end:
  ret void
}

; Reports the first fault. The block stops at the end of the round.
define internal void @fail(i32 %cause, i64 %site, i64 %address, i64 %other) #0 {
entry:
  %failed = load i64, ptr @failed
  %first = icmp eq i64 %failed, 0
  br i1 %first, label %tell, label %end
tell:
  store i64 1, ptr @failed
  %stamp = call i64 @stamp()
  %report = load ptr, ptr @report
  call void %report(i32 %cause, i64 %site, i64 %address, i64 %stamp, i64 %other)
  br label %end
end:
  ret void
}
