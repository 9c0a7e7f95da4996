"""`shadow` says what a policy would have done in a newer log, and whether the system has changed."""

import json

import numpy as np
import pandas as pd
import pytest

import fql_trainer
from fql_trainer import UserError
from fql_trainer.cli.main import main
from scripts import plants
from tests.helpers import TINY

KEYS = ["dataset.columns.observation=[Room,Mode]", "dataset.columns.action=[Valve,Fan]"]


def log(rows=600, seed=0, modes=("away", "day", "night"), fans=("high", "low", "off")):
    rng = np.random.default_rng(seed)
    columns = {"episode": np.arange(rows) // 50, "Room": rng.normal(size=rows), "Mode": rng.choice(modes, rows)}
    return pd.DataFrame(columns | {"Valve": rng.uniform(0, 100, rows), "Fan": rng.choice(fans, rows)})


@pytest.mark.parametrize(
    "keys", [[], ["model.history=3", "model.history_actions=true", "dataset.max_change={Valve:9}"]]
)
def test_the_proposals_are_those_of_decide_with_the_actions_that_were_taken(keys):
    run = fql_trainer.train([*TINY, *KEYS, "algo=bc", *keys], log())
    newer = log(50, 1, modes=("night",), fans=("low", "off"))  # what it lacks must not renumber the rest
    newer.loc[20, "Room"], newer.loc[30:, "Room"] = 40, 0.5
    watched, policy = fql_trainer.shadow(run, data=newer), fql_trainer.load_policy(run)
    wanted = pd.concat([policy.decide(newer.iloc[n], applied=newer.iloc[n - 1] if n else None) for n in range(49)])
    assert watched.steps["proposed Valve"].tolist() == pytest.approx(wanted.Valve.tolist(), abs=1e-3)
    assert (watched.steps["proposed Fan"].tolist(), watched.steps.Fan.tolist()) == (
        wanted.Fan.tolist(),
        newer.Fan[:49].tolist(),
    )
    assert watched.steps.unfamiliar[[20, 48]].all()  # the second because the sensor has stuck
    assert watched.steps.fallback[20:25].all()
    assert (watched.drift, "has no rewards" in repr(watched).replace("\n", " ")) == (None, True)


def test_a_log_of_one_task_suits_a_policy_of_two():
    table = log().assign(job=np.repeat(["close", "open"], 300))
    table["Valve"] = np.where(table.job == "open", 90, 10) + table.Valve / 100
    run = fql_trainer.train(
        [*TINY, *KEYS, "algo=bc", "dataset.columns.task=job", "trainer.steps=300", "algo.lr=0.01"], table
    )
    assert fql_trainer.shadow(run, data=table[300:]).steps["proposed Valve"].min() > 70


def test_a_log_that_the_policy_cannot_read_is_refused():
    run = fql_trainer.train([*TINY, *KEYS, "algo=bc"], log())
    with pytest.raises(UserError, match="Mode holds 'party', but the policy knows only"):
        fql_trainer.shadow(run, data=log(modes=("day", "party")))
    with pytest.raises(UserError, match="No log is named"):
        fql_trainer.shadow(run)


@pytest.mark.slow
def test_an_ageing_catalyst_is_drift_and_another_day_is_not(capsys):
    plants.play(plants.Reactor(60, 0)).to_csv("old.csv", index=False)
    fql_trainer.train([*TINY, *plants.keys(plants.Reactor(1, 0)), "dataset.path=old.csv", "hydra.run.dir=run"])
    for activity in (1, 0.95):
        plants.play(plants.Reactor(10, 1, activity=activity)).to_csv("new.csv", index=False)
        capsys.readouterr()
        assert main(["shadow", "run", "dataset.path=new.csv", "--steps", "1000", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["drift"] == (activity < 1)
