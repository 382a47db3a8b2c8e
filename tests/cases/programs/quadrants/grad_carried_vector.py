"""Start from (p, q) = (s, 1) and apply (p, q) -> (p * p, q + p) three times, so q = 1 + s + s^2 + s^4.
At s = 2 the gradient is 1 + 2s + 4s^3 = 37."""

import quadrants as qd

qd.init(qd.cpu, offline_cache=False, ad_stack_experimental_enabled=True)

seed = qd.field(qd.f32, shape=1, needs_grad=True)
result = qd.field(qd.f32, shape=1, needs_grad=True)
rounds = qd.field(qd.i32, shape=())


@qd.kernel
def iterate():
    for i in range(1):
        state = qd.Vector([seed[i], 1.0])
        for _ in range(rounds[None]):
            state = qd.Vector([state[0] * state[0], state[1] + state[0]])
        result[i] = state[1]


seed[0] = 2.0
rounds[None] = 3
iterate()
result.grad[0] = 1.0
iterate.grad()
print(seed.grad[0])
