"""FQL's and SQAM's updates in plain JAX: the speed to beat. It imports nothing of this project, and runs by itself.

It prints the name of its device once it has made its first update. Then each line on standard input, a number of
seconds, starts a turn of that length, for which it prints the run-updates per second. With `--updates` it makes
that many and exits, to be timed from outside.

On 2 CPU cores it made 16 to 18 updates/s where the FQL authors' own code made 17 to 19.
"""

import argparse
import functools
import sys
import time
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

OBSERVATION, ACTION = 17, 6
ALPHA, DISCOUNT, TAU, RATE = 10.0, 0.99, 0.005, 3e-4
BUDGET, PENALTY, PESSIMISM = 0.5, 0.3, 0.5


def layers(key: Any, sizes: list[int], norm: bool = False) -> Any:
    made = []
    for layer_key, shape in zip(jax.random.split(key, len(sizes) - 1), pairwise(sizes), strict=True):
        made.append({"w": jax.nn.initializers.glorot_uniform()(layer_key, shape), "b": jnp.zeros(shape[1])})
    for layer in made[:-1] if norm else ():
        layer |= {"gain": jnp.ones_like(layer["b"]), "shift": jnp.zeros_like(layer["b"])}
    return made


def mlp(network: Any, *inputs: Any) -> Any:
    x = jnp.concatenate(inputs, -1)
    for layer in network[:-1]:
        x = jax.nn.gelu(x @ layer["w"] + layer["b"])
        if "gain" in layer:
            x = jax.nn.standardize(x, epsilon=1e-6) * layer["gain"] + layer["shift"]
    return x @ network[-1]["w"] + network[-1]["b"]


def values(critics: Any, observation: Any, action: Any) -> Any:
    return jax.vmap(lambda critic: mlp(critic, observation, action)[:, 0])(critics)


def cloning(flow: Any, s: Any, a: Any, key: Any) -> Any:
    eps, t = jax.random.normal(key, a.shape), jax.random.uniform(jax.random.fold_in(key, 1), (len(a), 1))
    return jnp.square(mlp(flow, s, (1 - t) * eps + t * a, t) - (a - eps)).mean()


def euler(flow: Any, s: Any, x: Any, steps: int) -> Any:
    for step in range(steps):
        x += mlp(flow, s, x, jnp.full_like(x[:, :1], step / steps)) / steps
    return x


def fql(weights: Any, target: Any, steered: Any, batch: Any, key: Any, flow_steps: int) -> Any:
    s, a, r, following = batch
    z, next_z = jax.random.normal(jax.random.fold_in(key, 2), (2, *a.shape))
    frozen = jax.lax.stop_gradient(weights)
    y = r + DISCOUNT * values(target["critic"], following, mlp(frozen["actor"], following, next_z).clip(-1, 1)).mean(0)
    action = mlp(weights["actor"], s, z)
    return (
        jnp.square(values(weights["critic"], s, a) - y).mean()
        + cloning(weights["flow"], s, a, key)
        + ALPHA * jnp.square(action - euler(frozen["flow"], s, z, flow_steps).clip(-1, 1)).mean()
        - values(frozen["critic"], s, action.clip(-1, 1)).mean()
    ), steered


def sqam(weights: Any, target: Any, steered: Any, batch: Any, key: Any, flow_steps: int) -> Any:
    (s, a, r, following), (multiplier, average), h = batch, steered, 1 / flow_steps
    noise = jax.random.normal(jax.random.fold_in(key, 2), (2 + flow_steps, *a.shape))
    actor = jax.lax.stop_gradient(weights["actor"])
    next_q = values(target["critic"], following, euler(actor, following, noise[0], flow_steps).clip(-1, 1))
    y, sample = r + DISCOUNT * (next_q.mean(0) - PESSIMISM * next_q.std(0)), euler(actor, s, noise[1], flow_steps)
    slope = jax.grad(lambda x: values(target["critic"], s, x.clip(-1, 1)).mean(0).sum())(sample)
    t = jnp.broadcast_to(h * jnp.arange(1, flow_steps + 1)[:, None, None], (flow_steps, len(a), 1))
    point = jnp.broadcast_to(s, (flow_steps, *s.shape)), (1 - t) * noise[2:] + t * sample, t
    delta, g_squared = mlp(weights["actor"], *point) - mlp(target["flow"], *point), 2 * (1 - t + h) / (t + h)
    sigma, q = jnp.sqrt(g_squared / (3 * multiplier)), values(weights["critic"], s, a)
    average = 0.9 * average + 0.1 * jnp.minimum((2 * h / g_squared * delta**2).sum((0, 2)).mean(), 2 * BUDGET)
    return (
        jnp.square(q - y).mean()
        + PENALTY * (values(weights["critic"], s, sample.clip(-1, 1)) - q).mean()
        + cloning(weights["flow"], s, a, key)
        + jnp.square(2 / sigma * delta - sigma * t * slope).sum((0, 2)).mean()
    ), jnp.stack([(multiplier * jnp.exp(0.005 * (average / BUDGET - 1))).clip(1e-4, 1e4), average])


LOSSES = {"fql": fql, "sqam": sqam}


def start(algorithm: str, hidden: list[int], key: Any) -> Any:
    keys, inputs = jax.random.split(key, 4), OBSERVATION + ACTION
    critic = jax.vmap(lambda key: layers(key, [inputs, *hidden, 1], norm=True))(jax.random.split(keys[0], 2))
    flow, actor = layers(keys[1], [inputs + 1, *hidden, ACTION]), layers(keys[2], [inputs, *hidden, ACTION])
    weights = {"critic": critic, "flow": flow, "actor": flow if algorithm == "sqam" else actor}
    target = {"critic": critic, "flow": flow} if algorithm == "sqam" else {"critic": critic}
    zeros = jax.tree.map(jnp.zeros_like, weights)
    return weights, target, jnp.array([1.0, 0.0]), zeros, zeros, jnp.zeros(()), keys[3]


def update(loss: Any, batch_size: int, flow_steps: int, state: Any, data: Any) -> Any:
    weights, target, steered, mean, square, count, key = state
    key, for_rows, for_noise = jax.random.split(key, 3)
    rows = jax.random.randint(for_rows, (batch_size,), 0, len(data[0]))
    batch = [column[rows] for column in data]
    (value, steered), gradient = jax.value_and_grad(loss, has_aux=True)(
        weights, target, steered, batch, for_noise, flow_steps
    )
    target = jax.tree.map(lambda old, new: old + TAU * (new - old), target, {name: weights[name] for name in target})
    count += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)

    def adam(w: Any, m: Any, v: Any) -> Any:
        return w - RATE * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

    return (jax.tree.map(adam, weights, mean, square), target, steered, mean, square, count, key), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--runs", "--batch-size", "--flow-steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--hidden", type=int, nargs="+", required=True)
    parser.add_argument("--algorithm", choices=LOSSES, default="fql")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--updates", type=int)
    options = parser.parse_args()
    shapes = [(options.rows, *width) for width in ([OBSERVATION], [ACTION], [], [OBSERVATION])]
    data = [jnp.tanh(jax.random.normal(jax.random.key(number), shape)) for number, shape in enumerate(shapes)]
    begin: Any = functools.partial(start, options.algorithm, options.hidden)
    step: Any = functools.partial(update, LOSSES[options.algorithm], options.batch_size, options.flow_steps)
    key = jax.random.key(0)
    if options.runs > 1:
        begin, step, key = jax.vmap(begin), jax.vmap(step, (0, None)), jax.random.split(key, options.runs)
    # A GPU, or a small network, needs many updates to a launch. For a large one on a CPU, that is a fifth slower.
    at_once = 1 if jax.default_backend() == "cpu" and max(options.hidden) > 256 else 100

    def many(state: Any, data: Any) -> Any:
        return jax.lax.scan(lambda state, _: step(state, data), state, length=at_once)

    advance = jax.jit(step) if at_once == 1 else jax.jit(many, donate_argnums=0)
    state, value = jax.block_until_ready(advance(jax.jit(begin)(key), data))
    if options.updates:
        for _ in range(options.updates // at_once - 1):
            state, value = advance(state, data)
        sys.exit(not jnp.isfinite(value).all())
    print(f"JAX {jax.__version__} on the {jax.default_backend().upper()}", flush=True)
    for seconds in map(float, sys.stdin):
        began, made = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            state, value = jax.block_until_ready(advance(state, data))
            made += at_once * options.runs
        assert jnp.isfinite(value).all()
        print(made / (time.perf_counter() - began), flush=True)


if __name__ == "__main__":
    main()
