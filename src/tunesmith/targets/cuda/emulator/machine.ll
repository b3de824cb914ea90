; One block of an emulated GPU. machine.py sets the variables and fills in the dollar names.
;
; Each thread is a coroutine, which runs until it waits at a barrier or a shuffle. Its pointers are
; not the host's: their top bits name a region, so a stray one still tells where it came from.
;
; An access is stamped with its block, the barriers that the block has passed, and its thread. Two
; accesses race if one writes, they have different threads, and no barrier of one block parts them.

%Region = type { ptr, i64, ptr, i64 } ; memory, bytes, cells (null if read-only), log2 of a cell's bytes
%Cell = type { i64, i64, i64 }        ; the stamps of the last write and of two reads, or 0
%Entry = type { i64, i64, i64, ptr }  ; of the log: round, thread, site, address

@start = global ptr null
@resume = global ptr null
@report = global ptr null
@drain = global ptr null ; takes the full log; null if there is no log
@frames = global ptr null
@frame_bytes = global i64 0
@regions = global ptr null
@region_count = global i64 0
@thread_count = global i64 0
@order = global [$THREADS x i32] zeroinitializer
@thread_indices = global [$THREADS x [3 x i32]] zeroinitializer

@failed = global i64 0
@accesses = global i64 0
@logged = global i64 0
@log = global [$LOG_ENTRIES x %Entry] zeroinitializer
; Where each thread waits: a barrier is positive, a shuffle negative, and the end is 0.
@sites = global [$THREADS x i32] zeroinitializer

@masks = internal global [$THREADS x i32] zeroinitializer
@offers = internal global [$THREADS x i32] zeroinitializer
@sources = internal global [$THREADS x i32] zeroinitializer
@results = internal global [$THREADS x i32] zeroinitializer
@ready = internal global [$THREADS x i8] zeroinitializer
@block_indices = internal global [3 x i32] zeroinitializer
@thread = internal global i64 0
@clock = internal global i64 0 ; a stamp without its thread
@round = internal global i64 0
@nowhere = internal global [4096 x i8] zeroinitializer, align 4096 ; takes bad accesses

; Runs a block. Returns whether all its threads have ended.
define i32 @run_block(i64 %clock, i32 %x, i32 %y, i32 %z) #0 {
entry:
  store i64 %clock, ptr @clock
  store i32 %x, ptr @block_indices
  store i32 %y, ptr getelementptr (i32, ptr @block_indices, i64 1)
  store i32 %z, ptr getelementptr (i32, ptr @block_indices, i64 2)
  %count = load i64, ptr @thread_count
  %start = load ptr, ptr @start
  br label %begin
begin:
  %t = phi i64 [0, %entry], [%t.next, %begin]
  %frame = call ptr @frame_of(i64 %t)
  %bytes = load i64, ptr @frame_bytes
  call void @llvm.memset.p0.i64(ptr %frame, i8 $POISON, i64 %bytes, i1 false)
  call i64 %start(ptr %frame)
  %t.next = add i64 %t, 1
  %begun = icmp eq i64 %t.next, %count
  br i1 %begun, label %release, label %begin
release:
  call void @llvm.memset.p0.i64(ptr @ready, i8 1, i64 %count, i1 false)
  br label %step
step:
  call void @run_ready(i64 %count)
  %failed = load i64, ptr @failed
  %sound = icmp eq i64 %failed, 0
  br i1 %sound, label %shuffle, label %stuck
shuffle:
  %shuffled = call i1 @exchange(i64 %count)
  br i1 %shuffled, label %step, label %compare
compare:
  %u = phi i64 [0, %shuffle], [%u.next, %alike]
  %first = load i32, ptr @sites
  %site.at = getelementptr i32, ptr @sites, i64 %u
  %site = load i32, ptr %site.at
  %same = icmp eq i32 %site, %first
  %no.shuffle = icmp sge i32 %site, 0
  %together = and i1 %same, %no.shuffle
  br i1 %together, label %alike, label %stuck
alike:
  %u.next = add i64 %u, 1
  %all = icmp eq i64 %u.next, %count
  br i1 %all, label %met, label %compare
met:
  %ended = icmp eq i32 %first, 0
  br i1 %ended, label %end, label %barrier
barrier:
  %before = load i64, ptr @clock
  %after = add i64 %before, $THREADS
  store i64 %after, ptr @clock
  br label %release
end:
  ret i32 1
stuck:
  ret i32 0
}

define internal ptr @frame_of(i64 %t) #0 {
  %frames = load ptr, ptr @frames
  %bytes = load i64, ptr @frame_bytes
  %offset = mul i64 %t, %bytes
  %frame = getelementptr i8, ptr %frames, i64 %offset
  ret ptr %frame
}

; One round: each thread that is ready runs until it waits again.
define internal void @run_ready(i64 %count) #0 {
entry:
  %round = load i64, ptr @round
  %round.next = add i64 %round, 1
  store i64 %round.next, ptr @round
  %resume = load ptr, ptr @resume
  br label %pick
pick:
  %turn = phi i64 [0, %entry], [%turn.next, %next]
  %t.at = getelementptr i32, ptr @order, i64 %turn
  %t.narrow = load i32, ptr %t.at
  %t = zext i32 %t.narrow to i64
  %ready.at = getelementptr i8, ptr @ready, i64 %t
  %ready = load i8, ptr %ready.at
  %waits = icmp eq i8 %ready, 0
  br i1 %waits, label %next, label %run
run:
  store i8 0, ptr %ready.at
  store i64 %t, ptr @thread
  call void @set_own(ptr @sites, i32 0)
  %frame = call ptr @frame_of(i64 %t)
  call void %resume(ptr %frame)
  br label %next
next:
  %turn.next = add i64 %turn, 1
  %done = icmp eq i64 %turn.next, %count
  br i1 %done, label %end, label %pick
end:
  ret void
}

; Completes each shuffle that all the lanes of its mask have reached. Returns whether there was one.
define internal i1 @exchange(i64 %count) #0 {
entry:
  br label %pick
pick:
  %t = phi i64 [0, %entry], [%t.next, %next]
  %any = phi i1 [false, %entry], [%any.next, %next]
  store i64 %t, ptr @thread
  %site = call i32 @own(ptr @sites)
  %shuffles = icmp slt i32 %site, 0
  br i1 %shuffles, label %muster, label %next
muster:
  %warp = and i64 %t, -32
  %mask = call i32 @own(ptr @masks)
  %here = call i32 @lanes_with(ptr @sites, i64 %warp, i32 %site)
  %agreed = call i32 @lanes_with(ptr @masks, i64 %warp, i32 %mask)
  %present = and i32 %here, %agreed
  %complete = icmp eq i32 %present, %mask
  br i1 %complete, label %take, label %next
take:
  %source = call i32 @own(ptr @sources)
  %bits = lshr i32 %mask, %source
  %named = trunc i32 %bits to i1
  %offers = getelementptr i32, ptr @offers, i64 %warp
  %offer.at = getelementptr i32, ptr %offers, i32 %source
  %offer = load i32, ptr %offer.at
  %result = select i1 %named, i32 %offer, i32 $POISON
  call void @set_own(ptr @results, i32 %result)
  %ready.at = getelementptr i8, ptr @ready, i64 %t
  store i8 1, ptr %ready.at
  br label %next
next:
  %any.next = phi i1 [%any, %pick], [%any, %muster], [true, %take]
  %t.next = add i64 %t, 1
  %done = icmp eq i64 %t.next, %count
  br i1 %done, label %end, label %pick
end:
  ret i1 %any.next
}

define internal i32 @lanes_with(ptr %table, i64 %warp, i32 %value) #0 {
  %at = getelementptr i32, ptr %table, i64 %warp
  %row = load <32 x i32>, ptr %at, align 4
  %one = insertelement <32 x i32> poison, i32 %value, i32 0
  %all = shufflevector <32 x i32> %one, <32 x i32> poison, <32 x i32> zeroinitializer
  %equal = icmp eq <32 x i32> %row, %all
  %bits = bitcast <32 x i1> %equal to i32
  ret i32 %bits
}

define internal i32 @own(ptr %table) #0 {
  %t = load i64, ptr @thread
  %at = getelementptr i32, ptr %table, i64 %t
  %value = load i32, ptr %at
  ret i32 %value
}

define internal void @set_own(ptr %table, i32 %value) #0 {
  %t = load i64, ptr @thread
  %at = getelementptr i32, ptr %table, i64 %t
  store i32 %value, ptr %at
  ret void
}

; What kernels call in place of NVVM's intrinsics.

define i32 @emulator_tid(i32 %axis) #0 {
  %t = load i64, ptr @thread
  %at = getelementptr [3 x i32], ptr @thread_indices, i64 %t, i32 %axis
  %index = load i32, ptr %at
  ret i32 %index
}

define i32 @emulator_ctaid(i32 %axis) #0 {
  %at = getelementptr i32, ptr @block_indices, i32 %axis
  %index = load i32, ptr %at
  ret i32 %index
}

define void @emulator_barrier(i32 %site) #0 {
  call void @set_own(ptr @sites, i32 %site)
  ret void
}

; The source is `lane`, which a butterfly flips by the thread's own.
define void @emulator_offer(i32 %site, i1 %butterfly, i32 %mask, i32 %value, i32 %lane) #0 {
  %t = load i32, ptr @thread
  %flip = select i1 %butterfly, i32 %t, i32 0
  %flipped = xor i32 %lane, %flip
  %source = and i32 %flipped, 31
  call void @set_own(ptr @sites, i32 %site)
  call void @set_own(ptr @masks, i32 %mask)
  call void @set_own(ptr @offers, i32 %value)
  call void @set_own(ptr @sources, i32 %source)
  ret void
}

define i32 @emulator_take() #0 {
  %result = call i32 @own(ptr @results)
  ret i32 %result
}
