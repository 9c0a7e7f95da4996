"""Performance profiles and the probability of improvement, by the definitions of Agarwal et al. 2021."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import fql_trainer
from fql_trainer.reports.statistics import performance_profile, probability_of_improvement
from tests.helpers import PENDULUM, TINY, save

#: [tasks, runs], with ties.
FIRST, SECOND = (np.random.default_rng(runs).integers(0, 6, (4, runs)).astype(float) for runs in (10, 8))


def mann_whitney(first, second):
    return scipy.stats.mannwhitneyu(first, second, axis=-1).statistic.mean(-1) / first.shape[-1] / second.shape[-1]


def resampled(scores, rng):
    """[resamples, tasks, runs], each task's runs by themselves."""
    return np.take_along_axis(scores[None], rng.integers(scores.shape[1], size=(3_000, *scores.shape)), -1)


def test_the_probability_of_improvement_is_the_mean_of_mann_whitneys_statistic():
    found, rng = probability_of_improvement(FIRST, SECOND), np.random.default_rng(0)
    assert found.value == pytest.approx(mann_whitney(FIRST, SECOND))
    interval = np.percentile(mann_whitney(resampled(FIRST, rng), resampled(SECOND, rng)), [2.5, 97.5])
    assert [found.low, found.high] == pytest.approx(interval, abs=0.02)


def test_a_profile_is_the_share_of_all_runs_strictly_above_each_score():
    thresholds = np.arange(-1.0, 6)
    shares, *band = performance_profile(FIRST, thresholds)
    np.testing.assert_allclose(shares, [np.mean(threshold < FIRST) for threshold in thresholds])
    others = (resampled(FIRST, np.random.default_rng(0))[..., None] > thresholds).mean((1, 2))
    np.testing.assert_allclose(band, np.percentile(others, [2.5, 97.5], 0), atol=0.03)


@pytest.mark.slow
def test_the_report_compares_methods_over_its_datasets():
    save("a.npz"), save("b.npz", actions=np.linspace(-2, 0, 60)[:, None])
    keys = [*TINY, *PENDULUM, "env.min_return=-200", "env.max_return=0", "algo=bc", "hydra.sweep.dir=grid"]
    runs = fql_trainer.sweep(
        [*keys, "dataset.path=a.npz,b.npz", "dataset.reward_scale=2", "dataset.normalize=false,true", "seed=0,1,2"]
    )
    fql_trainer.report("grid")
    returns = np.reshape([run.summary["eval"]["return_mean"] for run in runs], (2, 2, 3))
    row = r"<tr><td><code>algo=bc(| dataset.normalize=false)</code></td><td><code>.*?figure.>([\d.]+) \("
    ((words, printed),) = re.findall(row, Path("grid/report.html").read_text())
    first = int(not words)
    assert float(printed) == pytest.approx(mann_whitney(returns[:, first], returns[:, 1 - first]), abs=0.006)
    assert {"performance_profiles", "probability_of_improvement"} <= {
        file.stem for file in Path("grid/figures").iterdir()
    }
