; How the thread pool runs a job. pool.py describes its interface and fills in the dollar names.
;
; A job's range is cut into one share for each worker, so that a thread meets the same data on every
; call. Each takes chunks from its own share and then from the others'. The caller is worker 0, and
; it withdraws the job from any worker that has not begun, so it never waits for one to wake.

; What a worker needs for a job lies in one cache line.
%Mailbox = type {
  i32,       ; 0 state
  i32,       ; 1 the status of the worker's tasks
  i64,       ; 2 iterations of this share that nobody has taken; not positive between jobs
  %Job,      ; 3
  i64,       ; 4 the worker's number
  [64 x i8], ;   up to 128 bytes, since CPUs fetch lines in pairs
  [64 x i8], ; 5 pthread_mutex_t
  [64 x i8]  ; 6 pthread_cond_t
}
%Job = type { ptr, ptr, i64, i64, i64 } ; task, context, count, workers, floating-point mode

@tunesmith_pool = global { ptr } { ptr @parallel_for }
@busy = internal global i32 0, align 128
@mailboxes = internal global [$MAX_THREADS x %Mailbox] zeroinitializer, align 128

define internal i32 @parallel_for(ptr %pool, ptr %task, ptr %context, i64 %count, i64 %most) #0 {
entry:
  %empty = icmp slt i64 %count, 1
  br i1 %empty, label %nothing, label %choose
nothing:
  ret i32 0
choose:
  %size = call i64 @pool_size()
  %limit = call i64 @llvm.abs.i64(i64 %size, i1 false)
  %allowed = call i64 @llvm.smin.i64(i64 %most, i64 %limit)
  %wanted = call i64 @llvm.smin.i64(i64 %allowed, i64 %count)
  %several = icmp sgt i64 %wanted, 1
  br i1 %several, label %claim, label %serial
claim:
  call void @register_handlers()
  %taken = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %taken, 0
  br i1 %free, label %staff, label %serial
staff:
  %cpus = call i64 @follow_affinity()
  %fitting = call i64 @llvm.smin.i64(i64 %wanted, i64 %cpus)
  %is.default = icmp slt i64 %size, 0
  %needed = select i1 %is.default, i64 %fitting, i64 %wanted
  %workers = call i64 @start_workers(i64 %needed)
  %helped = icmp sgt i64 %workers, 1
  br i1 %helped, label %begin, label %release
release:
  store atomic i32 0, ptr @busy release, align 4
  br label %serial
serial:
  %serial.status = call i32 %task(ptr %context, i64 0, i64 %count, i64 0)
  ret i32 %serial.status
begin:
  %mode = call i64 @float_mode()
  %job.0 = insertvalue %Job poison, ptr %task, 0
  %job.1 = insertvalue %Job %job.0, ptr %context, 1
  %job.2 = insertvalue %Job %job.1, i64 %count, 2
  %job.3 = insertvalue %Job %job.2, i64 %workers, 3
  %job = insertvalue %Job %job.3, i64 %mode, 4
  br label %post
post:
  %p = phi i64 [ 0, %begin ], [ %p.next, %post ]
  call void @post(%Job %job, i64 %p)
  %p.next = add i64 %p, 1
  %p.more = icmp ult i64 %p.next, %workers
  br i1 %p.more, label %post, label %work
work:
  %own.status = call i32 @work(%Job %job, i64 0)
  br label %gather
gather:
  %g = phi i64 [ 1, %work ], [ %g.next, %collect ]
  %status = phi i32 [ %own.status, %work ], [ %status.next, %collect ]
  %g.more = icmp ult i64 %g, %workers
  br i1 %g.more, label %collect, label %finish
collect:
  %their.status = call i32 @collect(i64 %g)
  %status.next = or i32 %status, %their.status
  %g.next = add i64 %g, 1
  br label %gather
finish:
  store atomic i32 0, ptr @busy release, align 4
  ret i32 %status
}

; Where a share begins, which is also where the one before it ends.
define internal i64 @boundary(%Job %job, i64 %share) #0 {
  %count = extractvalue %Job %job, 2
  %workers = extractvalue %Job %job, 3
  %scaled = mul i64 %count, %share
  %boundary = udiv i64 %scaled, %workers
  ret i64 %boundary
}

; Fills a share, and offers the job to its worker unless that is the caller.
define internal void @post(%Job %job, i64 %worker) #0 {
entry:
  %next = add i64 %worker, 1
  %begin = call i64 @boundary(%Job %job, i64 %worker)
  %end = call i64 @boundary(%Job %job, i64 %next)
  %length = sub i64 %end, %begin
  %box = getelementptr %Mailbox, ptr @mailboxes, i64 %worker
  %status.at = getelementptr %Mailbox, ptr %box, i64 0, i32 1
  %left.at = getelementptr %Mailbox, ptr %box, i64 0, i32 2
  %job.at = getelementptr %Mailbox, ptr %box, i64 0, i32 3
  store i32 0, ptr %status.at
  store %Job %job, ptr %job.at
  store atomic i64 %length, ptr %left.at monotonic, align 8
  %is.caller = icmp eq i64 %worker, 0
  br i1 %is.caller, label %done, label %offer
offer:
  %state = atomicrmw xchg ptr %box, i32 $POSTED release
  %asleep = icmp eq i32 %state, $ASLEEP
  br i1 %asleep, label %wake, label %done
wake:
  ; The sleeper holds the mutex until it waits, so after this a signal cannot come too early.
  %mutex = getelementptr %Mailbox, ptr %box, i64 0, i32 5
  %condition = getelementptr %Mailbox, ptr %box, i64 0, i32 6
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %done
done:
  ret void
}

; Runs chunks until every share is empty, starting with the worker's own.
define internal i32 @work(%Job %job, i64 %worker) #0 {
entry:
  %task = extractvalue %Job %job, 0
  %context = extractvalue %Job %job, 1
  %count = extractvalue %Job %job, 2
  %workers = extractvalue %Job %job, 3
  %chunks = mul i64 %workers, $CHUNKS_PER_SHARE
  %last = sub i64 %count, 1
  %chunk.less = udiv i64 %last, %chunks
  %chunk = add i64 %chunk.less, 1
  br label %visit
visit:
  %share = phi i64 [ %worker, %entry ], [ %share.next, %leave ]
  %status.before = phi i32 [ 0, %entry ], [ %status, %leave ]
  %left.at = getelementptr %Mailbox, ptr @mailboxes, i64 %share, i32 2
  %following = add i64 %share, 1
  %share.end = call i64 @boundary(%Job %job, i64 %following)
  br label %look
look:
  ; Reading first leaves the line of an empty share with its owner.
  %status = phi i32 [ %status.before, %visit ], [ %status.next, %run ]
  %seen = load atomic i64, ptr %left.at monotonic, align 8
  %promising = icmp sgt i64 %seen, 0
  br i1 %promising, label %take, label %leave
take:
  %left = atomicrmw sub ptr %left.at, i64 %chunk monotonic
  %got = icmp sgt i64 %left, 0
  br i1 %got, label %run, label %leave
run:
  %begin = sub i64 %share.end, %left
  %length = call i64 @llvm.smin.i64(i64 %left, i64 %chunk)
  %end = add i64 %begin, %length
  %task.status = call i32 %task(ptr %context, i64 %begin, i64 %end, i64 %worker)
  %status.next = or i32 %status, %task.status
  br label %look
leave:
  %wraps = icmp eq i64 %following, %workers
  %share.next = select i1 %wraps, i64 0, i64 %following
  %round = icmp eq i64 %share.next, %worker
  br i1 %round, label %done, label %visit
done:
  ret i32 %status
}

; Withdraws the job from a worker, or else waits for its last chunk. Returns the worker's status.
define internal i32 @collect(i64 %worker) #0 {
entry:
  %box = getelementptr %Mailbox, ptr @mailboxes, i64 %worker
  br label %look
look:
  %spins = phi i32 [ 1, %entry ], [ %spins, %withdraw ], [ %spins.next, %wait ]
  %state = load atomic i32, ptr %box acquire, align 4
  switch i32 %state, label %done [ i32 $POSTED, label %withdraw
                                   i32 $WORKING, label %wait ]
withdraw:
  cmpxchg ptr %box, i32 $POSTED, i32 $IDLE monotonic monotonic
  br label %look
wait:
  call i1 @relax(i32 %spins, i32 $CALLER_SPINS)
  %spins.next = add i32 %spins, 1
  br label %look
done:
  %status.at = getelementptr %Mailbox, ptr %box, i64 0, i32 1
  %status = load i32, ptr %status.at
  ret i32 %status
}

; One step of a spin. Once a period, a power of two, it yields the core and returns true: the
; scheduler may have put the thread that we are waiting for on this very core.
define internal i1 @relax(i32 %spins, i32 %period) #0 {
entry:
  $PAUSE
  %mask = sub i32 %period, 1
  %phase = and i32 %spins, %mask
  %due = icmp eq i32 %phase, 0
  br i1 %due, label %yield, label %done
yield:
  call i32 @sched_yield()
  br label %done
done:
  ret i1 %due
}

; A worker thread's life, which a job with no task ends.
define internal ptr @serve(ptr %box) #0 {
entry:
  %status.at = getelementptr %Mailbox, ptr %box, i64 0, i32 1
  %job.at = getelementptr %Mailbox, ptr %box, i64 0, i32 3
  %worker.at = getelementptr %Mailbox, ptr %box, i64 0, i32 4
  %worker = load i64, ptr %worker.at
  br label %wait
wait:
  call void @await_offer(ptr %box)
  %exchange = cmpxchg ptr %box, i32 $POSTED, i32 $WORKING acquire monotonic
  %accepted = extractvalue { i32, i1 } %exchange, 1
  br i1 %accepted, label %read, label %wait
read:
  %job = load %Job, ptr %job.at
  %task = extractvalue %Job %job, 0
  %dismissed = icmp eq ptr %task, null
  br i1 %dismissed, label %end, label %compare
end:
  ret ptr null
compare:
  %mode = extractvalue %Job %job, 4
  %own.mode = call i64 @float_mode()
  %agreed = icmp eq i64 %mode, %own.mode
  br i1 %agreed, label %work, label %adopt
adopt:
  call void @set_float_mode(i64 %mode)
  br label %work
work:
  %status = call i32 @work(%Job %job, i64 %worker)
  store i32 %status, ptr %status.at
  store atomic i32 $IDLE, ptr %box release, align 4
  br label %wait
}

; Spins for a while and then sleeps, until a job has been offered.
define internal void @await_offer(ptr %box) #0 {
entry:
  %start = call i64 @nanoseconds()
  br label %look
look:
  %spins = phi i32 [ 1, %entry ], [ %spins.next, %spin ], [ %spins.next, %time ]
  %state = load atomic i32, ptr %box monotonic, align 4
  %offered = icmp eq i32 %state, $POSTED
  br i1 %offered, label %done, label %spin
spin:
  %yielded = call i1 @relax(i32 %spins, i32 $WORKER_SPINS)
  %spins.next = add i32 %spins, 1
  br i1 %yielded, label %time, label %look
time:
  %now = call i64 @nanoseconds()
  %elapsed = sub i64 %now, %start
  %patient = icmp ult i64 %elapsed, $SPIN_NANOSECONDS ; unsigned, in case the clock was set back
  br i1 %patient, label %look, label %retire
retire:
  %mutex = getelementptr %Mailbox, ptr %box, i64 0, i32 5
  %condition = getelementptr %Mailbox, ptr %box, i64 0, i32 6
  call i32 @pthread_mutex_lock(ptr %mutex)
  cmpxchg ptr %box, i32 $IDLE, i32 $ASLEEP release monotonic
  br label %check
check:
  %latest = load atomic i32, ptr %box monotonic, align 4
  %asleep = icmp eq i32 %latest, $ASLEEP
  br i1 %asleep, label %sleep, label %rise
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %check
rise:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %done
done:
  ret void
}

; The real-time clock, which is the only one with the same number on Linux and macOS.
define internal i64 @nanoseconds() #0 {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 0, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

$PLATFORM

declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @sched_yield()
