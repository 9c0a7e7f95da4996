"""`serve`, through a real WebSocket. The requests are packed here by the protocol's own rules."""

import contextlib
import signal
import subprocess
import sys
import urllib.request

import msgpack
import numpy as np
import pandas as pd
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import fql_trainer
from scripts.camera_reach import dataset
from tests.helpers import TINY, save

ROWS = np.random.default_rng(0).normal(size=(6, 3)).astype(np.float32)


def as_a_map(array):
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def ask(client, request):
    client.send(request if isinstance(request, bytes | str) else msgpack.packb(request, default=as_a_map))
    if isinstance(reply := client.recv(10), str):
        return reply
    reply = msgpack.unpackb(reply)
    if array := reply.get("actions"):
        reply["actions"] = np.frombuffer(array[b"data"], array[b"dtype"]).reshape(array[b"shape"])
    return reply


@pytest.fixture
def join():
    """Connects to a server, and reads its greeting."""
    with contextlib.ExitStack() as stack:

        def joined(url, **options):
            client = stack.enter_context(connect(url, proxy=None, **options))
            client.greeting = msgpack.unpackb(client.recv(10))
            return client

        yield joined


@pytest.fixture
def run():
    return fql_trainer.train([*TINY, save(), "model.history=3"])


def test_each_connection_has_its_own_history_until_it_is_reset(run, join):
    policies = [fql_trainer.load_policy(run) for _ in range(2)]
    with fql_trainer.serve(run, port=0) as server:
        clients = [join(server.url), join(server.url)]
        for step, row in enumerate(ROWS):
            for sign, client, policy in zip((1, -1), clients, policies, strict=True):
                if reset := step == 3 and sign == 1:
                    policy.reset()
                reply = ask(client, {"observation": sign * row, "seed": step, "reset": reset})
                np.testing.assert_array_equal(reply["actions"], [policy.act(sign * row, seed=step)])
        assert (reply["unfamiliar"] in (True, False), reply["server_timing"]["infer_ms"] > 0) == (True, True)
        assert ask(client, {"reset": True}) == {"reset": True}
        assert ask(client, {"observation": 100 * row})["unfamiliar"] is True


def test_names_cameras_tasks_and_chunks(join):
    arrays = dataset(4) | {"job": np.repeat(["left", "right"], 40)}
    keys = ["algo=bc", "algo.chunk=3", "algo.execute=2", "dataset.columns.task=job", "trainer.steps=2"]
    policy = fql_trainer.load_policy(fql_trainer.train([*TINY, *keys], arrays))
    seen = {name: arrays[f"observations/{name}"][5] for name in ("camera", "position")}
    wanted = [policy.act(seen, task="right") for _ in range(2)]
    with fql_trainer.serve(policy, port=0) as server:
        client = join(server.url)
        assert (client.greeting["action_horizon"], client.greeting["tasks"]) == (2, ["left", "right"])
        whole = {"observation": seen["position"], "camera": seen["camera"]}
        for request in (seen | {"prompt": "right"}, seen | {"job": "right"}, whole | {"task": "right"}):
            np.testing.assert_array_equal(ask(client, request)["actions"], wanted)


def test_a_logs_columns_and_a_choice(join):
    log = pd.DataFrame({"obs_heat": np.arange(40.0), "obs_mode": ["a", "b"] * 20, "action": np.arange(40) % 3})
    run = fql_trainer.train([*TINY, "algo=dqn", "dataset.reward=obs_heat"], log)
    with fql_trainer.serve(run, port=0) as server:
        reply = ask(join(server.url), {"obs_heat": 3, "obs_mode": "b", "action_mask": [False, False, True]})
    assert reply["actions"].tolist() == [[2]]


def test_a_bad_request_gets_its_cause_and_harms_no_other_client(run, join):
    bad = {
        "have shape (4,)": {"observation": np.zeros(4)},
        "NaN or infinity at index [1]": {"observation": [0, np.nan, 0]},
        "holds a batch": {"observation": ROWS},
        "under the key observation": {"state": ROWS[0]},
        "array of type object": {"observation": as_a_map(ROWS[0]) | {b"dtype": "O"}},
        "cannot be read (cannot reshape": {"observation": as_a_map(ROWS[0]) | {b"shape": [10**9]}},
        "cannot be read": b"\x80\x04\x95 a pickle",
        "not a msgpack map": "{}",
        "seed must be": {"observation": ROWS[0], "seed": "one"},
    }
    policy = fql_trainer.load_policy(run)
    with fql_trainer.serve(run, port=0, max_megabytes=0.01) as server:
        good = join(server.url)
        for message, request in bad.items():
            client = join(server.url)
            assert message in ask(client, request)
            with pytest.raises(ConnectionClosed):
                client.recv(10)
            actions = ask(good, {"observation": ROWS[len(message) % 6], "seed": 0})["actions"]
            np.testing.assert_array_equal(actions[0], policy.act(ROWS[len(message) % 6], seed=0))
        with pytest.raises(ConnectionClosed, match=r"message too big.*exceeds limit of 10000 bytes"):
            ask(join(server.url), {"observation": np.zeros(2_000)})
        assert "actions" in ask(good, {"observation": ROWS[0]})


def test_a_key_is_needed_beyond_loopback_and_web_pages_are_refused(run, join, monkeypatch):
    monkeypatch.delenv("FQL_TRAINER_API_KEY", raising=False)
    with pytest.raises(fql_trainer.UserError, match="needs a key"):
        fql_trainer.serve(run, host="0.0.0.0", port=0)
    monkeypatch.setenv("FQL_TRAINER_API_KEY", "secret")
    with fql_trainer.serve(run, port=0) as server:
        right = {"additional_headers": {"Authorization": "Api-Key secret"}}
        for options in (
            {},
            {"additional_headers": {"Authorization": "Api-Key é"}},
            right | {"origin": "http://a.test"},
        ):
            with pytest.raises(InvalidStatus, match=r"40[13]"):
                join(server.url, **options)
        assert "actions" in ask(join(server.url, **right), {"observation": ROWS[0]})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http{server.url[2:]}/healthz") as page:
            assert page.status == 200
        with pytest.raises(fql_trainer.UserError, match="Choose another --host or --port"):
            fql_trainer.serve(run, port=server.port)


@pytest.mark.slow
def test_the_command_serves_until_it_is_interrupted(run, join):
    command = [sys.executable, "-m", "fql_trainer", "serve", run.path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split(" at ")[1].partition(",")[0]
            assert ask(join(url), {"observation": ROWS[0]})["actions"].shape == (1, 1)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 130)
