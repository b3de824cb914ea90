; The way from Python into any kernel. entry.py fills in the names that start with a dollar.

; What the structures of entry.py lay out.
%Descriptor = type {
  ptr, ;  0 the kernel
  ptr, ;  1 the pool
  i64, ;  2 how many inputs
  i64, ;  3 how many outputs
  ptr, ;  4 a %Parameter for each of those
  ptr, ;  5 numpy.ndarray
  ptr, ;  6 "out"
  ptr, ;  7 "copy"
  ptr, ;  8 the callable that takes every unusual call
  ptr, ;  9 the callable that makes a small output of a shape and a dtype
  ptr, ; 10 the callable that takes a workspace out of the list
  ptr, ; 11 the callable that makes a workspace of so many bytes
  ptr, ; 12 the list of idle workspaces, which calls of other sizes may have made
  i64, ; 13 the bytes that a workspace must have
  ptr  ; 14 the callable that makes a large output, which also takes the address of another array
}
%Parameter = type { ptr, i64, ptr, i64, i32 } ; dtype, rank, shape, bytes, required flags
%Binding = type { ptr, ptr, i64, ptr } ; kernel, pool, how many arguments, those that are bound

; The fields that NumPy's ABI fixes: header, type, data, rank, shape, strides, base, dtype, flags.
%Array = type { [$TYPE_OFFSET x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }

@one_number = private constant [2 x i8] c"n\00"
@out_of_range = private constant [40 x i8] c"an index read from data is out of range\00"

; Runs a kernel at least once and at most `repeats` times, until its status is not 0.
define i32 @tunesmith_repeat(ptr %kernel, ptr %args, ptr %workspace, ptr %pool, i64 %repeats) #0 {
entry:
  br label %run
run:
  %left = phi i64 [ %repeats, %entry ], [ %left.next, %run ]
  %status = call i32 %kernel(ptr %args, ptr %workspace, ptr %pool)
  %left.next = sub i64 %left, 1
  %fine = icmp eq i32 %status, 0
  %more = icmp sgt i64 %left.next, 0
  %again = and i1 %fine, %more
  br i1 %again, label %run, label %done
done:
  ret i32 %status
}

; A kernel that calls another with more arguments. Its `pool` is a binding.
define i32 @tunesmith_bound(ptr %given, ptr %workspace, ptr %binding) #0 {
entry:
  %fields = load %Binding, ptr %binding
  %kernel = extractvalue %Binding %fields, 0
  %pool = extractvalue %Binding %fields, 1
  %count = extractvalue %Binding %fields, 2
  %bound = extractvalue %Binding %fields, 3
  %args = alloca ptr, i64 %count
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %next ]
  %given.at = phi ptr [ %given, %entry ], [ %given.next, %next ]
  %bound.at = getelementptr ptr, ptr %bound, i64 %i
  %held = load ptr, ptr %bound.at
  %is.free = icmp eq ptr %held, null
  %source = select i1 %is.free, ptr %given.at, ptr %bound.at
  %arg = load ptr, ptr %source
  %arg.at = getelementptr ptr, ptr %args, i64 %i
  store ptr %arg, ptr %arg.at
  %taken = zext i1 %is.free to i64
  %given.next = getelementptr ptr, ptr %given.at, i64 %taken
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %count
  br i1 %more, label %next, label %call
call:
  %status = call i32 %kernel(ptr %args, ptr %workspace, ptr %pool)
  ret i32 %status
}

; A METH_FASTCALL | METH_KEYWORDS function, whose `self` is a tuple that starts with the address of
; a descriptor.
define ptr @tunesmith_call(ptr %self, ptr %args, i64 %count, ptr %keywords) #0 {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %descriptor = call ptr @PyLong_AsVoidPtr(ptr %address)
  %result = call ptr @call(ptr %descriptor, ptr %args, i64 %count, ptr %keywords, ptr null)
  ret ptr %result
}

; The sizes are null, unless the kernel has some.
define internal ptr @call(ptr %descriptor, ptr %args, i64 %count, ptr %keywords, ptr %sizes) #0 {
entry:
  %inputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 2
  %outputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 3
  %inputs = load i64, ptr %inputs.at
  %outputs = load i64, ptr %outputs.at
  %total = add i64 %inputs, %outputs
  %slots = add i64 %total, 1
  %addresses = alloca ptr, i64 %slots
  %sizes.at = getelementptr ptr, ptr %addresses, i64 %total
  store ptr %sizes, ptr %sizes.at
  %counted = icmp eq i64 %count, %inputs
  br i1 %counted, label %parse, label %unusual
parse:
  %values = getelementptr ptr, ptr %args, i64 %count
  %out = call ptr @find_out(ptr %descriptor, ptr %values, ptr %keywords)
  %parsed = icmp ne ptr %out, null
  br i1 %parsed, label %choose, label %unusual
choose:
  %absent = icmp eq ptr %out, @_Py_NoneStruct
  br i1 %absent, label %allocate, label %borrow
allocate:
  %fresh = call ptr @new_outputs(ptr %descriptor, ptr %args)
  %allocated = icmp ne ptr %fresh, null
  br i1 %allocated, label %check, label %raise
borrow:
  call void @Py_IncRef(ptr %out)
  br label %check
check:
  %result = phi ptr [ %fresh, %allocate ], [ %out, %borrow ]
  %usable = call i1 @gather(ptr %descriptor, ptr %args, ptr %result, ptr %addresses)
  br i1 %usable, label %run, label %reject
run:
  %succeeded = call i1 @run(ptr %descriptor, ptr %addresses)
  br i1 %succeeded, label %return, label %fail
return:
  ret ptr %result
fail:
  call void @Py_DecRef(ptr %result)
  br label %raise
raise:
  ret ptr null
reject:
  call void @Py_DecRef(ptr %result)
  br label %unusual
unusual:
  %fallback.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 8
  %fallback = load ptr, ptr %fallback.at
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr %keywords)
  ret ptr %answer
}

; The value of `out=`, or None without one, or null if there is an unknown keyword. `copy=` makes no
; difference to a call that copies nothing.
define internal ptr @find_out(ptr %descriptor, ptr %values, ptr %keywords) #0 {
entry:
  %none = icmp eq ptr %keywords, null
  br i1 %none, label %done, label %begin
begin:
  %out.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 6
  %copy.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 7
  %out.name = load ptr, ptr %out.at
  %copy.name = load ptr, ptr %copy.at
  %count = call i64 @PyTuple_Size(ptr %keywords)
  br label %next
next:
  %i = phi i64 [ 0, %begin ], [ %i.next, %read ]
  %out = phi ptr [ @_Py_NoneStruct, %begin ], [ %out.next, %read ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %read, label %done
read:
  %name = call ptr @PyTuple_GetItem(ptr %keywords, i64 %i)
  %value.at = getelementptr ptr, ptr %values, i64 %i
  %value = load ptr, ptr %value.at
  %is.out = icmp eq ptr %name, %out.name
  %is.copy = icmp eq ptr %name, %copy.name
  %known = or i1 %is.out, %is.copy
  %out.next = select i1 %is.out, ptr %value, ptr %out
  %i.next = add i64 %i, 1
  br i1 %known, label %next, label %done
done:
  %found = phi ptr [ @_Py_NoneStruct, %entry ], [ %out, %next ], [ null, %read ]
  ret ptr %found
}

; Fills `addresses`, and returns whether the kernel can take every array as it is.
define internal i1 @gather(ptr %descriptor, ptr %args, ptr %result, ptr %addresses) #0 {
entry:
  %inputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 2
  %outputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 3
  %parameters.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 4
  %ndarray.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 5
  %inputs = load i64, ptr %inputs.at
  %outputs = load i64, ptr %outputs.at
  %parameters = load ptr, ptr %parameters.at
  %ndarray = load ptr, ptr %ndarray.at
  %total = add i64 %inputs, %outputs
  %single = icmp eq i64 %outputs, 1
  br i1 %single, label %next, label %several
several:
  %type.at = getelementptr %Array, ptr %result, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.tuple = icmp eq ptr %type, @PyTuple_Type
  br i1 %is.tuple, label %count, label %no
count:
  %length = call i64 @PyTuple_Size(ptr %result)
  %counted = icmp eq i64 %length, %outputs
  br i1 %counted, label %next, label %no
next:
  %i = phi i64 [ 0, %entry ], [ 0, %count ], [ %i.next, %advance ]
  %is.input = icmp ult i64 %i, %inputs
  br i1 %is.input, label %input, label %output
input:
  %arg.at = getelementptr ptr, ptr %args, i64 %i
  %arg = load ptr, ptr %arg.at
  br label %check
output:
  br i1 %single, label %check, label %unpack
unpack:
  %position = sub i64 %i, %inputs
  %item = call ptr @PyTuple_GetItem(ptr %result, i64 %position)
  br label %check
check:
  %array = phi ptr [ %arg, %input ], [ %result, %output ], [ %item, %unpack ]
  %parameter = getelementptr %Parameter, ptr %parameters, i64 %i
  %fits = call i1 @fits(ptr %array, ptr %parameter, ptr %ndarray)
  br i1 %fits, label %note, label %no
note:
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %address.at = getelementptr ptr, ptr %addresses, i64 %i
  store ptr %data, ptr %address.at
  br i1 %is.input, label %advance, label %separate
separate:
  %overlaps = call i1 @overlaps_earlier(ptr %parameters, ptr %addresses, i64 %i)
  br i1 %overlaps, label %no, label %advance
advance:
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %total
  br i1 %more, label %next, label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; Whether an object is a plain NumPy array with a parameter's dtype, shape and flags.
define internal i1 @fits(ptr %array, ptr %parameter, ptr %ndarray) #0 {
entry:
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %header, label %no
header:
  %wanted = load %Parameter, ptr %parameter
  %wanted.dtype = extractvalue %Parameter %wanted, 0
  %wanted.rank = extractvalue %Parameter %wanted, 1
  %wanted.shape = extractvalue %Parameter %wanted, 2
  %wanted.flags = extractvalue %Parameter %wanted, 4
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %dtype.at = getelementptr %Array, ptr %array, i64 0, i32 7
  %flags.at = getelementptr %Array, ptr %array, i64 0, i32 8
  %rank.narrow = load i32, ptr %rank.at
  %rank = zext i32 %rank.narrow to i64
  %shape = load ptr, ptr %shape.at
  %dtype = load ptr, ptr %dtype.at
  %flags = load i32, ptr %flags.at
  %flags.needed = and i32 %flags, %wanted.flags
  %flags.fit = icmp eq i32 %flags.needed, %wanted.flags
  %rank.fits = icmp eq i64 %rank, %wanted.rank
  %both = and i1 %flags.fit, %rank.fits
  br i1 %both, label %next, label %no
next:
  %axis = phi i64 [ 0, %header ], [ %axis.next, %extent ]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %extent, label %element
extent:
  %have.at = getelementptr i64, ptr %shape, i64 %axis
  %want.at = getelementptr i64, ptr %wanted.shape, i64 %axis
  %have = load i64, ptr %have.at
  %want = load i64, ptr %want.at
  %same = icmp eq i64 %have, %want
  %axis.next = add i64 %axis, 1
  br i1 %same, label %next, label %no
element:
  ; Equal dtypes are mostly one object, which this sees at once. Two dtypes always compare.
  %verdict = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %wanted.dtype, i32 $PY_EQ)
  %equal = icmp eq i32 %verdict, 1
  ret i1 %equal
no:
  ret i1 false
}

; Whether argument `i` shares memory with one before it.
define internal i1 @overlaps_earlier(ptr %parameters, ptr %addresses, i64 %i) #0 {
entry:
  %begin.at = getelementptr ptr, ptr %addresses, i64 %i
  %bytes.at = getelementptr %Parameter, ptr %parameters, i64 %i, i32 3
  %begin = load ptr, ptr %begin.at
  %bytes = load i64, ptr %bytes.at
  %end = getelementptr i8, ptr %begin, i64 %bytes
  br label %next
next:
  %j = phi i64 [ 0, %entry ], [ %j.next, %compare ]
  %more = icmp ult i64 %j, %i
  br i1 %more, label %compare, label %done
compare:
  %other.begin.at = getelementptr ptr, ptr %addresses, i64 %j
  %other.bytes.at = getelementptr %Parameter, ptr %parameters, i64 %j, i32 3
  %other.begin = load ptr, ptr %other.begin.at
  %other.bytes = load i64, ptr %other.bytes.at
  %other.end = getelementptr i8, ptr %other.begin, i64 %other.bytes
  %starts.before = icmp ult ptr %begin, %other.end
  %ends.after = icmp ugt ptr %end, %other.begin
  %around = and i1 %starts.before, %ends.after
  %fewer = call i64 @llvm.smin.i64(i64 %bytes, i64 %other.bytes)
  %filled = icmp sgt i64 %fewer, 0
  %overlap = and i1 %around, %filled
  %j.next = add i64 %j, 1
  br i1 %overlap, label %done, label %next
done:
  ret i1 %more
}

; Runs the kernel without the GIL, in a workspace of its own. False means an exception is set.
define internal i1 @run(ptr %descriptor, ptr %addresses) #0 {
entry:
  %pool.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 1
  %take.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 10
  %make.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 11
  %idle.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 12
  %wanted.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 13
  %taker = load ptr, ptr %take.at
  %wanted = load i64, ptr %wanted.at
  %needed = icmp ne i64 %wanted, 0
  %padded = add i64 %wanted, $PAGE ; room to place it by the first array
  br i1 %needed, label %take, label %call
take:
  %reused = call ptr @PyObject_CallNoArgs(ptr %taker)
  %took = icmp ne ptr %reused, null
  br i1 %took, label %measure, label %make
measure:
  %shape.at = getelementptr %Array, ptr %reused, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %bytes = load i64, ptr %shape
  %enough = icmp sge i64 %bytes, %padded
  br i1 %enough, label %open, label %drop
drop:
  call void @Py_DecRef(ptr %reused)
  br label %make
make:
  call void @PyErr_Clear()
  %maker = load ptr, ptr %make.at
  %fresh = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %maker, ptr @one_number, i64 %padded)
  %made = icmp ne ptr %fresh, null
  br i1 %made, label %open, label %no
open:
  %opened = phi ptr [ %reused, %measure ], [ %fresh, %make ]
  %data.at = getelementptr %Array, ptr %opened, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %start = ptrtoint ptr %data to i64
  %first = load i64, ptr %addresses
  %place = add i64 %first, $SCRATCH_STAGGER
  %gap = sub i64 %place, %start
  %shift = and i64 %gap, $PAGE_LINES
  %placed = getelementptr i8, ptr %data, i64 %shift
  br label %call
call:
  %array = phi ptr [ null, %entry ], [ %opened, %open ]
  %workspace = phi ptr [ null, %entry ], [ %placed, %open ]
  %kernel = load ptr, ptr %descriptor
  %pool = load ptr, ptr %pool.at
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 %kernel(ptr %addresses, ptr %workspace, ptr %pool)
  call void @PyEval_RestoreThread(ptr %thread)
  br i1 %needed, label %return, label %judge
return:
  %idle = load ptr, ptr %idle.at
  %error = call i32 @PyList_Append(ptr %idle, ptr %array)
  call void @Py_DecRef(ptr %array)
  %returned = icmp eq i32 %error, 0
  br i1 %returned, label %judge, label %no
judge:
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %yes, label %raise
raise:
  %index.error = load ptr, ptr @PyExc_IndexError
  call void @PyErr_SetString(ptr %index.error, ptr @out_of_range)
  br label %no
yes:
  ret i1 true
no:
  ret i1 false
}

@_Py_NoneStruct = external global i8
@PyExc_IndexError = external global ptr
@PyTuple_Type = external global i8

declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare void @PyErr_Clear()
declare void @PyErr_SetString(ptr, ptr)
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare i32 @PyList_Append(ptr, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyObject_CallNoArgs(ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
