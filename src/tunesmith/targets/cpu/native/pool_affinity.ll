; Keeps the pool's threads on the CPUs that their caller may use, on Linux. @busy guards all of it.

@affinity = internal global [128 x i64] zeroinitializer ; the cpu_set_t that every worker has
@cpus = internal global i64 $MAX_THREADS ; how many it holds
@checked = internal global i64 0 ; when it was last compared with a caller's

; Gives the workers the caller's affinity, and returns the number of CPUs in it.
define internal i64 @follow_affinity() #0 {
entry:
  %set = alloca [128 x i64]
  %now = call i64 @nanoseconds()
  %checked = load i64, ptr @checked
  %elapsed = sub i64 %now, %checked
  %recent = icmp ult i64 %elapsed, $AFFINITY_NANOSECONDS
  br i1 %recent, label %done, label %ask
ask:
  store i64 %now, ptr @checked
  call void @llvm.memset.p0.i64(ptr %set, i8 0, i64 1024, i1 false)
  %error = call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  %order = call i32 @memcmp(ptr %set, ptr @affinity, i64 1024)
  %known = icmp eq i32 %error, 0
  %differs = icmp ne i32 %order, 0
  %changed = and i1 %known, %differs
  br i1 %changed, label %note, label %done
note:
  call void @llvm.memcpy.p0.p0.i64(ptr @affinity, ptr %set, i64 1024, i1 false)
  %count = call i32 @__sched_cpucount(i64 1024, ptr %set) ; what CPU_COUNT stands for
  %wide = sext i32 %count to i64
  store i64 %wide, ptr @cpus
  %running = load i64, ptr @running
  br label %next
next:
  %worker = phi i64 [ 1, %note ], [ %worker.next, %move ]
  %more = icmp ult i64 %worker, %running
  br i1 %more, label %move, label %done
move:
  call void @apply_affinity(i64 %worker)
  %worker.next = add i64 %worker, 1
  br label %next
done:
  %cpus = load i64, ptr @cpus
  ret i64 %cpus
}

; If the system refuses, the worker stays where it is.
define internal void @apply_affinity(i64 %worker) #0 {
  %thread.at = getelementptr i64, ptr @threads, i64 %worker
  %thread = load i64, ptr %thread.at
  call i32 @pthread_setaffinity_np(i64 %thread, i64 1024, ptr @affinity)
  ret void
}

declare i32 @__sched_cpucount(i64, ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @pthread_setaffinity_np(i64, i64, ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
