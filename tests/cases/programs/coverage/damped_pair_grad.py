"""Apply (a, b) -> (a + b, a - b) / 2 four times to (s, 3 s): that gives (s, 3 s) / 4. The sum has gradient 1."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False, ad_stack_experimental_enabled=True)

seed = qd.field(qd.f32, shape=1, needs_grad=True)
result = qd.field(qd.f32, shape=1, needs_grad=True)
rounds = qd.field(qd.i32, shape=())
damping = qd.field(qd.f32, shape=())


@qd.kernel
def mix():
    for i in range(1):
        pair = qd.Vector([seed[i], 3.0 * seed[i]])
        d = damping[None]
        for _ in range(rounds[None]):
            pair = qd.Vector([pair[0] + pair[1], pair[0] - pair[1]])
            pair = pair / d
        result[i] = pair[0] + pair[1]


seed[0], rounds[None], damping[None] = 2.0, 4, 2.0
mix()
result.grad[0] = 1.0
mix.grad()
print(seed.grad[0])
