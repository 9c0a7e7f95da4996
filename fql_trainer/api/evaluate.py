"""Playing a trained policy in a simulator."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from fql_trainer.api.arguments import Place, gather, naming_env, path_of, remembered, settings_with, working
from fql_trainer.config.overrides import checked, matching, naming_a_simulator
from fql_trainer.data.dataset import Dataset
from fql_trainer.envs.given import EnvOrFactory
from fql_trainer.envs.settings import EnvSettings, SimulatorSpec
from fql_trainer.envs.spaces import read_spaces
from fql_trainer.envs.video import filming
from fql_trainer.evaluation import rollouts
from fql_trainer.evaluation.figures import Evaluation
from fql_trainer.policy.policy import Policy
from fql_trainer.policy.storage import Origin, read_policy
from fql_trainer.runs.folder import run_around
from fql_trainer.runs.settings import EvaluationEpisodes, RunSettings
from fql_trainer.support.errors import NoSimulatorError, UserError
from fql_trainer.support.limits import free_host_memory
from fql_trainer.support.schema import Settings
from fql_trainer.training.room import require_room_to_evaluate
from fql_trainer.training.simulators import open_simulator
from fql_trainer.tuning.subjects import read_subjects

log = logging.getLogger(__name__)


class _Options(Settings):
    episodes: EvaluationEpisodes | None


def evaluate(
    run: Place | Policy,
    overrides: Sequence[str] = (),
    *,
    env: EnvOrFactory | None = None,
    episodes: int | None = None,
    video: Place | None = None,
) -> Evaluation:
    """Play a run's policy, from the same starts as its evaluation during training.

    Args:
        run: A `Run`, a run's folder, its policy file or one of its checkpoints. It may also be a `Policy`, such as a
            callback's, if you name the simulator.
        overrides: Changes to its simulator as `env` keys, and `eval.candidates`, `eval.guidance` and `eval.info`.
        env: Another simulator, as for `train`.
        episodes: By default, the run's `eval.episodes`.
        video: An .mp4 or .gif file, in which the first episode is filmed.

    Example:
        >>> import fql_trainer
        >>> small = ["algo=bc", "env.behaviour.episodes=1", "eval.episodes=1", "trainer.steps=1", "logger=none"]
        >>> evaluate(fql_trainer.train(["env=pendulum", *small]), episodes=2).episodes
        2
    """
    episodes = _Options.parse({"episodes": episodes}).episodes
    with working(given := gather(env=env, before=remembered(run))):
        overrides = checked(overrides)
        if env is not None or not naming_a_simulator(overrides):
            overrides = naming_env(overrides, given)
        settings = settings_with(overrides, "eval.candidates=N", "eval.guidance=STEP", "eval.info=[NAME]")
        if isinstance(run, Policy):
            unknown: dict[str, Any] = {"step": 0, "dataset": "", "fingerprint": "", "simulator": None, "plugins": []}
            policy, origin = run, Origin(seed=settings.seed, episodes=settings.eval.episodes, **unknown)
        else:
            policy, origin = read_policy(path_of(run))
        simulator = simulator_for(policy, origin, settings.env, any_kind=not video)
        if simulator.caveat:
            log.info(simulator.caveat)
        options = {
            key: getattr(settings.eval if matching(overrides, f"eval.{key}") else origin, key)
            for key in ("candidates", "guidance")
        }
        episodes = episodes or origin.episodes
        require_room_to_evaluate(policy.agent, policy.spec, 1, episodes, options["candidates"], free_host_memory())
        options["info"] = settings.eval.info
        with filming(path_of(video)) if video else contextlib.nullcontext() as filmer:
            opened = open_simulator(simulator, lambda: _trained_on(run, given.data), filmer=filmer)
            return rollouts.evaluate([policy], [origin.seed], opened, episodes, **options)[0]


def simulator_for(policy: Policy, origin: Origin, env: EnvSettings, any_kind: bool = False) -> SimulatorSpec:
    """The simulator to play a policy in: that of its run, unless `env` says otherwise."""
    simulator = env.simulator(origin.simulator)
    if simulator is None:
        raise UserError("The policy has no simulator to play in. Add env=gym env.id=ID, or pass env= in Python.")
    if any_kind and not simulator.is_environment:
        return simulator
    if origin.simulator and origin.simulator.sparse and not simulator.sparse:
        simulator = simulator.with_sparse_rewards()
    simulator = simulator.reading(policy.spec.observation.names)
    try:
        spaces = read_spaces(simulator)
    except NoSimulatorError as error:
        modules = ",".join(origin.plugins) or "MODULE"
        remedy = f"Install what it needs, add plugins=[{modules}], or name another with env=gym env.id=ID."
        raise NoSimulatorError(error.cause, remedy) from None
    spaces.check_fit("The policy", policy.spec)
    return simulator


def _trained_on(place: Place | Policy, data: Any) -> tuple[Dataset, RunSettings]:
    """Those of the run that `place` lies in."""
    if isinstance(place, Policy) or not (run := run_around(path_of(place))):
        raise UserError("env=learned needs the data that the policy was trained on. Name its run's folder.")
    subjects = read_subjects([run], {}, data)
    return subjects.dataset, subjects.settings
