"""`algebra.triangularise` as loops in LLVM assembly, for matrices too large to write out.

Written out, its length is the cube of the rows, and the time to compile it grows faster still.
"""

_TEXT = """
define internal void @lower{lanes}(ptr noalias %a, ptr noalias %l, i64 %n, i64 %m) #0 {{
entry:
  br label %row
row:
  %i = phi i64 [0, %entry], [%i1, %row.end]
  %i1 = add i64 %i, 1
  %im = mul i64 %i, %m
  %in = mul i64 %i, %n
  %ai = getelementptr {v}, ptr %a, i64 %im
  %li = getelementptr {v}, ptr %l, i64 %in
  %lii = getelementptr {v}, ptr %li, i64 %i
  store {v} zeroinitializer, ptr %lii
  %squares = call {v} @dot{lanes}(ptr %ai, ptr %ai, i64 %m)
  %taken = call {v} @dot{lanes}(ptr %li, ptr %li, i64 %i1)
  %floor = fmul {v} %taken, {tiny}
  %own = fcmp ogt {v} %squares, %floor
  %root = call {v} @llvm.sqrt.v{lanes}f64({v} %squares)
  %length = select <{lanes} x i1> %own, {v} %root, {v} zeroinitializer
  %inverse = fdiv {v} {one}, %root
  %gain = select <{lanes} x i1> %own, {v} %inverse, {v} zeroinitializer
  store {v} %length, ptr %lii
  %last = icmp eq i64 %i1, %n
  br i1 %last, label %done, label %below
below:
  %b = phi i64 [%i1, %row], [%b1, %below.end]
  %bm = mul i64 %b, %m
  %bn = mul i64 %b, %n
  %ab = getelementptr {v}, ptr %a, i64 %bm
  %lb = getelementptr {v}, ptr %l, i64 %bn
  %lbi = getelementptr {v}, ptr %lb, i64 %i
  %along = call {v} @dot{lanes}(ptr %ab, ptr %ai, i64 %m)
  %share = fmul {v} %along, %gain
  store {v} %share, ptr %lbi
  %times = fmul {v} %share, %gain
  %less = fneg {v} %times
  br label %column
column:
  %k = phi i64 [0, %below], [%k1, %column]
  %aik = getelementptr {v}, ptr %ai, i64 %k
  %abk = getelementptr {v}, ptr %ab, i64 %k
  %x = load {v}, ptr %aik
  %y = load {v}, ptr %abk
  %rest = call {v} @llvm.fmuladd.v{lanes}f64({v} %less, {v} %x, {v} %y)
  store {v} %rest, ptr %abk
  %k1 = add i64 %k, 1
  %columns = icmp slt i64 %k1, %m
  br i1 %columns, label %column, label %below.end
below.end:
  %b1 = add i64 %b, 1
  %rows = icmp slt i64 %b1, %n
  br i1 %rows, label %below, label %row.end
row.end:
  br label %row
done:
  ret void
}}
define internal {v} @dot{lanes}(ptr %p, ptr %q, i64 %m) #0 {{
entry:
  br label %term
term:
  %k = phi i64 [0, %entry], [%k1, %term]
  %before = phi {v} [zeroinitializer, %entry], [%sum, %term]
  %pk = getelementptr {v}, ptr %p, i64 %k
  %qk = getelementptr {v}, ptr %q, i64 %k
  %x = load {v}, ptr %pk
  %y = load {v}, ptr %qk
  %sum = call {v} @llvm.fmuladd.v{lanes}f64({v} %x, {v} %y, {v} %before)
  %k1 = add i64 %k, 1
  %more = icmp slt i64 %k1, %m
  br i1 %more, label %term, label %done
done:
  ret {v} %sum
}}"""


def definitions(lanes: int) -> set[str]:
    """`@lower<lanes>(a, l, n, m)` writes the root (n, n) of `a` (n, m), which it spoils."""
    v = f"<{lanes} x double>"
    one, tiny = (f"<{', '.join([f'double {x}'] * lanes)}>" for x in ("1.0", "1.0e-26"))
    return {
        _TEXT.format(lanes=lanes, v=v, one=one, tiny=tiny),
        f"declare {v} @llvm.sqrt.v{lanes}f64({v})",
        f"declare {v} @llvm.fmuladd.v{lanes}f64({v}, {v}, {v})",
    }
