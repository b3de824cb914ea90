; Runs a model's table of calls. steps.py fills in the names that start with a dollar.

%Step = type { ptr, i64, i64 } ; the function, its first place, how many arguments it has
%Place = type { i64, i64 } ; the number of a base, and an offset from it

@steps = private constant [$STEP_COUNT x %Step] [$STEPS]
@places = private constant [$PLACE_COUNT x %Place] [$PLACES]

; The bytes of the arena, or -1 if the model cannot take these sizes. For a call that it can take,
; it also writes the offset of each slot, and then the sizes of the kernels.
define i64 @plan(ptr %sizes, ptr %numbers) #0 {
$PLAN
}

define i64 @arena_bytes(ptr %sizes) #0 {
  %numbers = alloca i64, i64 $NUMBER_COUNT
  %bytes = call i64 @plan(ptr %sizes, ptr %numbers)
  ret i64 %bytes
}

; Runs the steps from `first` up to `stop`. Returns 0, or one more than the number of a step that has
; failed. The bases are the arrays, the slots, the weights and the kernels' sizes.
define i32 @run(
    ptr %arrays, ptr %sizes, ptr %weights, ptr %arena, ptr %pool, i64 %first, i64 %stop) #0 {
entry:
  %numbers = alloca i64, i64 $NUMBER_COUNT
  %bases = alloca ptr, i64 $BASE_COUNT
  %args = alloca ptr, i64 $MOST_ARGUMENTS
  call i64 @plan(ptr %sizes, ptr %numbers)
  $BASES
  br label %test
test:
  %n = phi i64 [ %first, %entry ], [ %n.next, %call ]
  %more = icmp slt i64 %n, %stop
  br i1 %more, label %begin, label %done
begin:
  %step.at = getelementptr %Step, ptr @steps, i64 %n
  %step = load %Step, ptr %step.at
  %start = extractvalue %Step %step, 1
  %count = extractvalue %Step %step, 2
  br label %fill
fill:
  %i = phi i64 [ 0, %begin ], [ %i.next, %fill ]
  %number = add i64 %start, %i
  %place.at = getelementptr %Place, ptr @places, i64 %number
  %place = load %Place, ptr %place.at
  %which = extractvalue %Place %place, 0
  %offset = extractvalue %Place %place, 1
  %base.at = getelementptr ptr, ptr %bases, i64 %which
  %base = load ptr, ptr %base.at
  %address = getelementptr i8, ptr %base, i64 %offset
  %arg.at = getelementptr ptr, ptr %args, i64 %i
  store ptr %address, ptr %arg.at
  %i.next = add i64 %i, 1
  %filled = icmp eq i64 %i, %count
  br i1 %filled, label %call, label %fill
call: ; The place after the arguments is the workspace.
  %kernel = extractvalue %Step %step, 0
  %status = call i32 %kernel(ptr %args, ptr %address, ptr %pool)
  %n.next = add i64 %n, 1
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %test, label %failed
failed:
  %result = trunc i64 %n.next to i32
  ret i32 %result
done:
  ret i32 0
}
