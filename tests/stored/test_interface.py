"""The names that the manual shows stay, with their arguments. `tests/test_docs.py` runs its examples."""

import inspect
import operator

import pytest

import fql_trainer
import fql_trainer.algorithms
import fql_trainer.models

#: Each function's arguments. Those before the `*` may be passed by position, in this order.
FUNCTIONS = {
    "train": "overrides data * env callbacks",
    "sweep": "overrides data * env callbacks",
    "resume": "run overrides data * env callbacks",
    "tune": "overrides data * env steps",
    "inspect": "overrides data * env frames",
    "rank": "runs overrides data * discount steps fits",
    "shadow": "run overrides data * steps",
    "trial": "run overrides data * plan gain seed",
    "report": "runs overrides * out format",
    "export": "run out overrides * deterministic unfamiliar applied fallback format",
    "serve": "run overrides * host port api_key max_megabytes device",
    "evaluate": "run overrides * env episodes video",
    "record": "overrides out * env policy episodes seed",
    "load_policy": "path device *",
    "Policy.act": "self observations * seed noise explore mask candidates guidance",
    "Policy.act_chunk": "self observations *",
    "Policy.decide": "self rows * applied fallback",
    "Policy.q": "self observations actions * reduce state",
    "Policy.action_gradient": "self observations actions * state",
    "Policy.step": "self observation noise state mask *",
    "Policy.values": "self observation action *",
    "Policy.value_gradient": "self observation action *",
    "Policy.save": "self path *",
    "Policy.reset": "self *",
}
#: Each class, with its members.
CLASSES = {
    "Run": "path summary config metrics objective",
    "Tuning": "verdict reason chosen shortlist ranking",
    "Shadow": "steps unfamiliar drift",
    "Trial": "verdict reason episodes pairs gain low high follows_the_plan",
    "Inspection": "summary warnings episodes",
    "Report": "page table figures results",
    "Export": "path signature",
    "Recording": "path returns",
    "Evaluation": "return_mean return_std",
    "algorithms.Algorithm": "roles loss_class discrete serves_teams loss phases act scalar_factors chunk",
    "algorithms.Loss": "add_network add_scalar terms target frozen td_target outputs noise set_keys",
    "algorithms.TeamLoss": "mix",
    "algorithms.Batch": "mean if_whole",
    "algorithms.FQLLoss": "distillation next_value actor_terms critic_terms flow_terms",
    "algorithms.SQAMLoss": "next_value slope steered steer actor_terms critic_terms flow_terms",
    "algorithms.IQLLoss": "weight actor_terms critic_terms",
    "algorithms.ReBRACLoss": "distance actor_terms critic_terms",
    "algorithms.DQNLoss": "next_value terms",
    "models.NetworkSettings": "build_for",
}
OTHERS = {
    "": "UserError DivergedError StopTraining",
    "algorithms.": "FQL SQAM IQL IFQL ReBRAC DQN BC FlowBC ValueAlgorithm IFQLLoss BCLoss FlowBCLoss FQLLosses Losses "
    "Noise PerRun Phase register_algorithm",
    "models.": "MLP CriticEnsemble FlowPolicy OneStepActor QNetwork Mixer QMixer VDNMixer register_network "
    "Backbone Dense register_backbone",
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_arguments(name):
    by_position, by_name = (words.split() for words in FUNCTIONS[name].split("*"))
    now = list(inspect.signature(operator.attrgetter(name)(fql_trainer)).parameters)
    assert now[: len(by_position)] == by_position
    assert set(by_name) <= set(now)


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_keeps_its_members(name):
    kind = operator.attrgetter(name)(fql_trainer)
    declared = {member for base in kind.__mro__ for member in vars(base).get("__annotations__", ())}
    assert set(CLASSES[name].split()) <= {*dir(kind), *declared}


def test_the_other_names_are_there(run_folder):
    assert all(operator.attrgetter(place + name)(fql_trainer) for place in OTHERS for name in OTHERS[place].split())
    policy = fql_trainer.load_policy(run_folder)
    assert (policy.observation_size, policy.action_size, policy.noise_size) == (2, 1, 1)
