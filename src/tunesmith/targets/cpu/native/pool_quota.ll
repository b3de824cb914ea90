; `cgroups.cpu_quota` for programs that have no Python. The tests hold the two to the same answers.
; pool.py defines the strings, whose names start with `text`.

; The CPUs' worth of time that this process may use, rounded up, or the most that a pool can have.
define internal i64 @cpu_quota() #0 {
entry:
  %line = alloca [8192 x i8]
  %controllers = alloca [256 x i8]
  %group = alloca [4096 x i8]
  %file = call ptr @fopen(ptr @text.groups, ptr @text.read)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %done, label %next
next:
  %least = phi i64 [ $MAX_THREADS, %entry ], [ %least, %named ], [ %least, %listed ],
                   [ %lesser, %search ]
  %read = call ptr @fgets(ptr %line, i32 8192, ptr %file)
  %ended = icmp eq ptr %read, null
  br i1 %ended, label %close, label %unified
unified:
  %v2.fields = call i32 (ptr, ptr, ...) @sscanf(ptr %line, ptr @text.v2.group, ptr %group)
  %is.v2 = icmp eq i32 %v2.fields, 1
  br i1 %is.v2, label %search, label %named
named:
  %list = getelementptr i8, ptr %controllers, i64 1
  %v1.fields = call i32 (ptr, ptr, ...) @sscanf(ptr %line, ptr @text.v1.group, ptr %list, ptr %group)
  %is.v1 = icmp eq i32 %v1.fields, 2
  br i1 %is.v1, label %listed, label %next
listed:
  store i8 44, ptr %controllers ; With a comma at each end, `cpu` is told from `cpuset`.
  call ptr @strcat(ptr %controllers, ptr @text.comma)
  %cpu.at = call ptr @strstr(ptr %controllers, ptr @text.cpu)
  %has.cpu = icmp ne ptr %cpu.at, null
  br i1 %has.cpu, label %search, label %next
search:
  %quota = call i64 @quota_in_mounts(ptr %group, i1 %is.v2)
  %lesser = call i64 @llvm.smin.i64(i64 %least, i64 %quota)
  br label %next
close:
  call i32 @fclose(ptr %file)
  br label %done
done:
  %answer = phi i64 [ $MAX_THREADS, %entry ], [ %least, %close ]
  ret i64 %answer
}

; The least quota of a group and its ancestors, in every mount that shows the group.
define internal i64 @quota_in_mounts(ptr %group, i1 %is.v2) #0 {
entry:
  %line = alloca [8192 x i8]
  %root = alloca [4096 x i8]
  %folder = alloca [8192 x i8]
  %type = select i1 %is.v2, ptr @text.v2.type, ptr @text.v1.type
  %file = call ptr @fopen(ptr @text.mounts, ptr @text.read)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %done, label %next
next:
  %least = phi i64 [ $MAX_THREADS, %entry ], [ %least, %parse ], [ %least, %compare ],
                   [ %least, %locate ], [ %lesser, %climb ]
  %read = call ptr @fgets(ptr %line, i32 8192, ptr %file)
  %ended = icmp eq ptr %read, null
  br i1 %ended, label %close, label %parse
parse:
  %fields = call i32 (ptr, ptr, ...) @sscanf(ptr %line, ptr @text.mount, ptr %root, ptr %folder)
  %type.at = call ptr @strstr(ptr %line, ptr %type)
  %parsed = icmp eq i32 %fields, 2
  %typed = icmp ne ptr %type.at, null
  %relevant = and i1 %parsed, %typed
  br i1 %relevant, label %compare, label %next
compare:
  %root.length = call i64 @unescape(ptr %root)
  %is.top = icmp eq i64 %root.length, 1
  %hidden = select i1 %is.top, i64 0, i64 %root.length
  %order = call i32 @strncmp(ptr %group, ptr %root, i64 %hidden)
  %begins = icmp eq i32 %order, 0
  br i1 %begins, label %locate, label %next
locate:
  %rest = getelementptr i8, ptr %group, i64 %hidden
  %name.left = call i64 @strcspn(ptr %rest, ptr @text.slash)
  %up.at = call ptr @strstr(ptr %rest, ptr @text.up)
  %whole = icmp eq i64 %name.left, 0
  %inside = icmp ne ptr %up.at, %rest
  %shown = and i1 %whole, %inside
  br i1 %shown, label %climb, label %next
climb:
  %mount.length = call i64 @unescape(ptr %folder)
  %mount.end = getelementptr i8, ptr %folder, i64 %mount.length
  call ptr @strcat(ptr %folder, ptr %rest)
  %quota = call i64 @quota_upwards(ptr %folder, ptr %mount.end, i1 %is.v2)
  %lesser = call i64 @llvm.smin.i64(i64 %least, i64 %quota)
  br label %next
close:
  call i32 @fclose(ptr %file)
  br label %done
done:
  %answer = phi i64 [ $MAX_THREADS, %entry ], [ %least, %close ]
  ret i64 %answer
}

; The least quota of a folder and those above it, whose path it cuts back as far as `mount.end`.
define internal i64 @quota_upwards(ptr %folder, ptr %mount.end, i1 %is.v2) #0 {
entry:
  %quota.file = select i1 %is.v2, ptr @text.v2.limit, ptr @text.v1.quota
  %period.file = select i1 %is.v2, ptr @text.v2.limit, ptr @text.v1.period
  %period.format = select i1 %is.v2, ptr @text.second, ptr @text.first
  br label %read
read:
  %least = phi i64 [ $MAX_THREADS, %entry ], [ %lesser, %cut ]
  %quota = call i64 @read_number(ptr %folder, ptr %quota.file, ptr @text.first)
  %period = call i64 @read_number(ptr %folder, ptr %period.file, ptr %period.format)
  %smaller = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %limited = icmp sgt i64 %smaller, 0
  br i1 %limited, label %divide, label %rise
divide:
  %quota.less = sub i64 %quota, 1
  %cpus.less = udiv i64 %quota.less, %period
  %cpus = add i64 %cpus.less, 1
  %tighter = call i64 @llvm.smin.i64(i64 %least, i64 %cpus)
  br label %rise
rise:
  %lesser = phi i64 [ %least, %read ], [ %tighter, %divide ]
  %slash = call ptr @strrchr(ptr %mount.end, i32 47)
  %is.top = icmp eq ptr %slash, null
  br i1 %is.top, label %done, label %cut
cut:
  store i8 0, ptr %slash
  br label %read
done:
  ret i64 %lesser
}

; The number that `format` finds in a file, or 0. `name` is a format that takes the folder.
define internal i64 @read_number(ptr %folder, ptr %name, ptr %format) #0 {
entry:
  %path = alloca [4096 x i8]
  %number = alloca i64
  store i64 0, ptr %number
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %path, i64 4096, ptr %name, ptr %folder)
  %file = call ptr @fopen(ptr %path, ptr @text.read)
  %absent = icmp eq ptr %file, null
  br i1 %absent, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr %format, ptr %number)
  call i32 @fclose(ptr %file)
  br label %done
done:
  %found = load i64, ptr %number
  ret i64 %found
}

; Replaces a path's octal escapes by their characters, and returns its new length.
define internal i64 @unescape(ptr %path) #0 {
entry:
  br label %next
next:
  %from = phi ptr [ %path, %entry ], [ %from.next, %advance ]
  %length = phi i64 [ 0, %entry ], [ %length.next, %advance ]
  %to = getelementptr i8, ptr %path, i64 %length
  %character = load i8, ptr %from
  %escapes = call i32 (ptr, ptr, ...) @sscanf(ptr %from, ptr @text.escape, ptr %to)
  %escaped = icmp eq i32 %escapes, 1
  br i1 %escaped, label %advance, label %copy
copy:
  store i8 %character, ptr %to
  %ended = icmp eq i8 %character, 0
  br i1 %ended, label %done, label %advance
advance:
  %step = phi i64 [ 4, %next ], [ 1, %copy ]
  %from.next = getelementptr i8, ptr %from, i64 %step
  %length.next = add i64 %length, 1
  br label %next
done:
  ret i64 %length
}

$QUOTA_STRINGS

declare i32 @fclose(ptr)
declare ptr @fgets(ptr, i32, ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @sscanf(ptr, ptr, ...)
declare ptr @strcat(ptr, ptr)
declare i64 @strcspn(ptr, ptr)
declare i32 @strncmp(ptr, ptr, i64)
declare ptr @strrchr(ptr, i32)
declare ptr @strstr(ptr, ptr)
