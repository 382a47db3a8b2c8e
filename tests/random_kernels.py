"""Seeded random kernels that are well defined: no index, divisor or shift can go out of range, and nothing races."""

import random

SIZE = 6
INTEGERS = ["qd.i8", "qd.u8", "qd.i16", "qd.u16", "qd.i32", "qd.u32", "qd.i64", "qd.u64"]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.loops = 0

    def pick(self, *makers):
        return self.random.choice(makers)()

    def integer(self, depth=0):
        choice = self.random.choice
        if depth > 2 or self.random.random() < 0.2:
            return choice(
                ["a", "b", "i", "n", "ints[i]", "v[0]", "v[2]", "grid[i, 1]", str(self.random.randint(-9, 40))]
            )

        def inner():
            return self.integer(depth + 1)

        return self.pick(
            lambda: f"({inner()} {choice(['+', '-', '*', '&', '|', '^'])} {inner()})",
            lambda: f"({inner()} {choice(['+', '-', '*'])} {inner()})",
            lambda: f"({inner()} {choice(['//', '%'])} ((a & 7) + 1))",
            lambda: f"({inner()} {choice(['<<', '>>'])} ({inner()} & 15))",
            lambda: f"qd.{choice(['min', 'max'])}({inner()}, {inner()})",
            lambda: f"qd.i32({choice(INTEGERS)}(a + {inner()}) {choice('+*^')} {choice(INTEGERS)}(b))",
            lambda: f"qd.select({self.condition(depth + 1)}, {inner()}, {inner()})",
            lambda: f"v[({inner()} & 1) + 1]",
            lambda: f"table[{inner()} & 3]",
            lambda: f"{choice(['-', '~', 'qd.abs', 'qd.math.popcnt'])}(a + {inner()})",
        )

    def real(self, depth=0):
        choice = self.random.choice
        if depth > 2 or self.random.random() < 0.2:
            return choice(["x", "reals[i]", "qd.f32(a & 15)", f"{self.random.uniform(0.5, 3):.3f}"])

        def inner():
            return self.real(depth + 1)

        return self.pick(
            lambda: f"({inner()} {choice('+*-')} {inner()})",
            lambda: f"({inner()} / (1 + qd.abs({inner()})))",
            lambda: f"qd.{choice(['sin', 'cos', 'tanh'])}({inner()})",
            lambda: f"qd.sqrt(1 + qd.abs({inner()}))",
            lambda: f"qd.{choice(['min', 'max'])}({inner()}, {inner()})",
        )

    def condition(self, depth=1):
        first = (
            f"{self.integer(depth + 1)} {self.random.choice(['<', '<=', '==', '!=', '>'])} {self.integer(depth + 1)}"
        )
        return f"({first} {self.random.choice(['and', 'or'])} b > a)" if self.random.random() < 0.3 else f"({first})"

    def block(self, depth, in_loop=False):
        return ["    " + line for _ in range(self.random.randint(2, 4)) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        choice = self.random.choice
        self.loops += 1
        counter = f"k{self.loops}"
        makers = [
            lambda: [f"{choice('ab')} {choice(['=', '+=', '^='])} {self.integer()}"],
            lambda: [f"x = qd.tanh({self.real()}) + 2"],
            lambda: [f"v[{choice(['0', '2', f'{self.integer(2)} & 1'])}] = {self.integer()}"],
            lambda: [f"v = v * {self.integer(2)} + qd.Vector([a, b, i])"],
            lambda: [f"{choice(['ints[i]', 'grid[i, 0]', 'grid[i, 1]'])} {choice(['=', '+='])} {self.integer()}"],
            lambda: [f"qd.atomic_{choice(['add(total', 'max(top'])}[None], {self.integer()})"],
        ]
        if in_loop:
            makers.append(lambda: [f"if {self.condition()}:", f"    {choice(['break', 'continue'])}"])
        if depth < 2:
            makers += [
                lambda: [f"if {self.condition()}:", *self.block(depth + 1, in_loop), "else:", *self.block(2, in_loop)],
                lambda: [
                    f"for {counter} in range({self.integer(2)} & 3):",
                    f"    b += {counter}",
                    *self.block(depth + 1, True),
                ],
                lambda: [
                    f"{counter} = 0",
                    f"while {counter} < n:",
                    f"    {counter} += 1",
                    *self.block(depth + 1, True),
                ],
            ]
        return self.pick(*makers)


def kernel(seed):
    writer = _Writer(seed)
    loop = writer.random.choice([f"range({SIZE})", "ints", "reals", "range(ints.shape[0])"])
    body = [
        f"for i in {loop}:",
        "    a, b, x, v = ints[i], i + n, reals[i], qd.Vector([i, n, 3])",
        *writer.block(0),
        *writer.block(0),
        "    ints[i] = a - b + v[0] * 3 + v[1] * 5 + v[2]",
        "    reals[i] = x",
    ]
    head = f"@qd.kernel\ndef random_{seed}(ints: qd.types.ndarray(qd.i32, 1), n: qd.i32):\n"
    return head + "".join(f"    {line}\n" for line in body) + f"random_{seed}(fresh(), 3)\n"


def program_body(seeds):
    return f"""
reals, table = qd.field(qd.f32, {SIZE}), qd.field(qd.i32, 4)
grid, total, top = qd.field(qd.i32, ({SIZE}, 2)), qd.field(qd.i32, ()), qd.field(qd.i32, ())
def fresh():
    draw = np.random.default_rng(7)
    reals.from_numpy(draw.uniform(1, 2, {SIZE}).astype(np.float32))
    table.from_numpy(draw.integers(-50, 50, 4, dtype=np.int32))
    grid.from_numpy(draw.integers(-50, 50, ({SIZE}, 2), dtype=np.int32))
    return draw.integers(-99, 99, {SIZE}, dtype=np.int32)
""" + "".join(kernel(seed) for seed in seeds)
