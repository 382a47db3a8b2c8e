"""Random integer loops, written as MLIR and as LLVM IR, with what they must give worked out in Python."""

import operator
from dataclasses import dataclass, replace

LENGTH = 12
_MASK = (1 << 32) - 1
_OPERATIONS = {
    "add": ("addi", operator.add),
    "sub": ("subi", operator.sub),
    "mul": ("muli", operator.mul),
    "xor": ("xori", operator.xor),
    "and": ("andi", operator.and_),
    "or": ("ori", operator.or_),
    "udiv": ("divui", operator.floordiv),
    "urem": ("remui", operator.mod),
}
_COMMUTATIVE = ("add", "mul", "xor", "and", "or")
_GIVEN = ("element", "carried", "three", "seven")
"""The values that the first operation can use. The last two are the only divisors that are always safe."""


@dataclass(frozen=True)
class Loop:
    """Each turn computes `operations`, stores the last to `out`, and carries another to the next turn."""

    operations: tuple[tuple[str, str, str], ...]
    carries: str
    turns: int = LENGTH

    def with_operation(self, at, operation):
        return replace(self, operations=(*self.operations[:at], operation, *self.operations[at + 1 :]))

    def results(self, data):
        """None if it is undefined."""
        out, carried = [0] * LENGTH, 0
        for turn in range(self.turns):
            if turn >= LENGTH:
                return None
            values = {"element": data[turn], "carried": carried, "three": 3, "seven": 7}
            for at, (opcode, left, right) in enumerate(self.operations):
                if opcode in ("udiv", "urem") and not values[right]:
                    return None
                out[turn] = values[f"v{at}"] = _OPERATIONS[opcode][1](values[left], values[right]) & _MASK
            carried = values[self.carries]
        return carried, out

    def mlir(self):
        body = "".join(
            f"    %v{at} = arith.{_OPERATIONS[opcode][0]} %{left}, %{right} : i32\n"
            for at, (opcode, left, right) in enumerate(self.operations)
        )
        return f"""func.func @k(%out: memref<{LENGTH}xi32>, %data: memref<{LENGTH}xi32>) -> i32 {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %turns = arith.constant {self.turns} : index
  %zero = arith.constant 0 : i32
  %three = arith.constant 3 : i32
  %seven = arith.constant 7 : i32
  %result = scf.for %i = %c0 to %turns step %c1 iter_args(%carried = %zero) -> i32 {{
    %element = memref.load %data[%i] : memref<{LENGTH}xi32>
{body}    memref.store %v{len(self.operations) - 1}, %out[%i] : memref<{LENGTH}xi32>
    scf.yield %{self.carries} : i32
  }}
  return %result : i32
}}
"""

    def llvm(self):
        body = "".join(
            f"  %v{at} = {opcode} i32 %{left}, %{right}\n" for at, (opcode, left, right) in enumerate(self.operations)
        )
        return f"""define i32 @k(ptr %out, ptr %data) {{
entry:
  %three = add i32 3, 0
  %seven = add i32 7, 0
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %carried = phi i32 [ 0, %entry ], [ %{self.carries}, %loop ]
  %from = getelementptr i32, ptr %data, i32 %i
  %element = load i32, ptr %from
{body}  %to = getelementptr i32, ptr %out, i32 %i
  store i32 %v{len(self.operations) - 1}, ptr %to
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, {self.turns}
  br i1 %more, label %loop, label %end
end:
  ret i32 %{self.carries}
}}
"""


def loop(draw):
    names, operations = list(_GIVEN), []
    for at in range(8):
        opcode = draw.choice(list(_OPERATIONS))
        right = draw.choice(_GIVEN[2:] if opcode in ("udiv", "urem") else names)
        operations.append((opcode, names[-1] if at else "element", right))
        names.append(f"v{at}")
    return Loop(tuple(operations), draw.choice(names[len(_GIVEN) :]))


def legal_change(before, draw):
    at = draw.randrange(len(before.operations))
    opcode, left, right = before.operations[at]
    return before.with_operation(at, (opcode, right, left)) if opcode in _COMMUTATIVE else before


def planted_change(before, draw):
    """It may happen to change nothing."""
    at = draw.randrange(len(before.operations))
    opcode, left, right = before.operations[at]
    return draw.choice(
        [
            before.with_operation(at, (draw.choice(list(_OPERATIONS)), left, right)),
            before.with_operation(at, (opcode, left, draw.choice(_GIVEN))),
            before.with_operation(at, ("udiv", left, "carried")),
            replace(before, carries=f"v{at}"),
            replace(before, turns=LENGTH + draw.choice((-1, 1))),
        ]
    )
