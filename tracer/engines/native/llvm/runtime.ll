; What every kernel shares: the way in from Python, polling for signals, and the threads.
; `${...}` is filled in by runtime.py, which also describes the frame, the plan and the pool.

declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i64 @PyThread_get_thread_ident()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @take_flags()
declare i32 @yield()
declare ptr @llvm.ptrmask.p0.i64(ptr, i64)

%Frame = type { ptr, ptr, i64, i64, [0 x ptr] }
%Plan = type { i64, i64, [0 x { ptr, ptr, i64 }] }
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }
%Job = type { ptr, ptr, ptr, i64, [4 x i64] }
%Seat = type { i64, ptr, [6 x i64] }

@busy = external global i64
@unclaimed = external global i64
@unfinished = external global i64
@helpers = external global i64
@job = external global %Job
@seats = external global [0 x %Seat]

; The memory of a scalar of this type, or of a contiguous, aligned array of this dtype and size. Otherwise null.
define internal ptr @memory_of(ptr %object, ptr %scalar_type, ptr %dtype, i64 %size) {
entry:
  %fields = getelementptr i8, ptr %object, i64 ${object_head}
  %type.at = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type.at
  %is_scalar = icmp eq ptr %type, %scalar_type
  br i1 %is_scalar, label %scalar, label %other
scalar:
  ret ptr %fields
other:
  %is_array = icmp eq ptr %type, inttoptr (i64 ${ndarray} to ptr)
  br i1 %is_array, label %array, label %refuse
array:
  %array.all = load %Array, ptr %fields
  %data = extractvalue %Array %array.all, 0
  %rank = extractvalue %Array %array.all, 1
  %shape = extractvalue %Array %array.all, 2
  %its_dtype = extractvalue %Array %array.all, 5
  %flags = extractvalue %Array %array.all, 6
  br label %count
count:
  %axis = phi i32 [0, %array], [%next, %multiply]
  %so_far = phi i64 [1, %array], [%product, %multiply]
  %more = icmp slt i32 %axis, %rank
  br i1 %more, label %multiply, label %judge
multiply:
  %length.at = getelementptr i64, ptr %shape, i32 %axis
  %length = load i64, ptr %length.at
  %product = mul i64 %so_far, %length
  %next = add i32 %axis, 1
  br label %count
judge:
  %layout = and i32 %flags, ${contiguous_and_aligned}
  %is_regular = icmp eq i32 %layout, ${contiguous_and_aligned}
  %has_dtype = icmp eq ptr %its_dtype, %dtype
  %has_size = icmp eq i64 %so_far, %size
  %has_both = and i1 %has_dtype, %has_size
  %fits = and i1 %has_both, %is_regular
  %answer = select i1 %fits, ptr %data, ptr null
  ret ptr %answer
refuse:
  ret ptr null
}

; Fills the frame and runs the kernel. Gives its status, above the floating-point flags that any thread raised.
; With no arena on the stack, the last object is the arena.
define i64 @enter(ptr %kernel, ptr %plan, ptr %objects, ptr %frame, ptr %stack_arena) {
entry:
  %count = load i64, ptr %plan
  br label %unpack
unpack:
  %i = phi i64 [0, %entry], [%next, %object]
  %last = phi ptr [null, %entry], [%memory, %object]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %object, label %begin
object:
  %row.at = getelementptr %Plan, ptr %plan, i64 0, i32 2, i64 %i
  %row = load { ptr, ptr, i64 }, ptr %row.at
  %scalar_type = extractvalue { ptr, ptr, i64 } %row, 0
  %dtype = extractvalue { ptr, ptr, i64 } %row, 1
  %size = extractvalue { ptr, ptr, i64 } %row, 2
  %item = call ptr @PyTuple_GetItem(ptr %objects, i64 %i)
  %memory = call ptr @memory_of(ptr %item, ptr %scalar_type, ptr %dtype, i64 %size)
  %slot = getelementptr %Frame, ptr %frame, i64 0, i32 4, i64 %i
  store ptr %memory, ptr %slot
  %next = add i64 %i, 1
  %is_irregular = icmp eq ptr %memory, null
  br i1 %is_irregular, label %irregular, label %unpack
irregular:
  ret i64 ${irregular}
begin:
  %is_given = icmp eq ptr %stack_arena, null
  %beyond = getelementptr i8, ptr %last, i64 63
  %aligned = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
  %arena = select i1 %is_given, ptr %aligned, ptr %stack_arena
  store ptr %arena, ptr %frame
  %flags.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  store i64 0, ptr %flags.at
  call i32 @take_flags()
  %is_long.at = getelementptr %Plan, ptr %plan, i64 0, i32 1
  %is_long.word = load i64, ptr %is_long.at
  %is_long = icmp ne i64 %is_long.word, 0
  br i1 %is_long, label %long, label %short
short:
  %short.status = call i64 %kernel(ptr %frame, ptr null, i64 0)
  br label %end
long:
  %thread = call i64 @PyThread_get_thread_ident()
  %thread.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  store i64 %thread, ptr %thread.at
  %state = call ptr @PyEval_SaveThread()
  %state.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  store ptr %state, ptr %state.at
  %long.status = call i64 %kernel(ptr %frame, ptr null, i64 0)
  call void @keep_flags(ptr %frame)
  call void @PyEval_RestoreThread(ptr %state)
  call i32 @take_flags()
  br label %end
end:
  %status = phi i64 [%short.status, %short], [%long.status, %long]
  call void @keep_flags(ptr %frame)
  %flags = load i64, ptr %flags.at
  %shifted = shl i64 %status, ${flag_bits}
  %answer = or i64 %shifted, %flags
  ret i64 %answer
}

define void @keep_flags(ptr %frame) {
entry:
  %raised = call i32 @take_flags()
  %any = icmp ne i32 %raised, 0
  br i1 %any, label %keep, label %done
keep:
  %wide = zext i32 %raised to i64
  %flags.at = getelementptr %Frame, ptr %frame, i64 0, i32 3
  atomicrmw or ptr %flags.at, i64 %wide seq_cst
  br label %done
done:
  ret void
}

; NumPy clears the floating-point flags, and deals with those that it raises itself.
define i64 @call_back(ptr %callback, ptr %frame, ptr %addresses) {
entry:
  call void @keep_flags(ptr %frame)
  %status = call i64 %callback(ptr %addresses)
  call i32 @take_flags()
  ret i64 %status
}

; Lets Python run its signal handlers, if this is the thread that called.
define i64 @poll(ptr %frame) {
entry:
  %thread = call i64 @PyThread_get_thread_ident()
  %caller.at = getelementptr %Frame, ptr %frame, i64 0, i32 2
  %caller = load i64, ptr %caller.at
  %is_caller = icmp eq i64 %thread, %caller
  br i1 %is_caller, label %ask, label %helper
helper:
  %failure.at = getelementptr %Job, ptr @job, i64 0, i32 3
  %failure = load atomic i64, ptr %failure.at seq_cst, align 8
  ret i64 %failure
ask:
  %state.at = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %state = load ptr, ptr %state.at
  call void @keep_flags(ptr %frame)
  call void @PyEval_RestoreThread(ptr %state)
  %answer = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  call i32 @take_flags()
  %is_quiet = icmp eq i32 %answer, 0
  %status = select i1 %is_quiet, i64 0, i64 ${interrupted}
  ret i64 %status
}

; Runs pieces until none is unclaimed. That word holds their range, with the end in its upper half. The caller takes
; from the start and helpers from the end, so a piece tends to meet the same cache in one loop after another.
define internal void @claim_pieces(i1 %is_caller) {
entry:
  %step = select i1 %is_caller, i64 1, i64 -4294967296
  %failure.at = getelementptr %Job, ptr @job, i64 0, i32 3
  br label %look
look:
  %range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %start = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %start, %end
  br i1 %any, label %claim, label %none
none:
  ret void
claim:
  %rest = add i64 %range, %step
  %swap = cmpxchg ptr @unclaimed, i64 %range, i64 %rest seq_cst seq_cst
  %is_mine = extractvalue { i64, i1 } %swap, 1
  br i1 %is_mine, label %claimed, label %look
claimed:
  %failure = load atomic i64, ptr %failure.at seq_cst, align 8
  %is_wanted = icmp eq i64 %failure, 0
  br i1 %is_wanted, label %work, label %finish
work:
  %last = sub i64 %end, 1
  %piece = select i1 %is_caller, i64 %start, i64 %last
  %job = load { ptr, ptr, ptr }, ptr @job
  %task = extractvalue { ptr, ptr, ptr } %job, 0
  %frame = extractvalue { ptr, ptr, ptr } %job, 1
  %counters = extractvalue { ptr, ptr, ptr } %job, 2
  %status = call i64 %task(ptr %frame, ptr %counters, i64 %piece)
  call void @keep_flags(ptr %frame)
  %failed = icmp ne i64 %status, 0
  br i1 %failed, label %report, label %finish
report:
  atomicrmw max ptr %failure.at, i64 %status seq_cst
  br label %finish
finish:
  atomicrmw sub ptr @unfinished, i64 1 seq_cst
  br label %look
}

; Runs a task's pieces with whichever helpers come. It never waits for one that has claimed nothing, so it also works
; in a forked child, which has none. While the helpers are busy with another call, it works alone.
define i64 @share(ptr %task, ptr %frame, ptr %counters, i64 %pieces) {
entry:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 seq_cst
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %offer, label %alone
alone:
  %piece = phi i64 [0, %entry], [%next, %alone]
  %own.status = call i64 %task(ptr %frame, ptr %counters, i64 %piece)
  %next = add i64 %piece, 1
  %more = icmp slt i64 %next, %pieces
  %is_well = icmp eq i64 %own.status, 0
  %goes_on = and i1 %more, %is_well
  br i1 %goes_on, label %alone, label %alone.done
alone.done:
  ret i64 %own.status
offer:
  %job.0 = insertvalue { ptr, ptr, ptr, i64 } zeroinitializer, ptr %task, 0
  %job.1 = insertvalue { ptr, ptr, ptr, i64 } %job.0, ptr %frame, 1
  %job.2 = insertvalue { ptr, ptr, ptr, i64 } %job.1, ptr %counters, 2
  store { ptr, ptr, ptr, i64 } %job.2, ptr @job
  store i64 %pieces, ptr @unfinished
  %range = shl i64 %pieces, 32
  store atomic i64 %range, ptr @unclaimed seq_cst, align 8
  %helpers = load atomic i64, ptr @helpers seq_cst, align 8
  br label %rouse
rouse:
  %seat = phi i64 [0, %offer], [%next_seat, %seated], [%next_seat, %wake]
  %next_seat = add i64 %seat, 1
  %is_there = icmp slt i64 %seat, %helpers
  %is_useful = icmp slt i64 %next_seat, %pieces
  %is_invited = and i1 %is_there, %is_useful
  br i1 %is_invited, label %seated, label %join
seated:
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 0
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %is_asleep = icmp ne i64 %asleep, 0
  br i1 %is_asleep, label %wake, label %rouse
wake:
  %lock.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 1
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %rouse
join:
  call void @claim_pieces(i1 true)
  br label %wait
wait:
  %looks = phi i64 [0, %join], [%looked, %waiting]
  %unfinished = load atomic i64, ptr @unfinished seq_cst, align 8
  %is_done = icmp eq i64 %unfinished, 0
  br i1 %is_done, label %done, label %waiting
waiting:
  %looked = call i64 @idle(i64 %looks)
  br label %wait
done:
  %failure.at = getelementptr %Job, ptr @job, i64 0, i32 3
  %status = load i64, ptr %failure.at
  store atomic i64 0, ptr @busy seq_cst, align 8
  ret i64 %status
}

; Counts one more look at a word that has not changed, and now and then offers the core to another thread.
define internal i64 @idle(i64 %looks) {
entry:
  %looked = add i64 %looks, 1
  %phase = and i64 %looked, 2047
  %is_time = icmp eq i64 %phase, 0
  br i1 %is_time, label %offer, label %done
offer:
  call i32 @yield()
  br label %done
done:
  ret i64 %looked
}

; A helper's whole life. It stays awake for a moment after each loop, since the next one usually follows at once.
define void @help(i64 %seat) {
entry:
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 0
  %lock.at = getelementptr %Seat, ptr @seats, i64 %seat, i32 1
  %lock = load ptr, ptr %lock.at
  call i32 @take_flags()
  br label %watch
watch:
  %looks = phi i64 [0, %entry], [0, %work], [0, %sleep], [%looked, %waiting]
  %range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %start = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %start, %end
  %helpers = load atomic i64, ptr @helpers monotonic, align 8
  %is_wanted = icmp slt i64 %seat, %helpers
  %has_work = and i1 %any, %is_wanted
  br i1 %has_work, label %work, label %waiting
work:
  call void @claim_pieces(i1 false)
  br label %watch
waiting:
  %looked = call i64 @idle(i64 %looks)
  %is_tired = icmp sgt i64 %looked, 200000
  br i1 %is_tired, label %sleep, label %watch
sleep:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %watch
}
