; The way from Python into a kernel that has sizes. It reads them from the inputs, has the kernel
; work out every shape, and goes on as a call of a kernel with those fixed shapes does.

%Sizing = type {
  ptr, ; 0 a %Descriptor, whose parameters have in place of a shape its offset among the extents,
       ;   and in place of their bytes those of an element
  ptr, ; 1 the kernel's function `shapes`
  i64, ; 2 how many sizes
  ptr, ; 3 a %Reading for each
  i64, ; 4 how many extents `shapes` writes
  i64  ; 5 the bytes of workspace beyond those that it returns
}
%Reading = type { i64, i64, i64, i64 } ; an input and an axis, whose extent is size * scale + offset

; As `tunesmith_call`, but that the tuple starts with the address of a %Sizing.
define ptr @tunesmith_sized(ptr %self, ptr %args, i64 %count, ptr %keywords) #0 {
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %sizing = call ptr @PyLong_AsVoidPtr(ptr %address)
  %fields = load %Sizing, ptr %sizing
  %template = extractvalue %Sizing %fields, 0
  %shapes = extractvalue %Sizing %fields, 1
  %size.count = extractvalue %Sizing %fields, 2
  %extent.count = extractvalue %Sizing %fields, 4
  %more.bytes = extractvalue %Sizing %fields, 5
  %given = load %Descriptor, ptr %template
  %inputs = extractvalue %Descriptor %given, 2
  %outputs = extractvalue %Descriptor %given, 3
  %total = add i64 %inputs, %outputs
  %sizes = alloca i64, i64 %size.count
  %extents = alloca i64, i64 %extent.count
  %parameters = alloca %Parameter, i64 %total
  %descriptor = alloca %Descriptor
  %counted = icmp eq i64 %count, %inputs
  br i1 %counted, label %read, label %unusual
read:
  %told = call i1 @read_sizes(ptr %sizing, ptr %args, ptr %sizes)
  br i1 %told, label %measure, label %unusual
measure:
  %scratch = call i64 %shapes(ptr %sizes, ptr %extents)
  %allowed = icmp sge i64 %scratch, 0
  br i1 %allowed, label %fix, label %unusual
fix:
  %open = extractvalue %Descriptor %given, 4
  call void @fix_shapes(ptr %open, i64 %total, ptr %extents, ptr %parameters)
  %bytes = add i64 %scratch, %more.bytes
  %with.shapes = insertvalue %Descriptor %given, ptr %parameters, 4
  %fixed = insertvalue %Descriptor %with.shapes, i64 %bytes, 13
  store %Descriptor %fixed, ptr %descriptor
  %result = call ptr @call(ptr %descriptor, ptr %args, i64 %count, ptr %keywords, ptr %sizes)
  ret ptr %result
unusual:
  %fallback = extractvalue %Descriptor %given, 8
  %answer = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %args, i64 %count, ptr %keywords)
  ret ptr %answer
}

; Fills `sizes`, and returns whether the inputs that tell them are arrays with those axes.
define internal i1 @read_sizes(ptr %sizing, ptr %args, ptr %sizes) #0 {
entry:
  %template = load ptr, ptr %sizing
  %ndarray.at = getelementptr %Descriptor, ptr %template, i64 0, i32 5
  %count.at = getelementptr %Sizing, ptr %sizing, i64 0, i32 2
  %readings.at = getelementptr %Sizing, ptr %sizing, i64 0, i32 3
  %ndarray = load ptr, ptr %ndarray.at
  %count = load i64, ptr %count.at
  %readings = load ptr, ptr %readings.at
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %note ]
  %reading.at = getelementptr %Reading, ptr %readings, i64 %i
  %reading = load %Reading, ptr %reading.at
  %input = extractvalue %Reading %reading, 0
  %axis = extractvalue %Reading %reading, 1
  %array.at = getelementptr ptr, ptr %args, i64 %input
  %array = load ptr, ptr %array.at
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %rank, label %no
rank:
  %rank.at = getelementptr %Array, ptr %array, i64 0, i32 3
  %rank.narrow = load i32, ptr %rank.at
  %axes = zext i32 %rank.narrow to i64
  %has.axis = icmp ult i64 %axis, %axes
  br i1 %has.axis, label %note, label %no
note:
  %shape.at = getelementptr %Array, ptr %array, i64 0, i32 4
  %shape = load ptr, ptr %shape.at
  %extent.at = getelementptr i64, ptr %shape, i64 %axis
  %extent = load i64, ptr %extent.at
  %scale = extractvalue %Reading %reading, 2
  %offset = extractvalue %Reading %reading, 3
  %scaled = sub i64 %extent, %offset
  %size = sdiv i64 %scaled, %scale
  %size.at = getelementptr i64, ptr %sizes, i64 %i
  store i64 %size, ptr %size.at
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %count
  br i1 %more, label %next, label %yes
yes:
  ret i1 true
no:
  ret i1 false
}

; Copies parameters, with their shapes and their bytes.
define internal void @fix_shapes(ptr %open, i64 %total, ptr %extents, ptr %fixed) #0 {
entry:
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %note ]
  %from = getelementptr %Parameter, ptr %open, i64 %i
  %offset.at = getelementptr %Parameter, ptr %from, i64 0, i32 2
  %parameter = load %Parameter, ptr %from
  %offset = load i64, ptr %offset.at
  %rank = extractvalue %Parameter %parameter, 1
  %element = extractvalue %Parameter %parameter, 3
  %shape = getelementptr i64, ptr %extents, i64 %offset
  br label %axis
axis:
  %a = phi i64 [ 0, %next ], [ %a.next, %multiply ]
  %bytes = phi i64 [ %element, %next ], [ %bytes.next, %multiply ]
  %further = icmp ult i64 %a, %rank
  br i1 %further, label %multiply, label %note
multiply:
  %extent.at = getelementptr i64, ptr %shape, i64 %a
  %extent = load i64, ptr %extent.at
  %bytes.next = mul i64 %bytes, %extent
  %a.next = add i64 %a, 1
  br label %axis
note:
  %with.shape = insertvalue %Parameter %parameter, ptr %shape, 2
  %with.bytes = insertvalue %Parameter %with.shape, i64 %bytes, 3
  %to = getelementptr %Parameter, ptr %fixed, i64 %i
  store %Parameter %with.bytes, ptr %to
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %total
  br i1 %more, label %next, label %done
done:
  ret void
}
