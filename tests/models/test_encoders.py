"""The encoders, and the frames that reach them in training and in acting."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import yaml

import fql_trainer
from fql_trainer import UserError
from fql_trainer.algorithms import Loss
from fql_trainer.cli.main import main
from fql_trainer.config.location import CONFIGS
from fql_trainer.config.repeat import overrides_for
from fql_trainer.learner.memory import bytes_per_run
from fql_trainer.learner.tracing import count_flops, trace
from fql_trainer.models import CriticEnsemble
from fql_trainer.models.encoders import Impala, ImpalaEncoder, Small, parse_encoder
from fql_trainer.preprocessing.fitting import fit_preprocessor, fit_pretrained
from fql_trainer.preprocessing.pretrained import WITH_PATCHES, WITH_STAGES, Pretrained
from fql_trainer.replay.experience import Experience
from fql_trainer.replay.replay import Replay
from fql_trainer.replay.shifts import Shift, shifted
from fql_trainer.specs import Image, ObservationSpec, Vector
from tests.cameras import frames, observed, save_backbone, save_watched
from tests.helpers import TINY, job, save, summary

CPU = torch.device("cpu")


def replay_for(*keys):
    chosen = job(*keys)
    dataset = chosen.load_task().dataset
    encoder = fit_pretrained(dataset, chosen.agent.encoder, CPU)
    return Replay(
        dataset, fit_preprocessor(dataset, chosen.settings.dataset, chosen.settings.model.task_history, encoder), CPU
    )


@pytest.mark.parametrize("kind", ["small", "impala"])
def test_the_defaults_in_the_code_are_those_of_the_config(kind):
    listed = yaml.safe_load((CONFIGS / f"model/encoder/{kind}.yaml").read_text())
    assert parse_encoder({"kind": kind}).model_dump() == listed


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(64, 64, 9), (21, 10, 1)])
def test_impala_computes_what_same_padding_does_in_jax(shape):
    encoder, x = ImpalaEncoder(Image(shape), Impala(kind="impala")), torch.rand(2, *shape)

    def conv(layer, x):
        kernel = layer.weight.detach().numpy()
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "OHWI", "NHWC"))

    y = x.numpy()
    for first, second, third in encoder.stages:
        y = jax.lax.reduce_window(conv(first, y), -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        y += conv(third, jax.nn.relu(conv(second, jax.nn.relu(y))))
    expected = jax.nn.gelu(jax.nn.relu(y).reshape(2, -1) @ encoder.head.weight.detach().numpy())
    np.testing.assert_allclose(encoder(x.movedim(-1, 1)).detach(), expected, atol=1e-4)


def test_convolutions_count_as_work_and_as_memory():
    encoder = ImpalaEncoder(Image((64, 64, 9)), Impala(kind="impala")).requires_grad_(False)
    assert count_flops(trace(encoder, [torch.zeros(1, 9, 64, 64)])) == pytest.approx(48e6, rel=0.02)
    chosen = job(save(observations=frames(shape=(64, 64, 9))), "model/encoder=impala")
    first_activations = 3 * 256 * 16 * 64 * 64 * 4
    assert bytes_per_run(chosen.agent, chosen.load_task().dataset.spec, 256) > 4 * first_activations


def test_a_shift_is_a_crop_of_the_padded_frames_and_one_coin_decides_for_a_batch():
    images = (Image((8, 10, 6)), Image((7, 5, 1)))
    offsets = Shift(3, 0.5).draw((200, 16), 1, torch.Generator().manual_seed(0), CPU)
    assert (offsets.unique().tolist(), 80 < offsets.flatten(1).any(1).sum() < 120) == (list(range(-3, 4)), True)
    offsets = offsets[offsets.flatten(1).any(1)][0]
    for image in images:
        new = shifted(old := torch.rand(16, image.size), offsets, image)
        padded = F.pad(old.view(-1, *image.shape).movedim(-1, 1), [3] * 4, "replicate").movedim(1, -1)
        crops = [
            own[y + 3 :, x + 3 :][: image.shape[0], : image.shape[1]]
            for own, (y, x) in zip(padded, offsets, strict=True)
        ]
        assert torch.equal(new, torch.stack(crops).flatten(1))


def test_a_history_stacks_frames_along_the_channels_oldest_first():
    batch = replay_for(save(length=6, observations=frames()), "model.history=3").read(torch.tensor([3, 5]))
    assert batch["observation", "image"].dtype == torch.uint8
    for key, rows in {"observation": [[1, 2, 3], [6, 6, 6]], ("next", "observation"): [[2, 3, 4], [6, 6, 7]]}.items():
        np.testing.assert_array_equal(
            batch[key]["image"].view(2, 8, 10, 9), [np.concatenate(frames()[own], -1) for own in rows]
        )


@pytest.mark.slow
@pytest.mark.parametrize("kind", [None, *WITH_STAGES, *WITH_PATCHES])
def test_a_batch_holds_what_the_policy_makes_of_the_raw_frames(kind):
    data = replay_for(*save_watched(), "dataset.image_size=[6,7]", *(save_backbone(kind) if kind else []))
    chain = data.preprocessor
    raw = chain.read_observations({key: values[:5] for key, values in observed().items()})
    expected = chain.observation_in(chain.as_stored(raw))
    batch = data.read(torch.arange(5))["observation"]
    widths = [expected.shape[-1]] if kind else [part.shape[-1] for part in expected.values()]
    assert widths == ([2 + 2 * 4] if kind else [2, 6 * 7 * 3, 6 * 7])
    torch.testing.assert_close(batch if kind else dict(batch), expected, atol=1e-3, rtol=0, check_dtype=False)


def test_online_frames_are_kept_once_as_bytes_and_survive_a_checkpoint():
    data = replay_for(save(observations=frames()), "model.history=2")
    pictures, experience = frames(12, seed=5).reshape(12, -1).astype(np.float32), Experience(data, 9, False)
    for step, row in enumerate([0, 1, 2, 4, 5, 6, 8, 9, 10]):  # three episodes
        outcome = {"action": np.zeros(1), "reward": np.zeros(()), "terminated": False, "episode_end": step % 3 == 2}
        experience.add({"current.observation": pictures[row], "next.observation": pictures[row + 1], **outcome})
        if step == 5:
            experience.flush()
    state, loaded = experience.state(), Experience(data, 9, False)
    assert (state["online.camera.0"].shape, state["online.camera.0"].dtype) == ((12, 240), torch.uint8)
    loaded.load(state)
    newest = loaded.read(len(data) + torch.tensor([0, 4, 6, 8]))["next", "observation", "image"].view(4, 80, 2, 3)
    np.testing.assert_array_equal(newest.transpose(1, 2).flatten(2), pictures[[[0, 1], [5, 6], [8, 9], [10, 11]]])


def test_act_decide_and_q_take_raw_frames():
    policy, rows = fql_trainer.load_policy(fql_trainer.train([*TINY, *save_watched(), "algo=iql"]).path), observed(4)
    actions = policy.act(rows)
    assert len(np.unique(actions)) == 4
    np.testing.assert_array_equal(policy.act(rows | {"top": rows["top"].transpose(0, 3, 1, 2)}), actions)
    np.testing.assert_allclose(policy.act({key: values[2] for key, values in rows.items()}), actions[2], atol=1e-6)
    table = pd.DataFrame({"top": [*rows["top"]], "wrist": [*rows["wrist"]], "position": [*rows["position"]]})
    np.testing.assert_array_equal(policy.decide(table).iloc[:, 0], actions[:, 0])
    assert policy.q(rows, actions).shape == (4,)
    for wrong, message in [
        (rows | {"top": rows["top"] / 255}, "multiply them by 255"),
        (rows | {"top": frames(4, (9, 10, 3))}, r"top has shape \(4, 9, 10, 3\).*\[8, 10, 3\]"),
        ({"top": rows["top"], "position": rows["position"]}, "have no wrist. This policy takes position, top, wrist"),
        (rows["top"], "Pass a dict of position, top, wrist"),
    ]:
        with pytest.raises(UserError, match=message):
            policy.act(wrong)


def test_an_encoder_for_data_without_images_and_a_simulator_with_other_frames_are_refused(capsys):
    assert main([*TINY, save(), "model/encoder=impala"]) == 2
    assert main([*TINY, save(), "model.encoder.shift=2"]) == 2
    keys = save_watched()
    save(observations=None, **{"observations/top": frames(shape=(8, 8, 3))})
    assert main([*TINY, *keys]) == 2
    messages = capsys.readouterr().err
    for words in ("has none", "Choose one with model/encoder=", "top of 8 × 8 × 3", "simulator has top of 8 × 10 × 3"):
        assert words in messages


@pytest.mark.slow
def test_a_clones_encoder_starts_another_algorithm(capsys):
    keys = [*TINY, *save_watched(), "algo.flow_steps=2"]
    assert main([*keys, "algo=flow_bc", "hydra.run.dir=clone"]) == 0
    keys += ["trainer.init_from=clone", "trainer.steps=1", "algo.lr=1e-12"]
    before, after = (fql_trainer.load_policy(run) for run in ("clone", fql_trainer.train(keys).path))
    torch.testing.assert_close(*(own.networks["flow"].encoder.state_dict() for own in (before, after)))
    assert main([*keys, "model/encoder=impala"]) == main([*keys, "dataset.image_size=4"]) == 2
    messages = capsys.readouterr().err
    assert "has model/encoder=small" in messages
    assert "Set dataset.image_size=[8,10]" in messages


def test_the_command_that_repeats_a_run_names_its_encoder():
    settings = job("model/encoder=impala", "model.encoder.shift=1").settings
    assert job(*overrides_for(settings)).settings == settings


@pytest.mark.parametrize(("keys", "kind"), [([], "impala"), (["model/encoder=small"], "small")])
def test_a_visual_ogbench_task_gets_the_papers_encoder_unless_another_is_chosen(keys, kind):
    chosen = job("env=ogbench", "env.id=visual-scene-play-singletask-task1-v0", *keys)
    assert (chosen.agent.encoder.kind, chosen.settings.model.history, chosen.agent.algorithm.alpha) == (kind, 3, 100)


@pytest.mark.slow
def test_a_run_resumes_with_its_encoder_named_or_not_but_with_no_other(capsys):
    keys = [*TINY, save(observations=frames()), "algo=bc", "hydra.run.dir=run"]
    assert main(keys) == main([*keys, "trainer.steps=21", "model/encoder=small"]) == 0
    assert main([*keys, "trainer.steps=22", "model/encoder=impala"]) == 2
    assert 'settings: model.encoder.kind is "small" there and "impala" here. To' in capsys.readouterr().err


@pytest.mark.slow
def test_a_backbone_runs_over_the_data_once_and_a_sweep_shares_it(monkeypatch):
    keys, seen, forward = [*TINY, *save_watched()[:1], *save_backbone(), "algo=bc"], [], Pretrained.forward
    monkeypatch.setattr(Pretrained, "forward", lambda own, frames: seen.append(len(frames)) or forward(own, frames))
    assert main(["-m", *keys, "seed=0,1", "hydra.sweep.dir=first"]) == 0
    assert (summary("first/0")["stacked_runs"], seen.count(60)) == (2, 2 * 2)  # each camera is fitted and encoded
    assert main([*keys, "hydra.run.dir=second"]) == 0
    assert seen.count(60) == 2 * 2


@pytest.mark.slow
def test_a_backbone_never_brings_pickles_or_code(capsys):
    keys = [*TINY, *save_watched(), *save_backbone(), "algo=bc"]
    config = Path("backbone/config.json")
    Path("backbone/custom.py").write_text("open('sprung', 'w')")
    code = {"auto_map": {"AutoModel": "custom.Model"}, "_attn_implementation_internal": "somebody/kernel"}
    config.write_text(json.dumps(json.loads(config.read_text()) | code))
    policy = fql_trainer.load_policy(fql_trainer.train(keys).path)
    assert not Path("sprung").exists()
    assert not Pretrained.from_pretrained(policy.agent.encoder).model.use_kernels
    assert not code.keys() & policy.scaling.encoder.backbone.config.keys()
    torch.save(policy.scaling.encoder.backbone.model.state_dict(), "backbone/pytorch_model.bin")
    Path("backbone/model.safetensors").unlink()
    assert main(keys) == 2
    config.write_text(json.dumps({"model_type": "custom", **code}))
    assert main(keys) == 2
    shutil.rmtree("backbone")
    assert main([*keys, "model.encoder.name=./nowhere"]) == 2
    messages = capsys.readouterr().err
    assert (messages.count("cannot be loaded"), messages.count("type custom cannot serve")) == (2, 1)


@pytest.mark.slow
def test_tune_ranks_cameras_without_a_learned_simulator_and_claims_nothing():
    keys = [*TINY, save_watched()[0], "algo.alpha=0.1,1", "algo.flow_steps=1", "model/encoder=small", "model.history=2"]
    assert main(["tune", *keys, "model.encoder.features=3", "hydra.sweep.dir=tuned", "--steps", "10"]) == 0
    choice = json.loads(Path("tuned/choice.json").read_text())
    assert (choice["verdict"], "it has cameras" in choice["reason"]) == ("unproven", True)
    assert fql_trainer.load_policy("tuned/bc").agent.encoder.features == 3
    assert main(["report", "tuned"]) == 0


@pytest.mark.slow
def test_runs_with_other_image_sizes_are_not_ranked_together(capsys):
    keys = [*TINY, save(observations=frames(shape=(8, 10))), "algo=bc", "trainer.steps=1", "hydra.sweep.dir=sizes"]
    assert (main(["-m", *keys, "dataset.image_size=4,8"]), main(["rank", "sizes"])) == (0, 2)
    assert "Rank the runs of each size apart" in capsys.readouterr().err
    assert fql_trainer.load_policy("sizes/0").act(frames(1, (8, 10))).shape == (1, 1)


@pytest.mark.parametrize("weights", ["online", "target", "frozen"])
def test_a_networks_own_method_is_reached_behind_an_encoder_and_with_other_weights(weights):
    class Scaled(CriticEnsemble):
        factor = 3

        def scaled(self, observation, action):
            return self.factor * self(observation, action)

    spec, settings = ObservationSpec((Vector(2),), images=(Image((8, 8, 3)),)), Small(features=4)
    plain = torch.nn.ModuleDict({"critic": Scaled(6, 1, hidden=[8])})
    loss, networks = Loss(), settings.in_front_of(plain, spec, "critic")
    loss.add_network("critic", networks["critic"], target=True)
    loss.target_critic_params.apply_(torch.zeros_like)
    critic = networks["critic"] if weights == "online" else getattr(loss, weights)("critic")
    observation = {"vector": torch.rand(5, 2), "image": torch.randint(256, (5, 192), dtype=torch.uint8)}
    action = torch.rand(5, 1)
    values = critic.scaled(observation, action=action)
    torch.testing.assert_close(values, critic.factor * critic(observation, action))
    assert (bool(values.any()), values.requires_grad) == (weights != "target", weights == "online")
