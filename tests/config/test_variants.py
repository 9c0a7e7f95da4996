"""A subclass of an algorithm replaces one term, and has its parent's YAML files."""

from typing import ClassVar

import pytest
import torch
from hydra.core.config_store import ConfigStore

import fql_trainer
from fql_trainer import algorithms
from fql_trainer.algorithms import FQL, FQLLoss, FQLLosses, PerRun, register_algorithm
from fql_trainer.config.compose import compose
from fql_trainer.config.location import options
from tests.helpers import TINY, job, spec_for


class ScaledLosses(FQLLosses):
    effort: torch.Tensor


class ScaledLoss(FQLLoss):
    outputs = ScaledLosses

    def distillation(self, action, teacher):
        return self.factor * super().distillation(action, teacher)

    def actor_terms(self, batch):
        return super().actor_terms(batch) | {"effort": batch.mean(batch.action.abs().mean(-1))}


@register_algorithm("scaled_fql")
class ScaledFQL(FQL):
    loss_class: ClassVar = ScaledLoss
    factor: PerRun[float] = 2.0

    def loss(self, networks):
        loss = super().loss(networks)
        loss.add_scalar("factor", self.factor)
        return loss


def without_names(config):
    return config | {"algo": {key: value for key, value in config["algo"].items() if key not in ("name", "factor")}}


@pytest.mark.parametrize("keys", [["env=door_expert"], ["env=halfcheetah", "experiment=quickstart"]])
def test_it_has_its_parents_defaults_and_presets(keys):
    own, parents = (compose([f"algo={name}", *keys])[0] for name in ("scaled_fql", "fql"))
    assert (own["algo"]["name"], own["algo"]["factor"]) == ("scaled_fql", 2)
    assert without_names(own) == without_names(parents)
    assert own["algo"] != compose(["algo=scaled_fql", *keys, "~tuned/env", "~tuned/experiment"])[0]["algo"]
    assert "algo" not in ConfigStore.instance().repo


@pytest.mark.parametrize("name", options("algo"))
def test_every_algorithm_is_public_and_can_be_varied(name):
    kind = algorithms.base.algorithm.ALGORITHMS.get(name)
    assert kind.__name__ in algorithms.__all__

    class Own(kind.loss_class):
        pass

    register_algorithm(f"own_{name}")(type("Variant", (kind,), {"loss_class": Own, "__module__": __name__}))

    agent = job(f"algo=own_{name}").agent
    assert type(agent.algorithm.loss(agent.networks(spec_for(agent), seed=0))) is Own


def test_the_replaced_term_is_what_trains(data_file):
    keys = [*TINY, f"dataset.path={data_file}"]
    doubled, same = fql_trainer.sweep([*keys, "algo=scaled_fql", "algo.alpha=5", "algo.factor=2,1"])
    plain = fql_trainer.train([*keys, "algo=fql", "algo.alpha=10"])
    losses = [run.metrics["train/loss_actor"].iloc[-1] for run in (doubled, same, plain)]
    assert losses[0] == pytest.approx(losses[2], rel=1e-4)
    assert losses[1] != pytest.approx(losses[2], rel=0.1)
    assert doubled.summary["stacked_runs"] == 2
    assert 0 < doubled.metrics["train/effort"].iloc[-1] < 1
    results = fql_trainer.report([doubled, plain]).results.sort_values("setting", ascending=False, ignore_index=True)
    assert list(results["setting"]) == ["algo=scaled_fql algo.alpha=5", "algo=fql algo.alpha=10"]
    assert results["command"][0].startswith("fql-trainer algo=scaled_fql ")
    assert "~" not in results["command"][0]


@pytest.mark.parametrize("name", ["fql", "iql", "rebrac"])
def test_an_added_loss_trains_the_critic_and_must_be_declared(name, data_file):
    kind, keys = algorithms.base.algorithm.ALGORITHMS.get(name), [*TINY, f"dataset.path={data_file}", "algo.lr=0.01"]

    class Pulled(kind.loss_class):
        def critic_terms(self, batch):
            pull = (self.critic(batch.observation, batch.action) - 50).square().mean(0)
            return super().critic_terms(batch) | {"loss_pull": pull}

    class Declared(kind.loss_class.outputs):
        loss_pull: torch.Tensor

    register_algorithm(f"pulled_{name}")(type("Variant", (kind,), {"loss_class": Pulled, "__module__": __name__}))
    with pytest.raises(fql_trainer.UserError, match="loss_pull, which would not be minimised"):
        fql_trainer.train([*keys, f"algo=pulled_{name}"])
    Pulled.outputs = Declared
    pulled, plain = (fql_trainer.train([*keys, f"algo={own}"]).metrics.iloc[-1] for own in (f"pulled_{name}", name))
    assert pulled["train/q_mean"] > plain["train/q_mean"] + 1


def test_a_mistyped_key_is_compared_with_the_variants_own():
    with pytest.raises(fql_trainer.UserError, match=r"Did you mean algo\.factor"):
        fql_trainer.train(["algo=scaled_fql", "algo.factr=3"])


@register_algorithm("halved_bc")
class HalvedBC(algorithms.BC):
    def scalar_factors(self, done):
        return {"lr": torch.full_like(done, 0.5)}


def test_a_schedule_for_the_learning_rate_applies(data_file):
    keys = [*TINY, f"dataset.path={data_file}", "algo.lr_schedule=cosine", "dataset.validation=0.1"]
    halved, half, whole = (
        fql_trainer.train([*keys, *more.split()]).metrics["train/loss_actor"].iloc[-1]
        for more in ("algo=halved_bc algo.lr=0.02", "algo=bc algo.lr=0.01", "algo=bc algo.lr=0.02")
    )
    assert halved == half != whole
