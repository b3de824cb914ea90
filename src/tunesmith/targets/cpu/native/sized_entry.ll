; The way into a kernel that has sizes: to the function for the extents of its inputs, if there is one.
;
; `self` is a tuple. It holds the address of a table, a dict of functions by the bytes of those
; extents, the callable that takes every other call, and numpy.ndarray. The table has the number of
; inputs, the number of extents that are sizes, and the input and the axis of each.
define ptr @tunesmith_sized(ptr %self, ptr %args, i64 %count, ptr %keywords) #0 {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %functions = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %ndarray = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %table = call ptr @PyLong_AsVoidPtr(ptr %address)
  %head = load [2 x i64], ptr %table
  %inputs = extractvalue [2 x i64] %head, 0
  %total = extractvalue [2 x i64] %head, 1
  %extents = alloca i64, i64 %total
  %counted = icmp eq i64 %count, %inputs
  br i1 %counted, label %next, label %call
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %note ]
  %more = icmp ult i64 %i, %total
  br i1 %more, label %check, label %look
check:
  %i.next = add i64 %i, 1
  %place.at = getelementptr [2 x i64], ptr %table, i64 %i.next
  %place = load [2 x i64], ptr %place.at
  %input = extractvalue [2 x i64] %place, 0
  %axis = extractvalue [2 x i64] %place, 1
  %array.at = getelementptr ptr, ptr %args, i64 %input
  %array = load ptr, ptr %array.at
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %rank, label %call
rank:
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %rank.narrow = load i32, ptr %rank.at
  %axes = zext i32 %rank.narrow to i64
  %has.axis = icmp ult i64 %axis, %axes
  br i1 %has.axis, label %note, label %call
note:
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %extent.at
  %noted.at = getelementptr i64, ptr %extents, i64 %i
  store i64 %extent, ptr %noted.at
  br label %next
look:
  %bytes = shl i64 %total, 3
  %key = call ptr @PyBytes_FromStringAndSize(ptr %extents, i64 %bytes)
  %made = icmp ne ptr %key, null
  br i1 %made, label %find, label %raise
raise:
  ret ptr null
find:
  %known = call ptr @PyDict_GetItem(ptr %functions, ptr %key)
  call void @Py_DecRef(ptr %key)
  %found = icmp ne ptr %known, null
  %chosen = select i1 %found, ptr %known, ptr %fallback
  br label %call
call:
  %function = phi ptr [ %fallback, %entry ], [ %fallback, %check ], [ %fallback, %rank ], [ %chosen, %find ]
  ; Another thread may empty the dict while the kernel runs.
  call void @Py_IncRef(ptr %function)
  %answer = call ptr @PyObject_Vectorcall(ptr %function, ptr %args, i64 %count, ptr %keywords)
  call void @Py_DecRef(ptr %function)
  ret ptr %answer
}

declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyDict_GetItem(ptr, ptr)
