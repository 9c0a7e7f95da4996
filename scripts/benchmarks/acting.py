"""How long exported policies take to act on one observation, on one core."""

import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime

from fql_trainer.policy.export import export
from fql_trainer.policy.policy import Policy
from fql_trainer.preprocessing.preprocessor import Preprocessor
from fql_trainer.specs import TaskSpec
from scripts.benchmarks.workload import ACTION, OBSERVATION, job_for

CONTENDERS = {"fql": "FQL's one-step actor", "flow_bc": "The flow policy's ten steps"}
CALLS = 200


def run(folder: Path, rounds: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    sessions = {}
    for name in CONTENDERS:
        policy = Policy(job_for([f"algo={name}"]).agent, Preprocessor(TaskSpec.flat(OBSERVATION, ACTION)))
        export(policy, folder / f"{name}.onnx", masked=False, deterministic=False)
        sessions[name] = onnxruntime.InferenceSession(folder / f"{name}.onnx", options)
    rng = np.random.default_rng(0)
    given = {"observation": rng.random((1, OBSERVATION), np.float32), "noise": rng.random((1, ACTION), np.float32)}
    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(rounds):
        for name, session in sessions.items():
            for _ in range(CALLS):
                began = time.perf_counter()
                session.run(None, given)
                times[name].append(1000 * (time.perf_counter() - began))
    fastest = statistics.median(times["fql"])
    print(f"onnxruntime {onnxruntime.__version__}, one thread, {rounds} turns of {CALLS} calls each\n")
    print("| | Median, ms | 99th percentile, ms | Ratio |\n|---|---|---|---|")
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"| {CONTENDERS[name]} | {median:.2f} | {np.quantile(samples, 0.99):.2f} | {median / fastest:.1f} |")
