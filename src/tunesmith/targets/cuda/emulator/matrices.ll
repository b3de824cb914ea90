; `ldmatrix` and `mma`, by the layouts of NVIDIA's PTX manual. Lane 4 g + t of a warp is thread t of
; group g. Each lane shows its registers, waits for its warp, and then works out its own results.

; Two tables take turns, as a lane may reach the next instruction before the others leave this one.
@fragments = internal global [2 x [6 x [$THREADS x i32]]] zeroinitializer
@turns = global [$THREADS x i32] zeroinitializer

define void @emulator_show(i32 %site, i32 %r0, i32 %r1, i32 %r2, i32 %r3, i32 %r4, i32 %r5) #0 {
  call void @emulator_offer(i32 %site, i1 false, i32 -1, i32 0, i32 0)
  %turn = call i32 @own(ptr @turns)
  %other = xor i32 %turn, 1
  call void @set_own(ptr @turns, i32 %other)
  call void @show(i32 0, i32 %r0)
  call void @show(i32 1, i32 %r1)
  call void @show(i32 2, i32 %r2)
  call void @show(i32 3, i32 %r3)
  call void @show(i32 4, i32 %r4)
  call void @show(i32 5, i32 %r5)
  ret void
}

define internal void @show(i32 %register, i32 %value) alwaysinline #0 {
  %lane = call i32 @lane()
  %at = call ptr @register_of(i32 %lane, i32 %register)
  store i32 %value, ptr %at
  ret void
}

define internal i32 @lane() alwaysinline #0 {
  %t = load i32, ptr @thread
  %lane = and i32 %t, 31
  ret i32 %lane
}

define internal ptr @register_of(i32 %lane, i32 %register) alwaysinline #0 {
  %t = load i32, ptr @thread
  %warp = and i32 %t, -32
  %whose = add i32 %warp, %lane
  %turn = call i32 @own(ptr @turns)
  %at = getelementptr [6 x [$THREADS x i32]], ptr @fragments, i32 %turn, i32 %register, i32 %whose
  ret ptr %at
}

; Lane 8 q + r has shown row r of matrix q. A thread gets elements 2 t and 2 t + 1 of row g, or if
; the matrix is transposed, of column g.
define i32 @emulator_matrix(i32 %q, i1 %transposed) #0 {
entry:
  %lane = call i32 @lane()
  %g = lshr i32 %lane, 2
  %t = and i32 %lane, 3
  %first = shl i32 %q, 3
  br i1 %transposed, label %column, label %row
row:
  %holder = add i32 %first, %g
  %at = call ptr @register_of(i32 %holder, i32 %t)
  %word = load i32, ptr %at
  ret i32 %word
column:
  %twice = shl i32 %t, 1
  %upper = add i32 %first, %twice
  %register = lshr i32 %g, 1
  %both.at = call ptr @register_of(i32 %upper, i32 %register)
  %both = load <4 x i16>, ptr %both.at, align 4
  %even = shufflevector <4 x i16> %both, <4 x i16> poison, <2 x i32> <i32 0, i32 2>
  %odd = shufflevector <4 x i16> %both, <4 x i16> poison, <2 x i32> <i32 1, i32 3>
  %is.odd = trunc i32 %g to i1
  %pair = select i1 %is.odd, <2 x i16> %odd, <2 x i16> %even
  %joined = bitcast <2 x i16> %pair to i32
  ret i32 %joined
}

; Result n of a thread lies in row g + 8 (n / 2) and column 2 t + n % 2. The four threads of group
; g hold rows g and g + 8 of A in registers 0 and 1, and the later half of their terms in 2 and 3.
define internal <8 x i32> @row_for(i32 %n) alwaysinline #0 {
  %lane = call i32 @lane()
  %group = and i32 %lane, -4
  %early = lshr i32 %n, 1
  %late = add i32 %early, 2
  %terms = call <8 x i32> @terms(i32 %group, i32 %early, i32 %late)
  ret <8 x i32> %terms
}

; They hold column g of B in registers 4 and 5.
define internal <8 x i32> @column_for(i32 %n) alwaysinline #0 {
  %lane = call i32 @lane()
  %t = and i32 %lane, 3
  %twice = shl i32 %t, 1
  %odd = and i32 %n, 1
  %column = add i32 %twice, %odd
  %group = shl i32 %column, 2
  %terms = call <8 x i32> @terms(i32 %group, i32 4, i32 5)
  ret <8 x i32> %terms
}

define internal <8 x i32> @terms(i32 %group, i32 %early, i32 %late) alwaysinline #0 {
  %early.at = call ptr @register_of(i32 %group, i32 %early)
  %late.at = call ptr @register_of(i32 %group, i32 %late)
  %a = load <4 x i32>, ptr %early.at, align 4
  %b = load <4 x i32>, ptr %late.at, align 4
  %all = shufflevector <4 x i32> %a, <4 x i32> %b,
                       <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>
  ret <8 x i32> %all
}
