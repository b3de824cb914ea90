; Makes the outputs of a call that was given none.

@placing = private constant [4 x i8] c"OOn\00"

; A new array for each output, in a tuple if there are several. Null means an exception is set.
define internal ptr @new_outputs(ptr %descriptor, ptr %args) #0 {
entry:
  %inputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 2
  %outputs.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 3
  %parameters.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 4
  %inputs = load i64, ptr %inputs.at
  %outputs = load i64, ptr %outputs.at
  %parameters = load ptr, ptr %parameters.at
  %first = getelementptr %Parameter, ptr %parameters, i64 %inputs
  %input = call i64 @largest_input(ptr %descriptor, ptr %args)
  %single = icmp eq i64 %outputs, 1
  br i1 %single, label %one, label %several
one:
  %only = call ptr @new_array(ptr %descriptor, ptr %first, i64 %input)
  ret ptr %only
several:
  %tuple = call ptr @PyTuple_New(i64 %outputs)
  %made = icmp ne ptr %tuple, null
  br i1 %made, label %next, label %fail
next:
  %i = phi i64 [ 0, %several ], [ %i.next, %note ]
  %beside = phi i64 [ %input, %several ], [ %address, %note ]
  %parameter = getelementptr %Parameter, ptr %first, i64 %i
  %array = call ptr @new_array(ptr %descriptor, ptr %parameter, i64 %beside)
  %fine = icmp ne ptr %array, null
  br i1 %fine, label %note, label %fail
note:
  %address.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %address = load i64, ptr %address.at
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %i, ptr %array)
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %outputs
  br i1 %more, label %next, label %done
done:
  ret ptr %tuple
fail:
  call void @Py_DecRef(ptr %tuple)
  ret ptr null
}

; The address of the input with the most bytes, or 0. The inputs have not been checked yet.
define internal i64 @largest_input(ptr %descriptor, ptr %args) #0 {
entry:
  %fields = load %Descriptor, ptr %descriptor
  %inputs = extractvalue %Descriptor %fields, 2
  %parameters = extractvalue %Descriptor %fields, 4
  %ndarray = extractvalue %Descriptor %fields, 5
  br label %next
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %compare ], [ %i.next, %take ]
  %most = phi i64 [ 0, %entry ], [ %most, %compare ], [ %bytes, %take ]
  %found = phi i64 [ 0, %entry ], [ %found, %compare ], [ %address, %take ]
  %more = icmp ult i64 %i, %inputs
  br i1 %more, label %compare, label %done
compare:
  %i.next = add i64 %i, 1
  %array.at = getelementptr ptr, ptr %args, i64 %i
  %array = load ptr, ptr %array.at
  %type.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  %bytes.at = getelementptr %Parameter, ptr %parameters, i64 %i, i32 3
  %bytes = load i64, ptr %bytes.at
  %is.larger = icmp sgt i64 %bytes, %most
  %leads = and i1 %is.array, %is.larger
  br i1 %leads, label %take, label %next
take:
  %address.at = getelementptr %Array, ptr %array, i64 0, i32 2
  %address = load i64, ptr %address.at
  br label %next
done:
  ret i64 %found
}

; A large array is placed by the address of another.
define internal ptr @new_array(ptr %descriptor, ptr %parameter, i64 %beside) #0 {
entry:
  %pair = alloca [2 x ptr]
  %fields = load %Parameter, ptr %parameter
  %dtype = extractvalue %Parameter %fields, 0
  %rank = extractvalue %Parameter %fields, 1
  %extents = extractvalue %Parameter %fields, 2
  %bytes = extractvalue %Parameter %fields, 3
  %shape = call ptr @PyTuple_New(i64 %rank)
  %made = icmp ne ptr %shape, null
  br i1 %made, label %next, label %done
next:
  %i = phi i64 [ 0, %entry ], [ %i.next, %note ]
  %more = icmp ult i64 %i, %rank
  br i1 %more, label %box, label %make
box:
  %extent.at = getelementptr i64, ptr %extents, i64 %i
  %extent = load i64, ptr %extent.at
  %number = call ptr @PyLong_FromSsize_t(i64 %extent)
  %boxed = icmp ne ptr %number, null
  br i1 %boxed, label %note, label %done
note:
  call i32 @PyTuple_SetItem(ptr %shape, i64 %i, ptr %number)
  %i.next = add i64 %i, 1
  br label %next
make:
  %is.large = icmp uge i64 %bytes, $ALIGNED_FROM_BYTES
  br i1 %is.large, label %place, label %plain
place:
  %placer.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 14
  %placer = load ptr, ptr %placer.at
  %placed = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %placer, ptr @placing, ptr %shape, ptr %dtype, i64 %beside)
  br label %done
plain:
  %maker.at = getelementptr %Descriptor, ptr %descriptor, i64 0, i32 9
  %maker = load ptr, ptr %maker.at
  %second = getelementptr ptr, ptr %pair, i64 1
  store ptr %shape, ptr %pair
  store ptr %dtype, ptr %second
  %array = call ptr @PyObject_Vectorcall(ptr %maker, ptr %pair, i64 2, ptr null)
  br label %done
done:
  %result = phi ptr [ null, %entry ], [ null, %box ], [ %placed, %place ], [ %array, %plain ]
  call void @Py_DecRef(ptr %shape)
  ret ptr %result
}

declare ptr @PyLong_FromSsize_t(i64)
declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
