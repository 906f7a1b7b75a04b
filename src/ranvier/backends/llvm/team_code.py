"""The native half of the threads that share a program's large loops, as LLVM text.

A loop is a number of parts, which may run in any order. Each thread has a seat, and the caller's is
the first. The caller gives each seat an equal run of the parts, so a thread meets the same memory
at every step. A thread takes parts from the start of its own run, and then from the ends of the
others. Nobody ever waits for a part that has not been started.

A thread that waits spins for about 0.1 ms, and then sleeps on one of CPython's plain locks, which
every system has and which need no GIL. One whose spins keep ending in sleep may be in the way of
the thread that it waits for, so it spins ever more rarely until a spin pays again.
"""

from string import Template

from ranvier.backends.llvm.jit import Target

WORDS_IN_ROW = 16
"""A team's memory is rows of 64-bit words, each with cache lines of its own."""

FIRST_SEAT = 3
"""The rows before the seats are the team's own, the current loop's, and its unfinished parts'."""

# A run is one word, so that one exchange claims parts: 12 bits for the number of seats that may
# take from it, 26 for its end, and 26 for its start.
_TEXT = Template("""
%Call = type { ptr, ptr, i64, ptr, i64 }        ; share, team, threads, scratch, scratch a thread
%Own = type { ptr, ptr, i64, [13 x i64] }       ; acquire, release, is closed
%Loop = type { i64, ptr, ptr, ptr, i64, [11 x i64] }    ; is taken, call, kernel, frame, float mode
%Seat = type { ptr, i64, i64, i64, [12 x i64] } ; lock, run, is asleep, sleeps since a spin paid
%Team = type { %Own, %Loop, [16 x i64], [0 x %Seat] }

; Run kernel(frame, scratch, first, stop) over all parts, on no more than so many threads.
define void @share(ptr %call, ptr %kernel, ptr %frame, i64 %parts, i64 %most) nounwind {
entry:
  %slot = alloca i64
  %fields = load %Call, ptr %call
  %team = extractvalue %Call %fields, 1
  %threads = extractvalue %Call %fields, 2
  %seats = call i64 @llvm.umin.i64(i64 %threads, i64 %most)
  %is_shared = icmp ugt i64 %seats, 1
  br i1 %is_shared, label %ask, label %alone
ask:
  %taken = getelementptr %Team, ptr %team, i64 0, i32 1, i32 0
  %asked = cmpxchg ptr %taken, i64 0, i64 1 seq_cst seq_cst
  %is_ours = extractvalue { i64, i1 } %asked, 1
  br i1 %is_ours, label %post, label %alone
alone:
  %scratch = extractvalue %Call %fields, 3
  call void %kernel(ptr %frame, ptr %scratch, i64 0, i64 %parts)
  ret void
post:
  $read_mode
  %call_at = getelementptr %Loop, ptr %taken, i64 0, i32 1
  %kernel_at = getelementptr %Loop, ptr %taken, i64 0, i32 2
  %frame_at = getelementptr %Loop, ptr %taken, i64 0, i32 3
  %mode_at = getelementptr %Loop, ptr %taken, i64 0, i32 4
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  store ptr %call, ptr %call_at
  store ptr %kernel, ptr %kernel_at
  store ptr %frame, ptr %frame_at
  store i64 %mode, ptr %mode_at
  store atomic i64 %parts, ptr %unfinished release, align 8
  %seats_field = shl i64 %seats, 52
  br label %deal
deal:
  %seat = phi i64 [0, %post], [%next, %deal]
  %start = phi i64 [0, %post], [%end, %deal]
  %next = add i64 %seat, 1
  %scaled = mul i64 %next, %parts
  %end = udiv i64 %scaled, %seats
  %end_field = shl i64 %end, 26
  %bounds = or i64 %end_field, %start
  %run = or i64 %seats_field, %bounds
  %run_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %seat, i32 1
  store atomic i64 %run, ptr %run_at seq_cst, align 8
  call void @wake(ptr %team, i64 %seat)
  %is_dealt = icmp eq i64 %next, %seats
  br i1 %is_dealt, label %join, label %deal
join:
  call void @work(ptr %team, i64 0)
  call void @wait(ptr %team, i64 0)
  store atomic i64 0, ptr %taken release, align 8
  ret void
}

; A worker's life.
define void @run(ptr %team, i32 %number) nounwind {
entry:
  %seat = zext i32 %number to i64
  %closed_at = getelementptr %Own, ptr %team, i64 0, i32 2
  br label %again
again:
  call void @wait(ptr %team, i64 %seat)
  call void @work(ptr %team, i64 %seat)
  %closed = load atomic i64, ptr %closed_at seq_cst, align 8
  %is_open = icmp eq i64 %closed, 0
  br i1 %is_open, label %again, label %leave
leave:
  ret void
}

; Close the team, and make a worker see that.
define void @dismiss(ptr %team, i32 %number) nounwind {
  %closed_at = getelementptr %Own, ptr %team, i64 0, i32 2
  store atomic i64 1, ptr %closed_at seq_cst, align 8
  %seat = zext i32 %number to i64
  call void @wake(ptr %team, i64 %seat)
  ret void
}

; Take parts from each run in turn, and then count them as finished.
define internal void @work(ptr %team, i64 %seat) nounwind {
entry:
  %own_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %seat, i32 1
  %own = load atomic i64, ptr %own_at monotonic, align 8
  %seats = lshr i64 %own, 52
  %has_run = icmp ult i64 %seat, %seats
  br i1 %has_run, label %take, label %leave
take:
  %owner = phi i64 [%seat, %entry], [%next, %take]
  %before = phi i64 [0, %entry], [%done, %take]
  %count = call i64 @empty(ptr %team, i64 %seat, i64 %owner)
  %done = add i64 %before, %count
  %following = add i64 %owner, 1
  %next = urem i64 %following, %seats
  %is_round = icmp eq i64 %next, %seat
  br i1 %is_round, label %report, label %take
report:
  %unfinished = getelementptr %Team, ptr %team, i64 0, i32 2
  %were = atomicrmw sub ptr %unfinished, i64 %done seq_cst
  %is_last = icmp eq i64 %were, %done
  br i1 %is_last, label %tell, label %leave
tell:
  call void @wake(ptr %team, i64 0)
  br label %leave
leave:
  ret void
}

; Run a third of what is left of a run, until none is. Give the number of parts that were run.
define internal i64 @empty(ptr %team, i64 %seat, i64 %owner) nounwind {
entry:
  %slot = alloca i64
  %run_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %owner, i32 1
  %is_own = icmp eq i64 %seat, %owner
  br label %look
look:
  %done = phi i64 [0, %entry], [%done, %claim], [%more, %compute]
  %run = load atomic i64, ptr %run_at monotonic, align 8
  %left = call i64 @left(i64 %run, i64 %seat)
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %leave, label %claim
claim:
  %rounded = add i64 %left, 2
  %count = udiv i64 %rounded, 3
  %shorter = mul i64 %count, -67108864
  %change = select i1 %is_own, i64 %count, i64 %shorter
  %rest = add i64 %run, %change
  %asked = cmpxchg ptr %run_at, i64 %run, i64 %rest seq_cst seq_cst
  %is_ours = extractvalue { i64, i1 } %asked, 1
  br i1 %is_ours, label %compute, label %look
compute:
  ; The loop cannot end before these parts have, so only now is it safe to read what it is.
  %call_at = getelementptr %Team, ptr %team, i64 0, i32 1, i32 1
  %loop = load { ptr, ptr, ptr, i64 }, ptr %call_at
  %call = extractvalue { ptr, ptr, ptr, i64 } %loop, 0
  %kernel = extractvalue { ptr, ptr, ptr, i64 } %loop, 1
  %frame = extractvalue { ptr, ptr, ptr, i64 } %loop, 2
  %mode = extractvalue { ptr, ptr, ptr, i64 } %loop, 3
  $write_mode
  %fields = load %Call, ptr %call
  %all_scratch = extractvalue %Call %fields, 3
  %stride = extractvalue %Call %fields, 4
  %offset = mul i64 %seat, %stride
  %scratch = getelementptr i8, ptr %all_scratch, i64 %offset
  %start = and i64 %run, 67108863
  %kept = sub i64 %left, %count
  %skipped = select i1 %is_own, i64 0, i64 %kept
  %first = add i64 %start, %skipped
  %stop = add i64 %first, %count
  call void %kernel(ptr %frame, ptr %scratch, i64 %first, i64 %stop)
  %more = add i64 %done, %count
  br label %look
leave:
  ret i64 %done
}

; How many parts of a run a seat may take. A late worker may meet a loop that has no seat for it.
define internal i64 @left(i64 %run, i64 %seat) nounwind {
  %upper = lshr i64 %run, 26
  %difference = sub i64 %upper, %run
  %left = and i64 %difference, 67108863
  %seats = lshr i64 %run, 52
  %is_seated = icmp ult i64 %seat, %seats
  %allowed = select i1 %is_seated, i64 %left, i64 0
  ret i64 %allowed
}

; The caller waits for the end of its loop, and a worker for parts or for the end of the team.
define internal i1 @is_ready(ptr %team, i64 %seat) nounwind {
entry:
  %is_caller = icmp eq i64 %seat, 0
  br i1 %is_caller, label %caller, label %worker
caller:
  %unfinished_at = getelementptr %Team, ptr %team, i64 0, i32 2
  %unfinished = load atomic i64, ptr %unfinished_at seq_cst, align 8
  %is_over = icmp eq i64 %unfinished, 0
  ret i1 %is_over
worker:
  %run_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %seat, i32 1
  %closed_at = getelementptr %Own, ptr %team, i64 0, i32 2
  %run = load atomic i64, ptr %run_at seq_cst, align 8
  %closed = load atomic i64, ptr %closed_at seq_cst, align 8
  %left = call i64 @left(i64 %run, i64 %seat)
  %either = or i64 %left, %closed
  %is_wanted = icmp ne i64 %either, 0
  ret i1 %is_wanted
}

; Whoever clears another's flag releases that one's lock, so each release meets one acquire.
define internal void @wait(ptr %team, i64 %seat) nounwind {
entry:
  %lock_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %seat, i32 0
  %asleep = getelementptr %Seat, ptr %lock_at, i64 0, i32 2
  %sleeps_at = getelementptr %Seat, ptr %lock_at, i64 0, i32 3
  br label %begin
begin:
  ; Spin at length after 0, 1, 2, 4 ... 128 sleeps, and from then on after every 128.
  %sleeps = load i64, ptr %sleeps_at
  %fewer = sub i64 %sleeps, 1
  %common = and i64 %sleeps, %fewer
  %is_hopeful = icmp eq i64 %common, 0
  %patience = select i1 %is_hopeful, i64 4096, i64 32
  %was_ready = call i1 @is_ready(ptr %team, i64 %seat)
  br i1 %was_ready, label %leave, label %spin
spin:
  %spins = phi i64 [0, %begin], [%more, %count]
  $pause
  %is_ready = call i1 @is_ready(ptr %team, i64 %seat)
  br i1 %is_ready, label %paid, label %count
count:
  %more = add i64 %spins, 1
  %is_patient = icmp ult i64 %more, %patience
  br i1 %is_patient, label %spin, label %announce
paid:
  store i64 0, ptr %sleeps_at
  br label %leave
announce:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %is_ready_now = call i1 @is_ready(ptr %team, i64 %seat)
  br i1 %is_ready_now, label %retract, label %sleep
retract:
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %is_unseen = icmp eq i64 %flag, 1
  br i1 %is_unseen, label %leave, label %sleep
sleep:
  %acquire = load ptr, ptr %team
  %lock = load ptr, ptr %lock_at
  call i32 %acquire(ptr %lock, i32 1)
  %raised = add i64 %sleeps, 1
  %is_most = icmp eq i64 %raised, 256
  %wrapped = select i1 %is_most, i64 128, i64 %raised
  store i64 %wrapped, ptr %sleeps_at
  br label %begin
leave:
  ret void
}

define internal void @wake(ptr %team, i64 %seat) nounwind {
entry:
  %lock_at = getelementptr %Team, ptr %team, i64 0, i32 3, i64 %seat, i32 0
  %asleep = getelementptr %Seat, ptr %lock_at, i64 0, i32 2
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %is_asleep = icmp eq i64 %flag, 1
  br i1 %is_asleep, label %rouse, label %leave
rouse:
  %release_at = getelementptr %Own, ptr %team, i64 0, i32 1
  %release = load ptr, ptr %release_at
  %lock = load ptr, ptr %lock_at
  call void %release(ptr %lock)
  br label %leave
leave:
  ret void
}

declare i64 @llvm.umin.i64(i64, i64)
$declarations
""")

# Workers take on the caller's whole floating-point mode, whoever set it.
_X86 = {
    "pause": "call void @llvm.x86.sse2.pause()",
    "read_mode": """
        call void @llvm.x86.sse.stmxcsr(ptr %slot)
        %mode = load i64, ptr %slot""",
    "write_mode": """
        store i64 %mode, ptr %slot
        call void @llvm.x86.sse.ldmxcsr(ptr %slot)""",
    "declarations": """
        declare void @llvm.x86.sse2.pause()
        declare void @llvm.x86.sse.stmxcsr(ptr)
        declare void @llvm.x86.sse.ldmxcsr(ptr)""",
}
_ARM = {
    "pause": "call void @llvm.aarch64.isb(i32 15)",
    "read_mode": "%mode = call i64 @llvm.aarch64.get.fpcr()",
    "write_mode": "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    "declarations": """
        declare void @llvm.aarch64.isb(i32)
        declare i64 @llvm.aarch64.get.fpcr()
        declare void @llvm.aarch64.set.fpcr(i64)""",
}
_OTHER = {"pause": "", "read_mode": "%mode = add i64 0, 0", "write_mode": "", "declarations": ""}


def team_text(target: Target) -> str:
    """The module with ``share`` for callers, ``run`` for workers, and ``dismiss``."""
    family = target.triple.partition("-")[0]
    return _TEXT.substitute({"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(family, _OTHER))
