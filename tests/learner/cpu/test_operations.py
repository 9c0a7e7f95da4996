"""Each operation of the CPU's back end against torch, on odd shapes, strides and values."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

from fql_trainer.learner import cpu, products, tracing
from fql_trainer.support import torch_internals

INF, NAN = torch.inf, torch.nan


def on_kernels(function, *inputs, threads=1, bfloat16=False):
    """What `function` returns, and the operations that had no kernel."""
    results = [torch.zeros_like(result) for result in as_list(function(*inputs))]

    def into_results(*tensors):
        for out, value in zip(tensors, as_list(function(*tensors[len(results) :])), strict=False):
            out.copy_(value)

    graph = tracing.trace(into_results, [*results, *inputs])
    rounded = products.rounded(graph, []) if bfloat16 else ()
    executable = cpu.Executable([graph], [[*results, *inputs]], threads, bfloat16=rounded)
    executable.run()
    executable.run()  # nothing may be left over from the step before
    return results, executable.unknown


def as_list(values):
    return [values] if isinstance(values, torch.Tensor) else list(values)


def assert_as_torch(function, *inputs, unknown=(), atol=1e-5, rtol=1e-5):
    results, missing = on_kernels(function, *inputs)
    torch.testing.assert_close(results, as_list(function(*inputs)), atol=atol, rtol=rtol, equal_nan=True)
    assert missing == list(unknown)


def strided(rng, *shape):
    """Normal numbers, with their axes in any order in memory, and sometimes gaps between them."""
    order, step = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 1, 2])
    stored = torch.randn(*(step * shape[axis] + 1 for axis in order))
    return stored[(slice(1, None, step),) * len(shape)].permute(*map(order.index, range(len(shape))))


def with_gradients(function):
    def both(*inputs):
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = function(*leaves)
        return [result.detach(), *torch.autograd.grad(result.sin().sum(), leaves, materialize_grads=True)]

    return both


def written_in_place(x, y):
    z = torch.zeros_like(x)
    z[:, 1:] += y[:, :-1]
    same = z * 1
    z[0] = 3
    return z.mul_(x) + same


#: Functions of two tensors of one shape, with at least two axes. Each is tested with its gradient.
DIFFERENTIABLE = {
    "arithmetic": lambda x, y: torch.add(x * y, 1 - x, alpha=2) / (y.square() + 1) - x**3 + y.abs().sqrt() * x.sign(),
    "broadcasts": lambda x, y: x * y[:1] + y[..., :1] * x.mean() + torch.addcmul(x, y[0], x, value=0.5),
    "bounds": lambda x, y: x.clamp(-0.5, 0.3) + torch.maximum(x, y) + torch.minimum(x, y).relu() + x.lerp(y, 0.7),
    "choices": lambda x, y: torch.where((x > y) & ~(x <= 0) | (y >= 1), x, 2 * y).masked_fill(y < -1, 4),
    "activations": lambda x, y: F.gelu(x, approximate="tanh") + F.silu(y) + x.tanh() * y.sigmoid() + F.elu(x),
    "decomposed": lambda x, y: F.gelu(x) + F.softplus(y) + F.leaky_relu(x) + F.huber_loss(x, y) + F.mish(x),
    "rarer": lambda x, y: (x.exp() + 1).log() * y.cos() + (y.abs() + 1).rsqrt() + (y.abs() + 1) ** x + x.floor(),
    "softmax": lambda x, y: x.softmax(-1) + y.log_softmax(0) + x.logsumexp(1, keepdim=True),
    "sums": lambda x, y: x.sum(0) + y.mean((0, -1), keepdim=True) + x.amax(-1, keepdim=True) + y.amin() + x.var(0),
    "layer_norm": lambda x, y: (
        F.layer_norm(x, x.shape[-1:]) + F.layer_norm(y, y.shape[-1:], *[x.flatten(0, -2)[0]] * 2)
    ),
    "joins": lambda x, y: torch.cat([x, y[..., :0], y.exp()], -1)[..., 1::2] + torch.stack([x, y], 1)[:, -1],
    "parts": lambda x, y: x.roll(1, -1) + sum(part.sum() for part in y.chunk(2, 0)) + x.flatten().view_as(x),
    "products": lambda x, y: (x @ y.mT) @ y / 10 + F.linear(x, y.flatten(0, -2), x.flatten(0, -2)[:, 0])[..., :1],
    "vectors": lambda x, y: x.flatten(0, -2)[0] @ y.flatten(0, -2).T + (x.flatten() @ y.flatten()).exp().clamp(max=1),
    "in_place": written_in_place,
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_operations_and_their_gradients(name):
    rng = random.Random(name)
    for shape in [(33, 64), (2, rng.randint(17, 40), rng.randint(3, 40))]:
        inputs = [strided(rng, *shape) if len(shape) > 2 else torch.randn(shape) for _ in range(2)]
        assert_as_torch(with_gradients(DIFFERENTIABLE[name]), *inputs, atol=3e-4, rtol=1e-4)


def test_functions_are_accurate_over_their_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 20_001), torch.logspace(-20, 1.9, 999), -torch.logspace(-20, 1.9, 999)])
    x = torch.cat([x, torch.tensor([-1e6, -1e3, -88, 0, 88.5, 89, 1e3, 1e6, NAN])])
    for function, atol in [(torch.exp, 1e-37), (torch.expm1, 0), (torch.tanh, 0), (torch.sigmoid, 1e-37)]:
        (result,), _ = on_kernels(function, x)
        torch.testing.assert_close(result, function(x.double()).float(), atol=atol, rtol=5e-7, equal_nan=True)
    for activation in (lambda x: F.gelu(x, approximate="tanh"), F.silu):

        def with_slope(x, activation=activation):
            value = activation(leaf := x.detach().requires_grad_())
            return value.detach(), torch.autograd.grad(value.sum(), leaf)[0]

        exact = [each.float() for each in with_slope(x.double())]
        torch.testing.assert_close(on_kernels(with_slope, x)[0], exact, atol=2e-6, rtol=1e-6, equal_nan=True)


def test_a_dead_gelu_gives_exactly_nothing_as_in_torch():
    gelu = with_gradients(lambda x: F.gelu(x, approximate="tanh"))
    assert_as_torch(gelu, torch.linspace(-30, -5.5, 100), atol=0, rtol=0)


def test_nan_and_infinity_spread_as_in_torch():
    special = torch.tensor([NAN, INF, -INF, 0, 1, -1] * 3)
    x, y = special[:, None].repeat(1, 18), special.repeat(18, 1)

    def everything(x, y):
        extremes = [x.amax(0), x.amin(1), y.amax(1), y.amin(0), y.argmax(1), y[:, 1:6].argmin(1), (x + y).sum(1)]
        pairs = [torch.maximum(x, y), torch.minimum(x, y), x.clamp(-1, 1), x.relu(), x.exp(), x.tanh(), x / y]
        return [*extremes, *pairs, x == y, x != y, x < y, x >= y, x.isnan(), torch.where(y > 0, x, 0), x.sign()]

    assert_as_torch(everything, x, y)


def test_whole_numbers_are_exact_and_flags_count():
    numbers, flags = 2**40 + torch.randint(-9, 9, (20, 5)), torch.rand(20, 5) < 0.4

    def everything(n, flag):
        whole = [n + 1, (n - 2**40) // 4, n.clamp_min(2**40), torch.minimum(n, n.roll(1, 0)), n == 2**40, -n]
        return [*whole, flag.cumsum(-1), flag.sum(0), flag.any(1), flag.all(1), flag.float() * 2.5, (n > 2**40) * n]

    assert_as_torch(everything, numbers, flags, atol=0, rtol=0)


def test_what_has_no_kernel_is_left_to_torch():
    def odd(x, index):
        ordered = x.sort(-1).values
        ordered.scatter_(1, index, 7.0)
        given = torch.add(x, ordered, out=torch.empty_like(x)).transpose_(0, 1) * 2
        return given, ordered.gather(0, index) + 1, (x.double() ** 2).float(), x[:, :0].sum(1), index.sum(0)

    unknown = ["_to_copy", "add", "gather", "pow", "scatter_", "sort", "sum"]
    assert_as_torch(odd, torch.randn(40, 6), torch.randint(6, (40, 3)), unknown=unknown)


def test_a_change_in_place_is_dropped_only_if_nothing_can_see_it():
    def program(x, y):
        (x @ y).relu_()
        total = x + y
        total[:2].mul_(2)
        total.chunk(2)[1].neg_()
        total.add_(1).mul_(3)
        return total

    inputs = torch.randn(4, 4), torch.randn(4, 4)
    assert tracing.count_flops(tracing.trace(program, inputs)) == 0
    assert_as_torch(program, *inputs)


def test_an_error_in_torch_reaches_the_caller():
    x, index = torch.randn(4, 4), torch.zeros(4, 4, dtype=torch.long)
    graph = tracing.trace(lambda x, index: (x.copy_(x.gather(0, index)), None)[1], [x, index])
    executable = cpu.Executable([graph], [[x, index]], threads=2)
    index += 9
    with pytest.raises(RuntimeError, match="out of bounds"):
        executable.run()


def test_calling_torch_leaves_later_threads_their_number_of_cores():
    torch.set_num_threads(3)
    on_kernels(lambda x: x.sort().values, torch.randn(4, 4), threads=2)
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == 3


def test_an_interrupt_before_the_first_thread_begins_leaves_no_helper_waiting(monkeypatch):
    x, out = torch.randn(512, 512), torch.zeros(512, 512)
    graph = tracing.trace(lambda x, out: (out.copy_(x @ x), None)[1], [x, out])
    executable, submit, helping = cpu.Executable([graph], [[x, out]], threads=2), ThreadPoolExecutor.submit, []

    def interrupted(*given):
        helping.append(submit(*given))
        raise KeyboardInterrupt

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        executable.run()
    assert [helper.done() for helper in helping] == [True]


#: One CPU tries the vectors and the tiles of the others, without their instructions.
GEOMETRIES = {"this": "", "avx512": "-DLANES=16 -DPANEL=4", "arm": "-DLANES=4 -DPANEL=4"}


@pytest.mark.parametrize(
    "geometry", [pytest.param(name, marks=[pytest.mark.slow] * (name != "this")) for name in GEOMETRIES]
)
def test_products_of_any_shape_and_layout_in_both_precisions(geometry, monkeypatch):
    monkeypatch.setenv("CC", f"{cpu.library.compiler()} {GEOMETRIES[geometry]}".strip())
    monkeypatch.setattr(torch_internals, "cpu_has_amx", lambda: False)
    rng, sizes = random.Random(0), [1, 2, 5, 6, 8, 9, 16, 23, 64, 70, 130, 256]
    for depth in [*sizes, 1100]:
        rows, columns, batch = rng.choice(sizes), rng.choice(sizes), rng.choice([(), (3,)])
        left, right = strided(rng, *batch, rows, depth), strided(rng, *batch, depth, columns)
        multiply = torch.bmm if batch else torch.mm
        assert_as_torch(multiply, left, right, atol=1e-5 * depth)
        exact = multiply(*(x.bfloat16().float() if depth % 2 == 0 else x for x in (left, right)))
        (rounded,), _ = on_kernels(multiply, left, right, bfloat16=True)
        torch.testing.assert_close(rounded, exact, atol=1e-5 * depth, rtol=1e-5)
    for name in ("activations", "sums", "layer_norm", "joins"):
        assert_as_torch(with_gradients(DIFFERENTIABLE[name]), *torch.randn(2, 37, 41), atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_large_products_go_to_the_matrix_units_of_a_cpu_that_has_them(batch, monkeypatch):
    monkeypatch.setattr(torch_internals, "cpu_has_amx", lambda: True)
    monkeypatch.setattr(products, "LARGE_PRODUCT", 0)
    x, weight = torch.randn(*batch, 256, 8), torch.randn(*batch, 8, 8)
    results, unknown = on_kernels(lambda x, w: (x @ w, x @ w.mT, x.mT @ x), x, weight, threads=2, bfloat16=True)
    x, weight = x.bfloat16().float(), weight.bfloat16().float()
    torch.testing.assert_close(results, [x @ weight, x @ weight.mT, x.mT @ x], atol=0.01, rtol=0.01)
    assert all(torch.equal(result, result.bfloat16().float()) for result in results)  # as only torch rounds them
    assert unknown == []


@pytest.mark.parametrize("frames", [5, 96])
def test_convolutions_and_pooling_in_blocks_of_frames(frames):
    def encoder(x, weight, bias):
        return F.max_pool2d(F.conv2d(x.movedim(-1, 1), weight, bias, padding=1).relu(), 3, 2, ceil_mode=True)

    inputs = torch.randn(frames, 6, 6, 3), torch.randn(4, 3, 3, 3), torch.randn(4)
    assert_as_torch(with_gradients(encoder), *inputs, atol=1e-3, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_give_torchs_result_on_any_number_of_threads(seed, monkeypatch):
    """Transposes, slices and writes in place make one thread's rows depend on another's."""
    for name in ("executable.WORTH_SHARING", "executable.WORTH_WAKING", "schedule.CHEAPEST_PIECE"):
        monkeypatch.setattr(f"fql_trainer.learner.cpu.{name}", 1)
    steps = [
        lambda x, y: x + y.T,
        lambda x, y: (x @ y / 8).tanh(),
        lambda x, y: x - y.mean(0),
        lambda x, y: x * y.amax(1, keepdim=True).sigmoid(),
        lambda x, y: torch.cat([x[32:], y[:32]]),
        lambda x, y: torch.cat([x[:, :7], y[:, 7:]], 1),
        lambda x, y: x.reshape(2, 32, 64).transpose(0, 1).reshape(64, 64) + y,
        lambda x, y: x.add_(y.sin()),
        lambda x, y: (x[16:].mul_(y[:48].cos()), x)[1],
        lambda x, y: F.layer_norm(x, [64]) + y.roll(3, 0),
    ]

    def program(*inputs):
        rng, values = random.Random(seed), [x.clone() for x in inputs]
        for _ in range(30):
            values.append(rng.choice(steps)(rng.choice(values[-3:]), rng.choice(values)))
        return values[seed % 3 :: 3]

    inputs = torch.randn(2, 64, 64).clone().unbind()
    alone = on_kernels(program, *inputs)[0]
    torch.testing.assert_close(alone, program(*inputs), atol=1e-3, rtol=1e-3)
    for threads in (2, 5):
        torch.testing.assert_close(on_kernels(program, *inputs, threads=threads)[0], alone, atol=0, rtol=0)
