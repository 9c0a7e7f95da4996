"""Small regressions on a log's histories, which take a second or two."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from fql_trainer.data.dataset import Dataset
from fql_trainer.preprocessing.parts import Parts
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.replay.frames import Frames
from fql_trainer.replay.history import history_at
from fql_trainer.replay.rows import Stored, shared
from fql_trainer.support.device import threads_for

HIDDEN, STEPS, BATCH_SIZE, LEARNING_RATE = 64, 1_000, 128, 1e-2
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


def examples(dataset: Dataset, preprocessor: Preprocessor, numbers: Tensor) -> tuple[Parts, Tensor]:
    """The histories and actions of those transitions, as a `Replay` gives them. Importing that takes seconds."""
    rows = {("current", key): shared(values) for key, values in dataset.rows.current.items()}
    stored: Stored = {**rows, "action": shared(dataset.actions.values), "has_next_row": shared(dataset.has_next_row)}
    frames = Frames.of(preprocessor.stored_frames(dataset.rows.cameras), preprocessor.spec.observation)
    chosen = shared(dataset.index)[numbers]
    return history_at(stored, chosen, preprocessor.spec, frames), stored["action"][chosen]


def held_out_residuals(inputs: Tensor, targets: Tensor, held_out: Tensor, generator: torch.Generator) -> Tensor:
    """What a linear fit plus a network leave of the `held_out` rows' targets. They are fitted to the other rows."""
    with threads_for(flops=6 * BATCH_SIZE * HIDDEN * (HIDDEN + inputs.shape[-1])):
        (x, test_x), (y, test_y) = (
            [values[rows].flatten(0, -2) for rows in (~held_out, held_out)] for values in (inputs, targets)
        )
        return _residuals(x, y, test_x, test_y, generator)


def _residuals(x: Tensor, y: Tensor, test_x: Tensor, test_y: Tensor, generator: torch.Generator) -> Tensor:
    mean, scale = y.mean(0), y.std(0).clamp(min=1e-6)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        linear = nn.Linear(x.shape[1], y.shape[1])
        network = nn.Sequential(
            nn.Linear(x.shape[1], HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, y.shape[1]),
        )
    # `torch.optim.Adam` would import torch's compiler, which takes longer than this fit.
    weights: list[Tensor] = [*linear.parameters(), *network.parameters()]
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts, scaled = [torch.zeros(()) for _ in weights], (y - mean) / scale
    best = test_y - mean
    for step in range(1, STEPS + 1):
        rows = torch.randint(len(x), (BATCH_SIZE,), generator=generator)
        batch = x.index_select(0, rows)
        loss = nn.functional.mse_loss(linear(batch) + network(batch), scaled.index_select(0, rows))
        gradients, lr = list(torch.autograd.grad(loss, weights)), LEARNING_RATE * (1 - step / (STEPS + 1))
        with torch.no_grad():
            adam(weights, gradients, means, squares, [], counts, fused=True, lr=lr, **ADAM)
        if step % (STEPS // 10) == 0:  # little data is overfitted before the end
            with torch.no_grad():
                left = test_y - mean - scale * (linear(test_x) + network(test_x))
                best = torch.where(left.square().mean(0) < best.square().mean(0), left, best)
    return best
