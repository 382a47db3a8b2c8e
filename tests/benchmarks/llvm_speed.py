"""Time LLVM modules of three sizes, with their verdicts, in a warm process: `python tests/benchmarks/llvm_speed.py`."""

import time

import qdlab

STAGE = """define internal i32 @stage{n}(i32 %x) {{
entry:
  %sum = alloca i32
  store i32 {n}, ptr %sum
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %old = load i32, ptr %sum
  %scaled = mul i32 %old, 8
  %mixed = xor i32 %scaled, %x
  %new = add i32 %mixed, %i
  store i32 %new, ptr %sum
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, 50
  br i1 %more, label %loop, label %end
end:
  %result = load i32, ptr %sum
  ret i32 %result
}}
"""


def module(lines):
    count = lines // (STAGE.count("\n") + 1)
    calls = "".join(f"  %v{n + 1} = call i32 @stage{n}(i32 %v{n})\n" for n in range(count))
    stages = "".join(STAGE.format(n=n) for n in range(count))
    return f"{stages}define i32 @run(i32 %v0) {{\n{calls}  ret i32 %v{count}\n}}\n"


def seconds(lines):
    started = time.perf_counter()
    trace = qdlab.explore(module(lines))
    assert trace.verdict == "agrees", trace.message
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds(20)
    best = {lines: min(seconds(lines) for _ in range(runs)) for lines, runs in ((100, 3), (1000, 2), (10_000, 1))}
    for lines, taken in best.items():
        print(f"{lines:>6} lines: {taken:.2f} s")
    print(f"10,000 lines cost {best[10_000] / best[1000]:.1f} times 1,000")
