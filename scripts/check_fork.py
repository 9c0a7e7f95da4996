"""Train on the fork task, whose right answers are known, and print how far FQL and two controls are from them.

python -m scripts.check_fork
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from fql_trainer import Policy, load_policy
from scripts import fork_task

DISCOUNT = 0.99
MAX_ACTION_MSE, MAX_CRITIC_MAE = 0.011, 0.005
STATES = 5_000


def errors(policy: Policy) -> dict[str, float]:
    """On fresh states of both stages: the MSE of the actor and of the flow policy alone, and the critic's MAE."""
    rng = np.random.default_rng(12345)
    states = np.concatenate([fork_task.states(rng, STATES, stage) for stage in (0, 1)])
    best = fork_task.best_action(states)
    noise = rng.standard_normal(best.shape, np.float32)
    miss = np.square(policy.act(states, noise=noise) - best)
    observation = policy.scaling.observation_in(policy.scaling.as_stored(torch.from_numpy(states)))
    steps = policy.agent.algorithm.model_dump()["flow_steps"]
    cloned = policy.scaling.action_out(policy.networks["flow"](observation, torch.from_numpy(noise), steps)).numpy()
    actions = fork_task.behaviour(rng, len(states))
    truth = fork_task.true_q(states, actions, DISCOUNT, float(miss[STATES:].mean()))
    return {
        "action_mse": float(miss.mean()),
        "flow_mse": float(np.square(cloned - best).mean()),
        "critic_mae": float(np.abs(policy.q(states, actions) - truth).mean()),
    }


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "fork.npz")
        subprocess.run([sys.executable, fork_task.__file__, data], check=True)
        print("| Run | Action MSE | Critic MAE | MSE of the flow policy alone | Seconds |\n|---|---|---|---|---|")
        for index, setting in enumerate(["seed=0", "seed=1", "seed=17", "algo.tau=0"]):
            folder, began = Path(scratch, str(index)), time.monotonic()
            command = ["experiment=fork", f"dataset.path={data}", f"hydra.run.dir={folder}", setting]
            subprocess.run([sys.executable, "-m", "fql_trainer", *command], check=True, stdout=sys.stderr)
            seconds = time.monotonic() - began
            found = errors(load_policy(folder))
            action, critic, flow = found["action_mse"], found["critic_mae"], found["flow_mse"]
            print(f"| `{setting}` | {action:.4f} | {critic:.4f} | {flow:.2f} | {seconds:.0f} |", flush=True)
            if setting == "algo.tau=0":
                passed &= critic >= 10 * MAX_CRITIC_MAE
            else:
                passed &= action <= MAX_ACTION_MSE and critic <= MAX_CRITIC_MAE and flow >= 10 * MAX_ACTION_MSE
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
