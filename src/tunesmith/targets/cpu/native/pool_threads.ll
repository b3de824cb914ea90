; How many threads the pool has, and how they start and end.

@size = internal global i64 0 ; as `pool_size` returns it, or 0 until it is set or first needed
@running = internal global i64 1 ; threads, the caller included; guarded by @busy
@threads = internal global [$MAX_THREADS x i64] zeroinitializer ; each worker's pthread_t
@registered = internal global i8 0

define void @tunesmith_set_num_threads(i32 %threads) #0 {
  %wide = sext i32 %threads to i64
  %natural = call i64 @llvm.smax.i64(i64 %wide, i64 0)
  %size = call i64 @llvm.smin.i64(i64 %natural, i64 $MAX_THREADS)
  store atomic i64 %size, ptr @size monotonic, align 8
  ret void
}

@variable = private constant [22 x i8] c"TUNESMITH_NUM_THREADS\00"

; The size that was set, or else that in the environment. Or else the CPU quota, negated to say that
; a job should also have no more threads than its caller has CPUs.
define internal i64 @pool_size() #0 {
entry:
  %set = load atomic i64, ptr @size monotonic, align 8
  %is.set = icmp ne i64 %set, 0
  br i1 %is.set, label %done, label %look
look:
  %text = call ptr @getenv(ptr @variable)
  %absent = icmp eq ptr %text, null
  br i1 %absent, label %ration, label %parse
parse:
  %number = call i64 @strtol(ptr %text, ptr null, i32 10)
  %asked = call i64 @llvm.smin.i64(i64 %number, i64 $MAX_THREADS)
  %usable = icmp sgt i64 %number, 0
  br i1 %usable, label %keep, label %ration
ration:
  %quota = call i64 @cpu_quota()
  %negated = sub i64 0, %quota
  br label %keep
keep:
  %default = phi i64 [ %asked, %parse ], [ %negated, %ration ]
  cmpxchg ptr @size, i64 0, i64 %default monotonic monotonic
  br label %done
done:
  %size = phi i64 [ %set, %entry ], [ %default, %keep ]
  ret i64 %size
}

; Returns how many workers there are for a job: fewer than wanted if the system refuses a thread.
define internal i64 @start_workers(i64 %wanted) #0 {
entry:
  br label %count
count:
  %running = load i64, ptr @running
  %enough = icmp uge i64 %running, %wanted
  br i1 %enough, label %done, label %start
start:
  %error = call i32 @start_worker(i64 %running)
  %started = icmp eq i32 %error, 0
  br i1 %started, label %enrol, label %done
enrol:
  call void @apply_affinity(i64 %running)
  %more = add i64 %running, 1
  store i64 %more, ptr @running
  br label %count
done:
  %workers = call i64 @llvm.smin.i64(i64 %running, i64 %wanted)
  ret i64 %workers
}

define internal i32 @start_worker(i64 %worker) #0 {
  %attributes = alloca [16 x i64]
  %blocked = alloca [16 x i64] ; sigset_t
  %previous = alloca [16 x i64]
  %thread = getelementptr i64, ptr @threads, i64 %worker
  %box = getelementptr %Mailbox, ptr @mailboxes, i64 %worker
  %left.at = getelementptr %Mailbox, ptr %box, i64 0, i32 2
  %worker.at = getelementptr %Mailbox, ptr %box, i64 0, i32 4
  %mutex = getelementptr %Mailbox, ptr %box, i64 0, i32 5
  %condition = getelementptr %Mailbox, ptr %box, i64 0, i32 6
  store i32 $IDLE, ptr %box
  store i64 0, ptr %left.at
  store i64 %worker, ptr %worker.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 $STACK_BYTES)
  ; A thread inherits its mask, so no signal can reach it even as it starts.
  call i32 @sigfillset(ptr %blocked)
  $SPARE_FAULTS
  call i32 @pthread_sigmask(i32 $SIG_SETMASK, ptr %blocked, ptr %previous)
  %error = call i32 @pthread_create(ptr %thread, ptr %attributes, ptr @serve, ptr %box)
  call i32 @pthread_sigmask(i32 $SIG_SETMASK, ptr %previous, ptr null)
  call i32 @pthread_attr_destroy(ptr %attributes)
  ret i32 %error
}

; This comes before the pool is first claimed, so that no child of a fork finds it busy for good.
; Callers that race may each register the handlers, which can run twice.
define internal void @register_handlers() #0 {
entry:
  %registered = load atomic i8, ptr @registered acquire, align 1
  %first = icmp eq i8 %registered, 0
  br i1 %first, label %register, label %done
register:
  call i32 @$AT_FORK(ptr null, ptr null, ptr @forget_workers, ptr $LIBRARY)
  $AT_UNLOAD
  store atomic i8 1, ptr @registered release, align 1
  br label %done
done:
  ret void
}

; Runs in the child of a fork, which has none of its parent's other threads.
define internal void @forget_workers() #0 {
  store i64 1, ptr @running
  store i32 0, ptr @busy
  ret void
}

; Runs before the pool's code is unloaded, and at exit. The pool stays busy, so that any later call
; runs on its own thread. If it is busy already, the process is exiting in the middle of a job.
define internal void @stop_workers(ptr %unused) #0 {
entry:
  %taken = atomicrmw xchg ptr @busy, i32 1 acquire
  %free = icmp eq i32 %taken, 0
  br i1 %free, label %count, label %done
count:
  %running = load i64, ptr @running
  %last = sub i64 %running, 1
  %any = icmp ne i64 %last, 0
  br i1 %any, label %stop, label %done
stop:
  call void @post(%Job { ptr null, ptr null, i64 0, i64 1, i64 0 }, i64 %last)
  %thread.at = getelementptr i64, ptr @threads, i64 %last
  %thread = load i64, ptr %thread.at
  call i32 @pthread_join(i64 %thread, ptr null)
  store i64 %last, ptr @running
  br label %count
done:
  ret void
}

$DECLARE_LIBRARY

declare i32 @__cxa_atexit(ptr, ptr, ptr)
declare ptr @getenv(ptr)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sigdelset(ptr, i32)
declare i32 @sigfillset(ptr)
declare i64 @strtol(ptr, ptr, i32)
declare i32 @$AT_FORK(ptr, ptr, ptr, ptr)
