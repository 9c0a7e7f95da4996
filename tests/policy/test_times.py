"""The times of the rows that a policy is given: their zones and units, and the gaps between them."""

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.data.task import load_task
from fql_trainer.preprocessing.fitting import fit_preprocessor
from tests.helpers import TINY, settings

WINTER = pd.date_range("2024-01-01", periods=48, freq="h", tz="Europe/Berlin")
YEAR = pd.date_range("2024-01-01", periods=365, freq="D", tz="Europe/Berlin")
#: It is 14:00 in Berlin.
NOON = pd.Timestamp("2024-07-01 12:00", tz="UTC")
ELSEWHERE = [NOON, NOON.tz_convert("America/New_York"), "2024-07-01T14:00:00+02:00", "2024-07-01 12:00Z"]


def hour_on_the_clock_of(times):
    chosen, rng = settings("dataset.clock=day"), np.random.default_rng(0)
    log = pd.DataFrame({"time": times, "obs": rng.random(len(times)), "action": rng.random(len(times))})
    preprocessor = fit_preprocessor(load_task(chosen.dataset, chosen.env, log).dataset, chosen.dataset)
    return lambda time: round(24 * float(preprocessor.read_observations({"time": time, "obs": 0.5})[1]), 3)


@pytest.mark.parametrize(
    ("times", "given", "hour"),
    [
        (WINTER.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"), ELSEWHERE, 12),
        (WINTER.as_unit("s").astype("int64"), [*ELSEWHERE, NOON.timestamp(), NOON.timestamp() * 1000], 12),
        (WINTER.as_unit("ms").astype("int64"), [*ELSEWHERE, NOON.timestamp(), NOON.value], 12),
        (WINTER, [*ELSEWHERE, "2024-07-01 14:00"], 14),
        (YEAR.map(pd.Timestamp.isoformat), ["2024-07-01T14:00:00+02:00", "2024-01-01T14:00+01:00"], 14),
        (WINTER.map(pd.Timestamp.isoformat), [NOON.tz_convert("Europe/Berlin"), "2024-07-01 14:00"], 14),
        (WINTER.tz_localize(None), [NOON.tz_convert("Europe/Berlin"), "2024-07-01 14:00"], 14),
    ],
    ids=["UTC", "seconds", "milliseconds", "a named zone", "two offsets", "one offset", "no zone"],
)
def test_one_instant_is_one_time_of_day(times, given, hour):
    assert set(map(hour_on_the_clock_of(times), given)) == {hour}


def test_a_time_that_the_logs_clock_cannot_be_known_for_is_refused():
    with pytest.raises(UserError, match=r"the log had only the offset \+01:00"):
        hour_on_the_clock_of(WINTER.map(pd.Timestamp.isoformat))(NOON)
    with pytest.raises(UserError, match="which is not a time"):
        hour_on_the_clock_of(45_292 + np.arange(48) / 24)(NOON.timestamp())


@pytest.mark.parametrize(("keys", "longest"), [([], 1), (["dataset.max_gap=600"], 10)])
def test_each_systems_history_restarts_after_a_gap(keys, longest):
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01 12:00")
    log = pd.DataFrame({"time": pd.date_range(start, periods=60, freq="min"), "obs": rng.random(60)})
    run = fql_trainer.train([*TINY, "algo=bc", "model.history=3", *keys], data=log.assign(action=rng.random(60)))
    policy = fql_trainer.load_policy(run)
    fresh = policy.decide({"obs": 0.9}).action[0]
    policy.reset()
    policy.decide(pd.DataFrame({"time": [start] * 4, "obs": 0.1}))
    later = start + pd.to_timedelta([1, longest, longest + 1, -5], "min")
    actions = policy.decide(pd.DataFrame({"time": later, "obs": 0.9})).action
    assert np.isclose(actions, fresh, atol=1e-6).tolist() == [False, False, True, True]
