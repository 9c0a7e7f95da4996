"""From a run's resolved config back to the shortest command line that gives it."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from fql_trainer.config.compose import compose
from fql_trainer.config.location import options
from fql_trainer.config.overrides import key_of, without
from fql_trainer.config.text import spelled
from fql_trainer.runs.settings import SHARED_MODEL_KEYS, RunSettings
from fql_trainer.support.schema import flatten

#: These say where and how fast a run goes, and not what it learns.
INCIDENTAL = (
    *("seed", "device", "plugins", "logger*", "checkpoint.*", "sweep.*", "dataset.cache", "dataset.unconfounded"),
    *("trainer.compile", "trainer.cuda_graph", "trainer.streams", "trainer.debug"),
    *("dataset.columns.dither*", "dataset.columns.propensity", "trainer.log_every", "eval.every"),
)


def overrides_for(settings: RunSettings) -> list[str]:
    """They count from today's defaults, so they also repeat a run of an earlier release."""
    wanted = _flat(settings)
    chosen = _choices(wanted)
    # First the keys that others refer to.
    sources = ["env.id", "dataset.path", "dataset.id", "dataset.recorded", "dataset.sparse", "trainer.init_from"]
    sources += ["dataset.success", "dataset.keep", "dataset.reward", "algo.normalize_q_loss", "algo.chunk"]
    sources += ["trainer.steps"] * ("algo.clone_steps" in wanted)
    for first in (sources, [f"model.{key}" for key in SHARED_MODEL_KEYS], wanted):
        given = _composed(*chosen)
        for key in first:
            if wanted.get(key, {}) in ({}, given.get(key, ...)):
                continue
            if any(other == key or other.startswith(f"{key}.") for other in given):
                chosen.append(f"{key}={spelled(wanted[key])}")
            elif wanted[key] is not None:
                chosen.append(f"++{key}={spelled(wanted[key])}")
    if wanted["algo.name"] not in options("algo"):  # a plugin's, whose keys have been laid over the default one's
        extra = [key for key in _composed(*chosen) if key.startswith(("algo.", "model.")) and key not in wanted]
        entries = {".".join(key.split(".")[:2]) for key in extra}
        roles = entries - {".".join(key.split(".")[:2]) for key in wanted}
        chosen += [f"~{key}" for key in sorted(roles)]
        chosen += [f"~{key}" for key in extra if ".".join(key.split(".")[:2]) not in roles]
    return chosen


def what_differs(runs: Sequence[RunSettings]) -> list[str]:
    """For each run, the settings other than the seed that set it apart from the rest."""
    flat = [_flat(settings) for settings in runs]
    words = [word for settings in runs for word in overrides_for(settings) if not word.startswith("~")]
    named = (key_of(word).replace("algo.name", "algo") for word in words)
    keys = [key for key in dict.fromkeys(named) if "/" not in key]

    def value(config: dict[str, Any], key: str) -> Any:
        return config.get(f"{key}.name", config.get(key))

    def differs(key: str) -> bool:
        """A key that another algorithm does not have does not count as a difference."""
        having = [run for run in flat if key in run or not key.startswith(("algo.", "model."))]
        return len({spelled(value(run, key)).removesuffix(".0") for run in having}) > 1

    differing = list(filter(differs, keys))
    differing += [key for key in flat[0] if re.fullmatch(r"model\.\w+\.name", key) and _varies_within_algo(flat, key)]
    if len({run.get("model.encoder.kind", "small") for run in flat}) > 1:
        differing.append("model.encoder.kind")
    shown = without(differing, *INCIDENTAL)
    return [
        " ".join(f"{key}={spelled(value(run, key))}" for key in shown if value(run, key) is not None) for run in flat
    ]


def _flat(settings: RunSettings) -> dict[str, Any]:
    """By dotted keys. A key of the algorithm that an earlier release lacked gets the value it acted by."""
    flat, algorithm = dict(flatten(settings.model_dump())), settings.algo.name
    if algorithm in options("algo") and all(
        key in flat for key in _composed(f"algo={algorithm}") if key.startswith("algo.")
    ):
        return flat
    kind = _registered(algorithm)
    if kind:
        for name, field in kind.model_fields.items():
            if not hasattr(settings.algo, name) and isinstance(field.default, int | float | str):
                flat[f"algo.{name}"] = field.default
    return flat


def _varies_within_algo(flat: Sequence[dict[str, Any]], key: str) -> bool:
    return len({(run["algo.name"], run.get(key)) for run in flat}) > len({run["algo.name"] for run in flat})


def _choices(wanted: dict[str, Any]) -> list[str]:
    """The options of the config groups, which are named after what they choose. `algo` brings others with it."""
    chosen: list[str] = []
    for group in ("algo", "mixer", "env", "model/flow", "model/actor", "model/critic", "model/value", "logger"):
        key = f"{group.replace('/', '.')}.name"
        usual = _composed(*chosen).get(key)
        known = wanted.get(key) in options(group) or (group == "algo" and _is_a_variant(wanted[key]))
        if known and (wanted[key] != usual or group == "algo"):
            prefix = "+" if usual is None and "/" in group else ""
            chosen.append(f"{prefix}{group}={wanted[key]}")
    if (encoder := wanted.get("model.encoder.kind")) in options("model/encoder"):
        chosen.append(f"model/encoder={encoder}")
    return chosen


def _is_a_variant(name: str) -> bool:
    kind = _registered(name)
    return kind is not None and any(_registered(parent) in kind.__mro__ for parent in options("algo"))


def _composed(*overrides: str) -> dict[str, Any]:
    algorithm = overrides[0].removeprefix("algo=") if overrides and overrides[0].startswith("algo=") else None
    return _cached(overrides, _registered(algorithm) if algorithm and algorithm not in options("algo") else None)


def _registered(name: str) -> Any:
    """The algorithm's class, if there is one."""
    from fql_trainer.algorithms.base.algorithm import ALGORITHMS  # late: most reports need no torch

    return ALGORITHMS.get(name)


@functools.cache
def _cached(overrides: tuple[str, ...], algorithm: object) -> dict[str, Any]:
    """The algorithm's class is a part of the key, because a notebook may define it again with other defaults."""
    return dict(flatten(compose(overrides)[0]))
