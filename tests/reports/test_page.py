import csv
import html
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from fql_trainer.cli.main import main
from fql_trainer.config.compose import compose
from fql_trainer.config.repeat import overrides_for, what_differs
from fql_trainer.reports.charts import band
from fql_trainer.reports.results import read_studies
from fql_trainer.reports.statistics import RESAMPLES, iqm
from fql_trainer.runs.folder import runs_under
from fql_trainer.runs.settings import RunSettings
from tests.helpers import PENDULUM, TINY, save, summary

NAME = "<script>alert(1) & $x^2$ 'é'.npz"


@pytest.mark.slow
def test_the_page_and_the_table_of_a_sweep_on_two_datasets():
    save(NAME), save("other.npz", rewards=np.arange(60.0))
    common = ["-m", *TINY, *PENDULUM, "env.min_return=-200", "env.max_return=0", "algo=bc", "eval.every=10"]
    assert main([*common, f"dataset.path={NAME}", "seed=0,1,2", "algo.lr=0.01,1e38", "hydra.sweep.dir=one"]) == 1
    assert main([*common, "dataset.path=other.npz", "seed=0,1", "algo.lr=0.01", "hydra.sweep.dir=two"]) == 0
    assert main(["report", "one", "two", "one/0"]) == 0

    page = Path("one/report.html").read_text()
    assert "<script" not in page
    assert NAME in html.unescape(page)
    assert {source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', page)} == {"data:"}
    evaluations = [[summary(run)["eval"] for run in runs] for runs in (["one/0", "one/2", "one/4"], ["two/0", "two/1"])]
    returns = [each["return_mean"] for each in evaluations[0]]
    assert f"{np.mean(returns):.1f} ({min(returns):.1f} to {max(returns):.1f})" in page
    pooled = sorted(each["normalized_score"] for task in evaluations for each in task)
    assert re.search(rf"Over all 2 datasets.*?{np.mean(pooled[1:4]):.1f} \(", page, re.DOTALL)
    assert "3 diverged" in page

    steps, values = band(read_studies(runs_under(Path("one")))[0].settings[0], "eval/return_mean")
    assert (steps.tolist(), values[:, 1].tolist()) == ([10, 20], returns)

    with Path("one/results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["setting"], float(rows[0]["return_mean"])) == (8, "algo=bc algo.lr=0.01", returns[0])
    assert main([*shlex.split(rows[1]["command"])[1:], "hydra.run.dir=again"]) == 0
    assert summary("again")["eval"] == pytest.approx(summary("one/2")["eval"], abs=1e-2)


def test_a_run_without_a_simulator_or_with_a_name_like_a_formula(run_folder):
    Path("run").mkdir()
    for name in ("config.yaml", "metrics.jsonl", "summary.json"):
        text = (run_folder / name).read_text()
        Path("run", name).write_text(re.sub(r'"name": ".*"', '"name": "=1+1"', text))
    assert main(["report", "run"]) == 0
    assert "fql-trainer rank" in Path("run/report.html").read_text()
    assert ",'=1+1," in Path("run/results.csv").read_text()


@pytest.mark.parametrize(
    "overrides",
    [
        "experiment=td3_bc env=hopper seed=3 logger=none",
        "algo=dqn mixer=qmix env=simple_spread model/critic=recurrent mixer.width=8 +env.kwargs.N=4",
        "env=halfcheetah experiment=quickstart model.critic.hidden=[7] algo.max_grad_norm=1e-05 env.behaviour=null",
        "env=halfcheetah dataset.recorded=true model.hidden=[512,512,512,512] algo.alpha=100.0 trainer.compile=auto",
        "dataset.columns.observation=[a*,7] dataset.time_format=%d.%m logger.group='true' dataset.decimal=,",
    ],
)
def test_the_command_that_repeats_a_run_gives_its_config(overrides):
    settings = RunSettings.parse(compose(overrides.split())[0])
    assert RunSettings.parse(compose(overrides_for(settings))[0]) == settings


def test_a_label_names_what_differs_and_nothing_else():
    configs = [
        RunSettings.parse(compose(words.split())[0]) for words in ("algo.alpha=3 seed=1", "model.hidden=[8]", "algo=bc")
    ]
    assert what_differs(configs[:2]) == [
        "algo.alpha=3 model.hidden=[512,512,512,512]",
        "algo.alpha=10.0 model.hidden=[8]",
    ]
    assert what_differs(configs[::2]) == ["algo=fql", "algo=bc"]


def test_the_interval_resamples_within_tasks():
    assert iqm([[1.0] * 4, [5.0] * 4]) == (3, 3, 3)
    scores = np.random.default_rng(0).normal(size=(2, 10))
    picks = np.random.default_rng(1).integers(10, size=(20_000, 2, 10))
    by_hand = np.sort(np.take_along_axis(scores[None], picks, 2).reshape(-1, 20))[:, 5:15].mean(1)
    assert iqm(scores)[1:] == pytest.approx(np.percentile(by_hand, [2.5, 97.5]), abs=0.02)


def test_the_interquartile_mean_and_its_interval_are_scipys():
    tasks = [np.random.default_rng(runs).normal(size=runs) for runs in (3, 5, 10)]

    def statistic(*samples, axis=-1):
        return scipy.stats.trim_mean(np.concatenate(samples, axis), 0.25, axis=axis)

    interval = scipy.stats.bootstrap(tasks, statistic, n_resamples=RESAMPLES, method="percentile", rng=0)
    assert iqm(tasks) == pytest.approx((statistic(*tasks), *interval.confidence_interval))
